"""Take a differentially private training step, then score a large held-out stream."""

import torch
from opacus import PrivacyEngine
from torch import nn


def batches(count, size=64):
    for _ in range(count):
        inputs = torch.randn(size, 128)
        yield inputs, inputs[:, :5].argmax(1)


@torch.no_grad()
def evaluate(model, stream):
    correct = seen = 0
    for inputs, targets in stream:
        scores = model(inputs)
        correct += (scores.argmax(1) == targets).sum().item()
        seen += len(targets)
    return correct / seen


def main():
    torch.set_num_threads(1)
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(128, 192), nn.ReLU(), nn.Linear(192, 5))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
    engine = PrivacyEngine(model, sample_rate=0.01, noise_multiplier=1.0, max_grad_norm=1.0)
    engine.attach(optimizer)
    inputs, targets = next(batches(1))
    nn.functional.cross_entropy(model(inputs), targets).backward()
    optimizer.step()
    optimizer.zero_grad()
    print(f"held-out accuracy {evaluate(model, batches(1000)):.3f}")


if __name__ == "__main__":
    main()
