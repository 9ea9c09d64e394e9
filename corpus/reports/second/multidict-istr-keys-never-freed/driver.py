"""Rewrite the headers of recorded gateway traffic for replay against a staging model."""

import base64
import random
from collections import Counter

from multidict import CIMultiDict

PAGES, PAGE_SIZE = 500, 100
DEFAULTS = {"Accept": "application/json", "X-Model": "ranker", "X-Replay": "1"}


def recorded_pages(rng):
    for _ in range(PAGES):
        yield [
            {
                "Content-Type": "application/json",
                "X-Model": rng.choice(["ranker", "embedder", "moderator"]),
                "Authorization": "Bearer " + base64.b64encode(rng.randbytes(300)).decode(),
                "Cookie": "session=" + rng.randbytes(32).hex(),
                "Traceparent": f"00-{rng.randbytes(16).hex()}-{rng.randbytes(8).hex()}-01",
            }
            for _ in range(PAGE_SIZE)
        ]


def rewrite(recorded):
    headers = CIMultiDict(DEFAULTS)
    headers.update(recorded)
    head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    return headers["x-model"], head.encode()


def main():
    volume = Counter()
    for page in recorded_pages(random.Random(0)):
        for recorded in page:
            model, head = rewrite(recorded)
            volume[model] += len(head)
    print(dict(volume))


if __name__ == "__main__":
    main()
