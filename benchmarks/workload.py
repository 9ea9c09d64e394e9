"""The training loops that `overhead.py` times.

Each line on stdin lets it take one turn of steps, whose seconds it then prints.
"""

import argparse
import io
import sys
import time
from collections.abc import Iterator

import torch
from torch import nn

Batches = Iterator[tuple[torch.Tensor, torch.Tensor]]


def random_batches(*shape: int) -> Batches:
    while True:
        yield torch.randn(shape), torch.randint(10, shape[:1])


class Photos(torch.utils.data.Dataset):
    def __init__(self) -> None:
        from PIL import Image

        file = io.BytesIO()
        Image.effect_noise((512, 384), 40).convert("RGB").save(file, "JPEG")
        self.jpeg = file.getvalue()

    def __len__(self) -> int:
        return 1_000_000

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        from PIL import Image

        pixels = bytearray(Image.open(io.BytesIO(self.jpeg)).resize((64, 64)).tobytes())
        return torch.frombuffer(pixels, dtype=torch.uint8).view(64, 64, 3).permute(2, 0, 1) / 255, index % 10


def build(name: str) -> tuple[nn.Module, Batches]:
    if name == "mlp":
        return nn.Sequential(nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 10)), random_batches(32, 32)
    if name == "resnet18":
        import torchvision

        return torchvision.models.resnet18(num_classes=10), random_batches(8, 3, 64, 64)
    if name == "transformer":
        encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(128, 4, 512, batch_first=True), 4)
        return nn.Sequential(encoder, nn.Flatten(), nn.Linear(64 * 128, 10)), random_batches(8, 64, 128)
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 10))
    return model, iter(torch.utils.data.DataLoader(Photos(), batch_size=16, num_workers=2))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=["mlp", "resnet18", "transformer", "loader"])
    parser.add_argument("steps_in_turn", type=int)
    parser.add_argument("--leak", action="store_true")
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    torch.manual_seed(0)
    model, batches = build(arguments.name)
    optimizer = torch.optim.Adam(model.to(arguments.device).parameters())
    kept = []
    print("ready", flush=True)
    start = 0.0
    for step, (inputs, labels) in enumerate(batches):
        if step % arguments.steps_in_turn == 0:
            if step > 0:
                # The device may be some steps behind.
                next(model.parameters()).cpu()
                print(time.perf_counter() - start, flush=True)
            if not sys.stdin.readline():
                break
            start = time.perf_counter()
        inputs, labels = inputs.to(arguments.device), labels.to(arguments.device)
        loss = nn.functional.cross_entropy(model(inputs), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if arguments.leak:
            kept.append(inputs.clone())


if __name__ == "__main__":
    main()
