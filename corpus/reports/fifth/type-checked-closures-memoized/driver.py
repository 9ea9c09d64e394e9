import numpy as np
from beartype import beartype

BATCHES = 400


@beartype
def calibrate(logits: np.ndarray, labels: np.ndarray) -> float:
    centred = logits - logits.max(axis=1, keepdims=True)

    @beartype
    def loss_at(temperature: float) -> float:
        scaled = centred / temperature
        return float(np.mean(np.log(np.exp(scaled).sum(axis=1)) - scaled[np.arange(len(labels)), labels]))

    return min([0.5, 0.75, 1.0, 1.5, 2.0], key=loss_at)


def main():
    rng = np.random.default_rng(0)
    temperature = 1.0
    for _ in range(BATCHES):
        labels = rng.integers(100, size=256)
        logits = rng.normal(size=(256, 100))
        logits[np.arange(256), labels] += 2
        temperature = 0.95 * temperature + 0.05 * calibrate(logits, labels)
    print(f"temperature {temperature:.2f}")


if __name__ == "__main__":
    main()
