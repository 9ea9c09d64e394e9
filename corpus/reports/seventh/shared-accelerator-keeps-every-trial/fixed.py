"""Random search over learning rates: a short fit for each trial."""

import random

import torch
from accelerate import Accelerator
from torch import nn

TRIALS = 18


def fit(accelerator, rate, features, labels):
    model = nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 4))
    optimizer = torch.optim.AdamW(model.parameters(), lr=rate)
    model, optimizer = accelerator.prepare(model, optimizer)
    for inputs, targets in zip(features.split(128), labels.split(128)):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(inputs), targets)
        accelerator.backward(loss)
        optimizer.step()
    with torch.no_grad():
        accuracy = (model(features).argmax(1) == labels).float().mean().item()
    accelerator.free_memory()
    return accuracy


def main():
    torch.set_num_threads(1)
    torch.manual_seed(0)
    rng = random.Random(0)
    features = torch.randn(2560, 64)
    labels = features[:, :4].argmax(1)
    accelerator = Accelerator(cpu=True)
    best = (0.0, 0.0)
    for _trial in range(TRIALS):
        rate = 10 ** rng.uniform(-4, -1.5)
        best = max(best, (fit(accelerator, rate, features, labels), rate))
    print(f"best accuracy {best[0]:.3f} at rate {best[1]:.5f}")


if __name__ == "__main__":
    main()
