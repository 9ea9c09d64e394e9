"""Adapt a meta-learned regressor to a drifting stream at test time."""

import higher
import torch
from torch import nn

STEPS = 120


def stream():
    for index in range(STEPS):
        inputs = torch.rand(64, 1) * 6 - 3
        yield inputs, torch.sin(inputs + index / 200)


def main():
    torch.set_num_threads(1)
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(1, 128), nn.Tanh(), nn.Linear(128, 128), nn.Tanh(), nn.Linear(128, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    smoothed = 0.0
    with higher.innerloop_ctx(model, optimizer, track_higher_grads=False) as (learner, inner):
        for inputs, targets in stream():
            loss = nn.functional.mse_loss(learner(inputs), targets)
            inner.step(loss)
            smoothed = 0.95 * smoothed + 0.05 * loss.item()
    print(f"smoothed loss {smoothed:.4f}")


if __name__ == "__main__":
    main()
