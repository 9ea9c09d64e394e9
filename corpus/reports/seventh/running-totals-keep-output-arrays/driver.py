"""Draw prioritised minibatches from a replay table and fit a linear value function."""

import numpy as np

ROWS, FEATURES, BATCH, STEPS = 12_000, 48, 512, 2500


class ReplayTable:
    def __init__(self, rng):
        self.rng = rng
        self.states = rng.normal(size=(ROWS, FEATURES))
        self.returns = self.states @ rng.normal(size=FEATURES) + rng.normal(scale=0.1, size=ROWS)
        self.priority = np.ones(ROWS)

    def sample(self, count):
        weights = self.priority**0.6
        edges = np.empty_like(weights)
        np.cumsum(weights, out=edges)
        rows = np.searchsorted(edges, self.rng.uniform(0, edges[-1], count))
        return rows, self.states[rows], self.returns[rows]

    def update(self, rows, errors):
        self.priority[rows] = np.abs(errors) + 1e-3


def main():
    table = ReplayTable(np.random.default_rng(0))
    theta = np.zeros(FEATURES)
    for step in range(STEPS):
        rows, states, returns = table.sample(BATCH)
        for _ in range(30):
            errors = states @ theta - returns
            theta -= 0.001 * states.T @ errors / BATCH
        table.update(rows, errors)
        if step % 500 == 0:
            print(f"step {step} mse {np.mean(errors**2):.4f}")


if __name__ == "__main__":
    main()
