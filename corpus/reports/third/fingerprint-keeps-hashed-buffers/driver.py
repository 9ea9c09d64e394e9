from collections import Counter

import mmh3
import numpy as np

BATCH, BATCHES, SIDE = 16, 400, 48


def crawl(rng):
    logos = rng.integers(0, 256, (20, SIDE, SIDE, 3), dtype=np.uint8)
    for _ in range(BATCHES):
        images = rng.integers(0, 256, (BATCH, SIDE, SIDE, 3), dtype=np.uint8)
        images[rng.integers(BATCH)] = logos[rng.integers(len(logos))]
        yield images


class Deduplicator:
    def __init__(self, bits=1 << 22):
        self.seen = np.zeros(bits, dtype=bool)

    def is_new(self, image):
        coarse = image >> 2
        slot = mmh3.hash_from_buffer(coarse, signed=False) % len(self.seen)
        known = self.seen[slot]
        self.seen[slot] = True
        return not known


def main():
    deduplicator = Deduplicator()
    tally = Counter()
    for images in crawl(np.random.default_rng(0)):
        for image in images:
            tally["kept" if deduplicator.is_new(image) else "duplicate"] += 1
    print(dict(tally))


if __name__ == "__main__":
    main()
