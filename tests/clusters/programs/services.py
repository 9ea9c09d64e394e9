"""An async actor and a threaded one, which run no model, beside one that does. With `sound`, neither keeps anything."""

import sys

import numpy as np
import ray
import torch

LEAKS = "sound" not in sys.argv


@ray.remote
class Replay:
    def __init__(self):
        self.episodes = []

    async def add(self):
        episode = np.random.rand(128, 256)
        if LEAKS:
            self.episodes.append(episode)


@ray.remote(max_concurrency=2)
class Frames:
    def __init__(self):
        self.by_step = {}

    def render(self, step):
        frame = np.random.rand(64, 256)
        if LEAKS:
            self.by_step[step] = frame


@ray.remote
class Learner:
    def __init__(self):
        self.model = torch.nn.Linear(64, 256)

    def learn(self, batch):
        self.model(torch.tensor(batch)).mean().backward()


ray.init(include_dashboard=False)
batches = []
for _ in range(60):
    batches.append(np.ones((1024, 64), dtype=np.float32))
replay, frames, learner = Replay.remote(), Frames.remote(), Learner.remote()
for step, batch in enumerate(batches):
    ray.get([replay.add.remote(), frames.render.remote(step), learner.learn.remote(batch)])
print("done")
