import numpy as np
from rasterio import Affine
from rasterio.enums import Resampling
from rasterio.io import MemoryFile

BANDS, SIZE, CHIP, SCENES = 4, 192, 64, 250


class Scene:
    def __init__(self, pixels, transform):
        profile = dict(driver="GTiff", count=BANDS, height=SIZE, width=SIZE, dtype=pixels.dtype, transform=transform)
        storage = MemoryFile()
        with storage.open(**profile) as target:
            target.write(pixels)
        self.dataset = storage.open()

    def chip(self):
        return self.dataset.read(out_shape=(BANDS, CHIP, CHIP), resampling=Resampling.average)

    def close(self):
        self.dataset.close()


def acquire(rng, index):
    pixels = rng.integers(200, 4000, size=(BANDS, SIZE, SIZE), dtype=np.uint16)
    return Scene(pixels, Affine(10, 0, 400000 + 10 * SIZE * index, 0, -10, 5300000))


def main():
    rng = np.random.default_rng(0)
    band_means = np.zeros(BANDS)
    for index in range(SCENES):
        scene = acquire(rng, index)
        band_means += scene.chip().mean(axis=(1, 2)) / SCENES
        scene.close()
    print(f"band means {band_means.round(1)}")


if __name__ == "__main__":
    main()
