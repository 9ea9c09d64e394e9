import gc
import random

import pypdfium2 as pdfium

FORMS = 1000


def claim_form(rng):
    rows = [f"BT /F1 9 Tf 40 {780 - 12 * i} Td (Item {i}: {rng.randint(1, 9999)} EUR) Tj ET" for i in range(60)]
    content = "\n".join(rows)
    objects = [
        "<< /Type /Catalog /Pages 2 0 R /AcroForm << /Fields [5 0 R] /DA (/Helv 9 Tf) >> >>",
        "<< /Type /Pages /Kids [3 0 R] /Count 1 >>",
        "<< /Type /Page /Parent 2 0 R /MediaBox [0 0 595 842] /Contents 4 0 R /Annots [5 0 R]"
        " /Resources << /Font << /F1 6 0 R >> >> >>",
        f"<< /Length {len(content)} >>\nstream\n{content}\nendstream",
        f"<< /Subtype /Widget /FT /Tx /T (claim) /V ({rng.randint(1, 10**6)}) /Rect [300 790 500 810] >>",
        "<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica >>",
    ]
    text, table = "%PDF-1.7\n", "0000000000 65535 f \n"
    for number, body in enumerate(objects, 1):
        table += f"{len(text):010} 00000 n \n"
        text += f"{number} 0 obj\n{body}\nendobj\n"
    return f"{text}xref\n0 7\n{table}trailer\n<< /Size 7 /Root 1 0 R >>\nstartxref\n{len(text)}\n%%EOF".encode()


def thumbnail(data):
    document = pdfium.PdfDocument(data)
    document.init_forms()
    page = document[0]
    return page.render(scale=0.4, grayscale=True).to_numpy().copy()


def main():
    rng = random.Random(0)
    ink = 0.0
    for index in range(FORMS):
        ink += (thumbnail(claim_form(rng)) < 200).mean()
        if index % 25 == 0:
            gc.collect()
    print(f"mean ink coverage {ink / FORMS:.4f}")


if __name__ == "__main__":
    main()
