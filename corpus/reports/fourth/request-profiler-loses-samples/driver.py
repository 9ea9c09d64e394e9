import random

from pyinstrument import Profiler

REQUESTS = 400


class Stump:
    def __init__(self, rng, depth):
        self.feature, self.cut = rng.randrange(16), rng.random()
        self.children = [Stump(rng, depth - 1) for _ in range(2)] if depth else None

    def predict(self, row):
        if self.children is None:
            return self.cut
        return self.children[row[self.feature] > self.cut].predict(row)


def handle(forest, rows):
    return [sum(tree.predict(row) for tree in forest) / len(forest) for row in rows]


def main():
    rng = random.Random(0)
    forest = [Stump(rng, 7) for _ in range(20)]
    slowest = 0.0
    for _ in range(REQUESTS):
        rows = [[rng.random() for _ in range(16)] for _ in range(48)]
        with Profiler(interval=0.0001) as profiler:
            handle(forest, rows)
        slowest = max(slowest, profiler.last_session.duration)
    print(f"slowest request {slowest * 1000:.1f} ms")


if __name__ == "__main__":
    main()
