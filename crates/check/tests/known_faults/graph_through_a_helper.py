"""The graph passes through a function whose source is out of sight, and whose name says nothing."""

import torch
from geometry import align


class Tracker(torch.nn.Module):
    def forward(self, points):
        self.origin = align(self.origin, self.encoder(points))  # expect: likely graph-in-state
        return points - self.origin
