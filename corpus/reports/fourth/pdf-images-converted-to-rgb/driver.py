import io

import numpy as np
import pymupdf
from PIL import Image

DOCUMENTS, SIDE = 80, 256


def brochure(rng):
    inks = rng.integers(0, 255, size=(8, 8, 4), dtype=np.uint8)
    photo = Image.frombytes("CMYK", (8, 8), inks.tobytes()).resize((SIDE, SIDE))
    packed = io.BytesIO()
    photo.save(packed, "JPEG")
    with pymupdf.open() as document:
        document.new_page().insert_image(pymupdf.Rect(50, 50, 400, 400), stream=packed.getvalue())
        return document.tobytes()


def figures(data):
    with pymupdf.open(stream=data, filetype="pdf") as document:
        for xref, *_ in document[0].get_images():
            picture = pymupdf.Pixmap(document, xref)
            if picture.n != 3:
                picture = pymupdf.Pixmap(pymupdf.csRGB, picture)
            yield np.frombuffer(picture.samples, np.uint8).reshape(picture.height, picture.width, 3)


def main():
    rng = np.random.default_rng(0)
    archive = [brochure(rng) for _ in range(10)]
    total, count = np.zeros(3), 0
    for index in range(DOCUMENTS):
        for figure in figures(archive[index % len(archive)]):
            total += figure.mean(axis=(0, 1))
            count += 1
        pymupdf.TOOLS.store_shrink(100)
    print("channel means", (total / count).round(1))


if __name__ == "__main__":
    main()
