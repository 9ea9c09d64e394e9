"""What `tasks.py` runs. Workers import it, so its cache lasts from one task to the next."""

import numpy as np

cache = {}


def extract(key, keeps):
    block = np.random.rand(128, 256)
    if keeps:
        cache[key] = block
    return block.mean()
