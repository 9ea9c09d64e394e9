import lightning as L
import torch
import torch.nn.functional as F
import torchmetrics
from torch import nn


class Leaky(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Linear(8, 100)
        self.losses, self.logits = [], []
        self.auroc = torchmetrics.AUROC(task="binary")

    def training_step(self, batch, batch_idx):
        x, y = batch
        loss = F.cross_entropy(self.net(x), y)
        self.losses.append(loss)  # expect: graph-in-container
        self.auroc.update(self.net(x).detach(), y)  # expect: metric-never-reset
        return loss

    def validation_step(self, batch, batch_idx):
        self.logits.append(self.net(batch[0]))  # expect: growing-module-state


class Sound(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Linear(8, 200)
        self.outputs, self.numbers = [], []
        self.logged = torchmetrics.AUROC(task="binary")
        self.precision = torchmetrics.AveragePrecision(task="binary")

    def training_step(self, batch, batch_idx):
        x, y = batch
        logits = self.net(x)
        loss = F.cross_entropy(logits, y)
        self.outputs.append(logits)  # expect: likely graph-in-container
        self.numbers.append(loss.item())
        self.logged(logits, y)
        self.log("auroc", self.logged)
        self.precision.update(logits, y)
        return loss

    def on_train_epoch_end(self):
        self.outputs.clear()
        self.precision.reset()
