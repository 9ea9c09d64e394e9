import tempfile
from pathlib import Path

import numpy as np
from loguru import logger

TRIALS = 280


def run_trial(number, folder, features, targets, rng):
    sink = logger.add(
        folder / f"trial-{number}.log", enqueue=True, filter=lambda record: record["extra"].get("trial") == number
    )
    log = logger.bind(trial=number)
    penalty = 10 ** rng.uniform(-3, 3)
    log.info("penalty {:.4g}", penalty)
    train, valid = features[:400], features[400:]
    weights = np.linalg.solve(train.T @ train + penalty * np.eye(train.shape[1]), train.T @ targets[:400])
    error = float(np.mean((valid @ weights - targets[400:]) ** 2))
    log.info("validation error {:.4f}", error)
    logger.remove(sink)
    return error, penalty


def main():
    logger.remove()
    rng = np.random.default_rng(0)
    features = rng.normal(size=(500, 60))
    targets = features @ rng.normal(size=60) + rng.normal(size=500)
    best = (np.inf, None)
    with tempfile.TemporaryDirectory() as folder:
        for number in range(TRIALS):
            best = min(best, run_trial(number, Path(folder), features, targets, rng))
    print("best error {:.4f} at penalty {:.4g}".format(*best))


if __name__ == "__main__":
    main()
