"""The style of the classic ImageNet example: argparse, meters and one function for each phase."""

import argparse

import torch
import torchvision
from tqdm import tqdm


class AverageMeter:
    def __init__(self):
        self.reset()

    def reset(self):
        self.sum, self.count = 0, 0

    def update(self, value, n=1):
        self.sum += value * n  # expect: graph-in-total
        self.count += n


def train(loader, model, criterion, optimizer, scaler, seen):
    losses, top1 = AverageMeter(), AverageMeter()
    recent = []
    model.train()
    for i, (images, target) in enumerate(tqdm(loader)):
        with torch.autocast("cuda"):
            output = model(images.cuda())
            loss = criterion(output, target.cuda())
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        losses.update(loss, images.size(0))
        seen.setdefault("loss", []).append(loss)  # expect: graph-in-container
        recent.append(loss)  # expect: likely graph-in-container
        if i == 0:
            seen["first"] = output


def validate(loader, model, criterion):
    model.eval()
    total, correct, rows = 0, 0, []
    for images, target in loader:
        output = model(images.cuda())
        total = total + criterion(output, target)  # expect: graph-in-total
        _, predicted = torch.max(output, 1)
        correct += (predicted == target).sum()
        rows.append(predicted)
        rows.append({"output": output, "n": len(images)})  # expect: output-kept-with-grad
    return total


def phase(loader, model, is_training):
    outputs = []
    with torch.set_grad_enabled(is_training):
        for images, _ in loader:
            outputs.append(model(images))
    return outputs


def main():
    args = argparse.ArgumentParser().parse_args()
    model = torch.nn.DataParallel(torchvision.models.resnet18()).cuda()
    criterion = torch.nn.CrossEntropyLoss().cuda()
    optimizer = torch.optim.SGD(model.parameters(), args.lr)
    loader = torch.utils.data.DataLoader(args.data, num_workers=args.workers)
    seen = {}
    for _ in range(args.epochs):
        train(loader, model, criterion, optimizer, torch.amp.GradScaler(), seen)
        validate(loader, model, criterion)
        phase(loader, model, False)


if __name__ == "__main__":
    main()
