import random
import tempfile
from pathlib import Path

import pdfplumber
from matplotlib import rcParams
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure

WORDS = "revenue margin quarter growth segment outlook capital expense dividend market forecast risk".split()
PAGES = 60


def make_report(path):
    rng = random.Random(0)
    rcParams["pdf.use14corefonts"] = True
    figure = Figure(figsize=(8.3, 11.7))
    body = figure.text(0.1, 0.9, "", va="top", weight="medium")
    with PdfPages(path) as report:
        for _ in range(PAGES):
            body.set_text("\n".join(" ".join(rng.choices(WORDS, k=9)) for _ in range(12)))
            report.savefig(figure)


def build_corpus(source, target):
    words = 0
    with pdfplumber.open(source) as pdf, target.open("w") as out:
        for page in pdf.pages:
            text = page.extract_text()
            out.write(text + "\n\n")
            words += len(text.split())
            page.close()
    return words


def main():
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder) / "annual-report.pdf"
        make_report(source)
        print(f"{build_corpus(source, Path(folder) / 'corpus.txt')} words")


if __name__ == "__main__":
    main()
