import tempfile

import numpy as np
import xlsxwriter

BATCHES, BATCH, CLASSES = 200, 64, 20


def predict(rng, weights):
    scores = np.exp(rng.normal(size=(BATCH, len(weights))) @ weights)
    return scores / scores.sum(axis=1, keepdims=True)


def main():
    rng = np.random.default_rng(0)
    weights = rng.normal(size=(32, CLASSES)) / 4
    with tempfile.TemporaryDirectory() as folder:
        book = xlsxwriter.Workbook(f"{folder}/predictions.xlsx", {"constant_memory": True})
        sheet = book.add_worksheet("probabilities")
        sheet.write_row(0, 0, [f"class {index}" for index in range(CLASSES)])
        for batch in range(BATCHES):
            probabilities = predict(rng, weights)
            for row, values in enumerate(probabilities.tolist(), start=1 + batch * BATCH):
                sheet.write_row(row, 0, values)
        book.close()
    print(f"exported {BATCHES * BATCH} rows")


if __name__ == "__main__":
    main()
