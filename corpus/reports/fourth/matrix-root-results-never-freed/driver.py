import numpy as np
from scipy import linalg

DIM, SAMPLES, CHECKPOINTS = 96, 512, 300


def moments(features):
    return features.mean(axis=0), np.cov(features, rowvar=False)


def frechet_distance(real, generated):
    (mean_a, cov_a), (mean_b, cov_b) = real, generated
    root = linalg.sqrtm(cov_a @ cov_b)
    return float(((mean_a - mean_b) ** 2).sum() + np.trace(cov_a + cov_b - 2 * root.real))


def main():
    rng = np.random.default_rng(0)
    mixing = rng.normal(size=(DIM, DIM)) / DIM**0.5
    real = moments(rng.normal(size=(SAMPLES, DIM)) @ mixing)
    best = (float("inf"), None)
    for checkpoint in range(CHECKPOINTS):
        blur = rng.normal(size=(SAMPLES, DIM)) / (1 + checkpoint / 20)
        generated = moments(rng.normal(size=(SAMPLES, DIM)) @ mixing + blur)
        best = min(best, (frechet_distance(real, generated), checkpoint))
    print(f"best distance {best[0]:.3f} at checkpoint {best[1]}")


if __name__ == "__main__":
    main()
