import bottleneck as bn
import numpy as np

ITEMS, JUDGES, RESAMPLES = 1500, 8, 500


def rank_agreement(predicted, reference):
    ours = bn.rankdata(predicted.T)
    theirs = bn.rankdata(reference.ravel())
    return np.corrcoef(ours, theirs)[0, 1]


def main():
    rng = np.random.default_rng(0)
    reference = rng.normal(size=(JUDGES, ITEMS))
    predicted = np.ascontiguousarray(reference.T) + rng.normal(size=(ITEMS, JUDGES))
    estimates = np.empty(RESAMPLES)
    for resample in range(RESAMPLES):
        rows = rng.integers(ITEMS, size=ITEMS)
        estimates[resample] = rank_agreement(predicted[rows], reference[:, rows])
    low, high = np.percentile(estimates, [2.5, 97.5])
    print(f"Spearman correlation between {low:.3f} and {high:.3f}")


if __name__ == "__main__":
    main()
