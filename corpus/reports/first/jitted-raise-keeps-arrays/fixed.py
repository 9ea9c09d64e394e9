import numpy as np
from numba import njit

SAMPLES, WINDOW, BATCH, BATCHES = 16000, 400, 16, 200


def check_level(peak):
    if peak >= 1.0:
        raise ValueError("clipped recording")


@njit
def log_energies(signal):
    emphasised = signal[1:] - 0.97 * signal[:-1]
    energies = np.empty(len(emphasised) // WINDOW)
    for i in range(len(energies)):
        energies[i] = np.log(np.sum(emphasised[i * WINDOW : (i + 1) * WINDOW] ** 2) + 1e-9)
    return energies


def record(rng):
    gain = 0.5 if rng.random() < 0.15 else 0.1
    return np.clip(gain * rng.standard_normal(SAMPLES), -1, 1)


def featurise(recordings):
    features = []
    for signal in recordings:
        try:
            check_level(np.abs(signal).max())
            features.append(log_energies(signal))
        except ValueError:
            continue
    return features


def main():
    rng = np.random.default_rng(0)
    usable, total = 0, 0.0
    for _ in range(BATCHES):
        features = featurise([record(rng) for _ in range(BATCH)])
        usable += len(features)
        total += sum(row.mean() for row in features)
    print(f"{usable} usable recordings, mean log energy {total / usable:.3f}")


if __name__ == "__main__":
    main()
