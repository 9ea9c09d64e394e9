import time

import numpy as np
from dogpile.cache import make_region

REQUESTS, LIFETIME = 800, 0.05
region = make_region().configure("dogpile.cache.memory", expiration_time=LIFETIME)


@region.cache_on_arguments()
def session_features(session):
    return np.random.default_rng(session).normal(size=(200, 64)).astype(np.float32)


def recommend(session, query):
    scores = session_features(session) @ query
    return int(scores.argmax())


def main():
    rng = np.random.default_rng(0)
    shown = np.zeros(200, dtype=int)
    for request in range(REQUESTS):
        session = request // 2 + int(rng.integers(3))
        shown[recommend(session, rng.normal(size=64))] += 1
        time.sleep(0.001)
    print(f"{np.count_nonzero(shown)} distinct items shown")


if __name__ == "__main__":
    main()
