"""Ray Train with two workers, of which rank 1 keeps every output. With `sound`, neither does."""

import os
import sys

import ray
import ray.train.torch
import torch


def train(config):
    model = ray.train.torch.prepare_model(torch.nn.Linear(64, 256))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    keeps = config["leaks"] and ray.train.get_context().get_world_rank() == 1
    outputs = []
    for step in range(60):
        output = model(torch.randn(256, 64))
        loss = output.square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if keeps:
            outputs.append(output.detach())
        if step % 20 == 0:
            ray.train.report({"loss": loss.item()})


ray.init(include_dashboard=False)
ray.train.torch.TorchTrainer(
    train,
    train_loop_config={"leaks": "sound" not in sys.argv},
    scaling_config=ray.train.ScalingConfig(num_workers=2),
    run_config=ray.train.RunConfig(storage_path=os.path.abspath("results")),
).fit()
print("done")
