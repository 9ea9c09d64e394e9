import random
from pathlib import PurePosixPath

import attrs
import cattrs

JOBS = 700


@attrs.define
class Optimizer:
    name: str
    lr: float
    momentum: float = 0.9
    weight_decay: float = 0.0
    warmup_steps: int = 0
    clip_norm: float = 1.0


@attrs.define
class Network:
    layers: int
    width: int
    heads: int = 8
    dropout: float = 0.1
    activation: str = "gelu"
    tie_embeddings: bool = True


@attrs.define
class Data:
    train: PurePosixPath
    valid: PurePosixPath
    batch_size: int = 32
    context: int = 512
    workers: int = 2
    shuffle: bool = True


@attrs.define
class Job:
    optimizer: Optimizer
    network: Network
    data: Data
    seed: int = 0
    epochs: int = 10


def parse_job(raw, workspace):
    converter = cattrs.Converter()
    converter.register_structure_hook(PurePosixPath, lambda value, _: workspace / value)
    return converter.structure(raw, Job)


def submissions(rng):
    for number in range(JOBS):
        yield (
            PurePosixPath(f"/workspaces/{number}"),
            {
                "optimizer": {"name": "adamw", "lr": 10 ** rng.uniform(-5, -2)},
                "network": {"layers": rng.randint(2, 24), "width": rng.choice([256, 512, 1024])},
                "data": {"train": "train.bin", "valid": "valid.bin"},
            },
        )


def main():
    accepted = 0
    for workspace, raw in submissions(random.Random(0)):
        job = parse_job(raw, workspace)
        accepted += 12 * job.network.layers * job.network.width**2 < 1e8
    print(f"accepted {accepted} of {JOBS} jobs")


if __name__ == "__main__":
    main()
