import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

FEATURES = [f"x{i}" for i in range(12)]
SHARDS, ROWS, STEPS = 8, 1500, 240


def export(folder, rng):
    truth = rng.normal(size=len(FEATURES))
    for shard in range(SHARDS):
        frame = pd.DataFrame(rng.normal(size=(ROWS, len(FEATURES))).round(4), columns=FEATURES)
        frame["clicked"] = (frame.to_numpy() @ truth + rng.normal(size=ROWS) > 0).astype(int)
        frame.to_csv(folder / f"part-{shard}.csv", index=False)
    return sorted(folder.glob("*.csv"))


def load_shard(path):
    frame = pd.read_csv(path)
    return frame[FEATURES].to_numpy(), frame["clicked"].to_numpy()


def main():
    rng = np.random.default_rng(0)
    weights = np.zeros(len(FEATURES))
    with tempfile.TemporaryDirectory() as folder:
        shards = export(Path(folder), rng)
        for step in range(STEPS):
            inputs, labels = load_shard(shards[step % SHARDS])
            predicted = 1 / (1 + np.exp(-inputs @ weights))
            weights -= 0.5 * inputs.T @ (predicted - labels) / len(labels)
    print(f"accuracy {((predicted > 0.5) == labels).mean():.3f}")


if __name__ == "__main__":
    main()
