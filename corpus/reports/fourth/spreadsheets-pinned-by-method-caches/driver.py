import gc
import tempfile
from pathlib import Path

from numbers_parser import Document

UPLOADS, ROWS = 40, 10


def write_sheet(path):
    document = Document()
    table = document.sheets[0].tables[0]
    for row in range(ROWS):
        table.write(row, 0, f"clip-{row:03}.wav")
        table.write(row, 1, ["speech", "music", "noise"][row % 3])
    document.save(str(path))


def read_labels(path):
    table = Document(str(path)).sheets[0].tables[0]
    return {row[0]: row[1] for row in table.rows(values_only=True) if row[0]}


def main():
    speech = 0
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "labels.numbers"
        write_sheet(path)
        for _ in range(UPLOADS):
            speech += sum(label == "speech" for label in read_labels(path).values())
            gc.collect()
    print(speech, "speech clips")


if __name__ == "__main__":
    main()
