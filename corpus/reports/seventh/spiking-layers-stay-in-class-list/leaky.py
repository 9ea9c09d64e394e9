"""Score random spiking reservoirs by how well their firing rates separate two classes."""

import snntorch as snn
import torch
from torch import nn

CANDIDATES, TICKS, WIDTH = 300, 20, 256


class Reservoir(nn.Module):
    def __init__(self, decay):
        super().__init__()
        self.project = nn.Linear(32, WIDTH)
        self.neurons = snn.Leaky(beta=decay)

    def forward(self, spikes):
        potential = self.neurons.reset_mem()
        rate = 0
        for frame in spikes:
            fired, potential = self.neurons(self.project(frame), potential)
            rate = rate + fired / len(spikes)
        return rate


@torch.no_grad()
def separation(decay, spikes, labels):
    rates = Reservoir(decay)(spikes)
    return (rates[labels].mean(0) - rates[~labels].mean(0)).norm().item()


def main():
    torch.set_num_threads(1)
    torch.manual_seed(0)
    labels = torch.rand(96) < 0.5
    spikes = (torch.rand(TICKS, 96, 32) < 0.2 + 0.2 * labels[:, None]).float()
    best = (0.0, 0.0)
    for _candidate in range(CANDIDATES):
        decay = 0.5 + 0.49 * torch.rand(()).item()
        best = max(best, (separation(decay, spikes, labels), decay))
    print(f"best separation {best[0]:.3f} with decay {best[1]:.3f}")


if __name__ == "__main__":
    main()
