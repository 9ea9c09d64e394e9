import numpy as np
from sklearn.datasets import make_regression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVR

ROUNDS = 150


def fit_replicate(inputs, targets, rows):
    regressor = LinearSVR(C=0.5, loss="squared_epsilon_insensitive", dual=False)
    model = make_pipeline(StandardScaler(), regressor)
    model.fit(inputs[rows], targets[rows])
    return regressor.coef_


def main():
    inputs, targets = make_regression(n_samples=12000, n_features=8, noise=5.0, random_state=0)
    rng = np.random.default_rng(0)
    coefficients = np.empty((ROUNDS, inputs.shape[1]))
    for replicate in range(ROUNDS):
        rows = rng.integers(len(inputs), size=len(inputs))
        coefficients[replicate] = fit_replicate(inputs, targets, rows)
    low, high = np.percentile(coefficients, [2.5, 97.5], axis=0)
    print(f"widest 95% interval {(high - low).max():.3f}")


if __name__ == "__main__":
    main()
