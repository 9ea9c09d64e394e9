import json
import tempfile

import numpy as np
from tensorboardX import SummaryWriter

TRIALS, FEATURES = 150, 32


def fit(x, y, penalty):
    weights = np.linalg.solve(x.T @ x + penalty * np.eye(FEATURES), x.T @ y)
    return y - x @ weights


def report(folder, trial, residuals):
    writer = SummaryWriter(f"{folder}/trial-{trial}")
    writer.add_scalar("mse", float(np.mean(residuals**2)), 0)
    writer.add_text("residuals", json.dumps(residuals.tolist()), 0)
    writer.close()


def main():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(4000, FEATURES))
    y = x @ rng.normal(size=FEATURES) + rng.normal(size=len(x))
    with tempfile.TemporaryDirectory() as folder:
        for trial, penalty in enumerate(np.logspace(-3, 3, TRIALS)):
            report(folder, trial, fit(x, y, penalty))
    print(f"logged {TRIALS} trials")


if __name__ == "__main__":
    main()
