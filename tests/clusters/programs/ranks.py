"""Training in which rank 1 keeps 4 MiB a step. With `pause` in the folder, it stands still at step 60."""

import os
import signal
from pathlib import Path

import torch
import torch.distributed as dist

if "RANK" not in os.environ:
    os.environ.update(RANK=os.environ["SLURM_PROCID"], WORLD_SIZE=os.environ["SLURM_NTASKS"])
    os.environ.update(MASTER_ADDR="node1", MASTER_PORT="29511")
dist.init_process_group("gloo")
model = torch.nn.Linear(64, 1024)
outputs = []
while True:
    output = model(torch.randn(1024, 64))
    output.mean().backward()
    dist.all_reduce(model.weight.grad)
    if dist.get_rank() == 1:
        outputs.append(output.detach())
    if len(outputs) == 60 and Path("pause").exists():
        Path("paused").touch()
        signal.pause()
