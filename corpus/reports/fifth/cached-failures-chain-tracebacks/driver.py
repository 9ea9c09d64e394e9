import asyncio
import json
from collections import Counter

import numpy as np
from async_lru import alru_cache

REQUESTS = 2000
MANIFESTS = {"ranker": '{"scale": 0.5}', "reranker": '{"scale": '}


@alru_cache(maxsize=8)
async def load_manifest(model):
    await asyncio.sleep(0)
    return json.loads(MANIFESTS[model])


async def score(model, features):
    try:
        manifest = await load_manifest(model)
    except ValueError:
        return "fallback", float(features.mean())
    return model, float(features.mean() * manifest["scale"])


async def main():
    rng = np.random.default_rng(0)
    served = Counter()
    for request in range(REQUESTS):
        features = rng.random((64, 128), dtype=np.float32)
        used, _ = await score("reranker" if request % 2 else "ranker", features)
        served[used] += 1
    print(dict(served))


if __name__ == "__main__":
    asyncio.run(main())
