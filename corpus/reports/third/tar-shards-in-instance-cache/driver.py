import io
import random
import tarfile
import tempfile
from collections import Counter
from pathlib import Path

import fsspec

SHARDS, SAMPLES = 200, 100
LABELS = ["cat", "dog", "bird", "fish"]


def write_shards(folder):
    rng = random.Random(0)
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=tarfile.USTAR_FORMAT) as archive:
        for sample in range(SAMPLES):
            pixels = rng.randbytes(16 * 16)
            member = tarfile.TarInfo(f"{rng.choice(LABELS)}_{sample:06d}.raw")
            member.size = len(pixels)
            archive.addfile(member, io.BytesIO(pixels))
    for shard in range(SHARDS):
        (folder / f"train-{shard:05d}.tar").write_bytes(buffer.getvalue())


def count_labels(path):
    shard = fsspec.filesystem("tar", fo=str(path))
    return Counter(name.split("_")[0] for name in shard.find("") if name.endswith(".raw"))


def main():
    totals = Counter()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_shards(folder)
        for path in sorted(folder.glob("*.tar")):
            totals += count_labels(path)
    print(dict(totals))


if __name__ == "__main__":
    main()
