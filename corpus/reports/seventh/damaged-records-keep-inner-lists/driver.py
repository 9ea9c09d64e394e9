"""Read packed training records, skipping those that were damaged in transit."""

import random

import msgpack

SHARDS, RECORDS = 1500, 24


def fetch_shard(rng):
    for _ in range(RECORDS):
        record = {"label": rng.randrange(10), "frames": [[rng.random() for _ in range(64)] for _ in range(8)]}
        blob = bytearray(msgpack.packb(record))
        if rng.random() < 0.2:
            blob[-9 * rng.randint(1, 60)] = 0xC1
        yield bytes(blob)


def decode(blob):
    try:
        return msgpack.unpackb(blob)
    except ValueError:
        return None


def main():
    rng = random.Random(4)
    good = skipped = 0
    energy = 0.0
    for _shard in range(SHARDS):
        records = [decode(blob) for blob in fetch_shard(rng)]
        usable = [record for record in records if record is not None]
        energy += sum(sum(frame) for record in usable for frame in record["frames"])
        good += len(usable)
        skipped += len(records) - len(usable)
    print(f"{good} records, {skipped} skipped, mean energy {energy / good:.2f}")


if __name__ == "__main__":
    main()
