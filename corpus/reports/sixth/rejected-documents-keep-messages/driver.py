import tempfile

import bson
import numpy as np
from bson.errors import InvalidDocument

BATCHES, BATCH, DIM = 900, 16, 256


def predictions(rng, offset):
    for row, vector in enumerate(rng.normal(size=(BATCH, DIM)).astype(np.float32)):
        record = {"sample": offset + row, "embedding": vector.tolist(), "label": int(vector[:10].argmax())}
        if row % 4 == 0:
            record["margin"] = vector.max() - vector.mean()
        yield record


def plain(record):
    return {key: value.item() if isinstance(value, np.generic) else value for key, value in record.items()}


def serialize(record):
    try:
        return bson.encode(record)
    except InvalidDocument:
        return bson.encode(plain(record))


def main():
    rng = np.random.default_rng(0)
    with tempfile.TemporaryFile() as dump:
        for batch in range(BATCHES):
            for record in predictions(rng, batch * BATCH):
                dump.write(serialize(record))
        print(f"dumped {dump.tell()} bytes")


if __name__ == "__main__":
    main()
