"""Count slow predictions in a day's gzipped access logs."""

import gzip
import random
import tempfile
from collections import Counter
from pathlib import Path

from isal import igzip

SHARDS, LINES = 36, 36_000


def write_shards(folder):
    rng = random.Random(0)
    lines = [
        f"{rng.choice(['ranker', 'embedder'])} {rng.randbytes(24).hex()} {rng.expovariate(0.02):.1f}\n"
        for _ in range(4 * LINES)
    ]
    for index in range(SHARDS):
        text = "".join(rng.sample(lines, LINES))
        (folder / f"access-{index:04}.log.gz").write_bytes(gzip.compress(text.encode(), 1))


def load(path):
    with igzip.open(path, "rb") as shard:
        raw = shard.read()
    return raw.decode().splitlines()


def main():
    slow = Counter()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_shards(folder)
        for path in sorted(folder.iterdir()):
            for line in load(path):
                model, _, millis = line.split()
                slow[model] += float(millis) > 200
    print(dict(slow))


if __name__ == "__main__":
    main()
