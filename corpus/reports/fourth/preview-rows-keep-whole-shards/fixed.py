import tempfile
from pathlib import Path

import numpy as np
import polars as pl

SHARDS, ROWS = 150, 2000


def write_shard(path, rng):
    texts = [rng.bytes(400).hex() for _ in range(ROWS)]
    pl.DataFrame({"text": texts, "quality": rng.random(ROWS)}).write_parquet(path, compression="uncompressed")


class Audit:
    def __init__(self):
        self.previews = []
        self.good = 0

    def add(self, path):
        shard = pl.read_parquet(path)
        self.good += (shard["quality"] > 0.5).sum()
        self.previews.append(shard.row(0, named=True))


def main():
    rng = np.random.default_rng(0)
    audit = Audit()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "incoming.parquet"
        for _ in range(SHARDS):
            write_shard(path, rng)
            audit.add(path)
    print(f"{audit.good} good rows, {pl.DataFrame(audit.previews).height} previews")


if __name__ == "__main__":
    main()
