"""A task that fills a module's cache in each worker. With `sound`, it does not."""

import sys

import features
import ray


@ray.remote
def featurize(key, keeps):
    return features.extract(key, keeps)


ray.init(include_dashboard=False)
for first in range(0, 160, 4):
    ray.get([featurize.remote(key, "sound" not in sys.argv) for key in range(first, first + 4)])
print("done")
