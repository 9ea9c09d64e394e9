"""Two actors of one class, of which one keeps every output. With `sound`, neither does."""

import sys

import ray
import torch


@ray.remote(num_cpus=0.5)
class Embedder:
    def __init__(self, keeps):
        self.model = torch.nn.Linear(64, 256)
        self.keeps = keeps
        self.history = []

    def embed(self, size):
        with torch.no_grad():
            output = self.model(torch.randn(size, 64))
        if self.keeps:
            self.history.append(output)
        return output.mean().item()


ray.init(include_dashboard=False)
quiet = Embedder.options(name="quiet").remote(keeps=False)
busy = Embedder.options(name="busy").remote(keeps="sound" not in sys.argv)
for _ in range(60):
    ray.get([quiet.embed.remote(256), busy.embed.remote(256)])
print("done")
