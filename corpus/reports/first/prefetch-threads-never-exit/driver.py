from itertools import islice

import grain
import numpy as np
from grain.experimental import ThreadPrefetchIterDataset

DIM, BATCH, ROUNDS, VALIDATION_BATCHES = 256, 64, 80, 3


def make_split(rng, truth, size):
    inputs = rng.standard_normal((size, DIM), dtype=np.float32)
    return [{"x": row, "y": row @ truth} for row in inputs]


def pipeline(examples):
    batches = grain.MapDataset.source(examples).shuffle(seed=0).repeat().batch(BATCH)
    batches = batches.to_iter_dataset(grain.ReadOptions(num_threads=0, prefetch_buffer_size=0))
    return ThreadPrefetchIterDataset(batches, prefetch_buffer_size=4)


def validate(weights, dataset):
    errors = []
    for batch in islice(dataset, VALIDATION_BATCHES):
        errors.append(np.mean((batch["x"] @ weights - batch["y"]) ** 2))
    return np.mean(errors)


def main():
    rng = np.random.default_rng(0)
    truth = rng.standard_normal(DIM, dtype=np.float32)
    training = iter(pipeline(make_split(rng, truth, 2048)))
    validation = pipeline(make_split(rng, truth, 512))
    weights, best = np.zeros(DIM, dtype=np.float32), np.inf
    for _ in range(ROUNDS):
        batch = next(training)
        weights -= 0.1 * batch["x"].T @ (batch["x"] @ weights - batch["y"]) / BATCH
        best = min(best, validate(weights, validation))
    print(f"best validation error {best:.3f}")


if __name__ == "__main__":
    main()
