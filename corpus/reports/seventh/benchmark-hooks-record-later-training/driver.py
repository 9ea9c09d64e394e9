"""Benchmark a keyword classifier, fine-tune it, and benchmark it again."""

import torch
from neurobench.benchmarks import Benchmark
from neurobench.models import TorchModel
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

STEPS = 600


def make_clips(count):
    clips = torch.randn(count, 80)
    return clips, clips[:, :6].argmax(1)


def sparsity(net, loader):
    suite = Benchmark(TorchModel(net), loader, [], [], [["parameter_count"], ["activation_sparsity"]])
    return suite.run(quiet=True)["activation_sparsity"]


def main():
    torch.set_num_threads(1)
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(80, 160), nn.ReLU(), nn.Linear(160, 6))
    held_out = DataLoader(TensorDataset(*make_clips(128)), batch_size=128)
    print(f"sparsity before {sparsity(net, held_out):.3f}")
    optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
    net.train()
    for _step in range(STEPS):
        clips, labels = make_clips(64)
        scores = net(clips)
        loss = nn.functional.cross_entropy(scores, labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(f"sparsity after {sparsity(net, held_out):.3f}, loss {loss.item():.3f}")


if __name__ == "__main__":
    main()
