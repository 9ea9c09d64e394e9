import numpy as np
import param

BATCHES, BATCH = 200, 20000


def flag(threshold, scores):
    return scores > threshold


def review(threshold, scores):
    flagged = threshold.rx.pipe(flag, scores)
    return int(flagged.rx.value.sum())


def main():
    rng = np.random.default_rng(0)
    threshold = param.rx(0.9)
    alerts = 0
    for _ in range(BATCHES):
        scores = rng.beta(2, 5, BATCH)
        alerts += review(threshold, scores)
    print(f"{alerts} alerts at threshold {threshold.rx.value}")


if __name__ == "__main__":
    main()
