import tempfile

import numpy as np
import simplejson

EVALUATIONS, CLASSES = 300, 10


def evaluate(rng):
    labels = rng.integers(CLASSES, size=5000)
    scores = rng.random((len(labels), CLASSES)) + 0.5 * np.eye(CLASSES)[labels]
    correct = scores.argmax(axis=1) == labels
    report = {"accuracy": float(correct.mean()), "examples": len(labels)}
    for label in range(CLASSES):
        report[f"recall/{label}"] = float(correct[labels == label].mean())
        report["scores", label] = scores[labels == label]
    return report


def record(log, report):
    log.write(simplejson.dumps(report, skipkeys=True, sort_keys=True) + "\n")


def main():
    rng = np.random.default_rng(0)
    margin = 0.0
    with tempfile.TemporaryFile("w") as log:
        for _ in range(EVALUATIONS):
            report = evaluate(rng)
            margin += report["scores", 0][:, 0].mean()
            record(log, report)
    print(f"mean score of class 0: {margin / EVALUATIONS:.3f}")


if __name__ == "__main__":
    main()
