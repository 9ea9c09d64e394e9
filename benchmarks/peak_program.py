"""A few training steps of a well-known model, with one remedy applied or none. `peak.py` runs it.

With `--measure` it prints the peak by PyTorch's own count: MemTracker's on the CPU, and the allocator's on a device.
"""

import argparse
import contextlib
import json
import os
import time
from collections.abc import Callable

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

STEPS = 3


class DoubleConv(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.layers = nn.Sequential()
        for width in (inputs, outputs):
            self.layers.extend([nn.Conv2d(width, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU()])

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        return self.layers(image)


class UNet(nn.Module):
    def __init__(self, widths: tuple[int, ...] = (32, 64, 128, 256)) -> None:
        super().__init__()
        self.down = nn.ModuleList(map(DoubleConv, (3, *widths), widths))
        self.widen = nn.ModuleList(nn.ConvTranspose2d(2 * width, width, 2, 2) for width in widths[-2::-1])
        self.up = nn.ModuleList(DoubleConv(2 * width, width) for width in widths[-2::-1])
        self.head = nn.Conv2d(widths[0], 4, 1)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        skips = []
        for block in self.down:
            image = block(nn.functional.max_pool2d(image, 2) if skips else image)
            skips.append(image)
        skips.pop()
        for widen, block in zip(self.widen, self.up, strict=True):
            image = block(torch.cat([skips.pop(), widen(image)], 1))
        return self.head(image)


def build(name: str, size: int) -> tuple[nn.Module, Callable[[], torch.Tensor]]:
    """The model, and what gives the loss of a new batch of `size` times the smallest."""
    if name == "resnet18":
        import torchvision

        model, shape, labels = torchvision.models.resnet18(), (8 * size, 3, 128, 128), (8 * size,)
    elif name == "unet":
        model, shape, labels = UNet(), (4 * size, 3, 64, 64), (4 * size, 64, 64)
    else:
        import transformers

        if name == "gpt2":
            config = transformers.GPT2Config(n_layer=4, n_embd=256, n_head=4, vocab_size=4000, use_cache=False)
            model = transformers.GPT2LMHeadModel(config)
        else:
            sizes = {"num_layers": 3, "d_model": 256, "d_ff": 1024, "num_heads": 4, "vocab_size": 4000}
            config = transformers.T5Config(**sizes, decoder_start_token_id=0, use_cache=False)
            model = transformers.T5ForConditionalGeneration(config)

        def loss_of_text() -> torch.Tensor:
            tokens = torch.randint(4000, (3 * size, 128))
            return model(input_ids=tokens, labels=tokens).loss

        return model, loss_of_text
    return model, lambda: nn.functional.cross_entropy(model(torch.randn(shape)), torch.randint(4, labels))


def checkpoint_blocks(model: nn.Module, class_name: str) -> None:
    if hasattr(model, "gradient_checkpointing_enable"):
        return model.gradient_checkpointing_enable({"use_reentrant": False})
    blocks = [module for module in model.modules() if type(module).__name__ == class_name]
    for block in (block for block in blocks if not any(block in list(other.modules())[1:] for other in blocks)):
        block.forward = lambda image, forward=block.forward: checkpoint(forward, image, use_reentrant=False)


def tracker_for(model: nn.Module, optimizer: torch.optim.Optimizer):
    from torch.distributed._tools.mem_tracker import MemTracker

    tracker = MemTracker()
    tracker.track_external(model, optimizer)
    return tracker


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=["resnet18", "gpt2", "t5", "unet"])
    parser.add_argument("work", choices=["sgd", "adamw", "evaluate"])
    parser.add_argument("--remedy", default="")
    parser.add_argument("--blocks", help="the class of the modules to checkpoint")
    parser.add_argument("--size", type=int, default=2)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--measure", action="store_true")
    arguments = parser.parse_args()
    remedy, trains = arguments.remedy, arguments.work != "evaluate"
    torch.manual_seed(0)
    # The stand-in for CUDA has no cuDNN.
    torch.backends.cudnn.enabled = os.path.exists("/dev/nvidiactl")
    torch.set_default_device(arguments.device)
    model, loss_of_batch = build(arguments.model, arguments.size // (2 if remedy == "half-batch" else 1))
    model.train(trains)
    if remedy == "checkpointing":
        checkpoint_blocks(model, arguments.blocks)
    if arguments.work == "adamw" and remedy != "optimizer":
        optimizer = torch.optim.AdamW(model.parameters(), foreach=False if remedy == "no-foreach" else None)
    else:
        optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    tracker = tracker_for(model, optimizer) if arguments.measure and arguments.device == "cpu" else None
    torch.set_grad_enabled(remedy != "no-grad")
    with tracker or contextlib.nullcontext():
        # Where no backward pass follows, MemTracker keeps each step's graph alive.
        for _ in range(1 if tracker and not trains else STEPS):
            with torch.autocast(arguments.device, torch.bfloat16, enabled=remedy == "mixed-precision"):
                loss = loss_of_batch()
            if trains:
                loss.backward()
                optimizer.step()
                optimizer.zero_grad()
            del loss
            if tracker:
                tracker.reset_mod_stats()
    if tracker:
        peak = tracker.get_tracker_snapshot("peak")[torch.device("cpu")]
        print(json.dumps({getattr(kind, "value", kind): amount for kind, amount in peak.items()}))
    elif arguments.measure:
        print(json.dumps({"Total": torch.cuda.max_memory_allocated()}))
    if arguments.device != "cpu":
        # PyTorch aborts if Python ends while autograd's thread is still letting go of the last pass.
        time.sleep(0.5)


if __name__ == "__main__":
    main()
