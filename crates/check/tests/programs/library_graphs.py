"""Graphs that library code keeps, where the loop and the model are in other files."""

from collections import defaultdict

import lightning as L
import torch
from einops import reduce
from torch import nn
from transformers import Trainer

from .base import Solver
from .measures import AverageMeter, accuracy, channel_moments, overlap


def blend_(average, new, decay):
    average.mul_(decay).add_(new, alpha=1 - decay)  # expect: graph-in-statistic


def blend_data_(average, new, decay):
    average.data.mul_(decay).add_(new, alpha=1 - decay)


class Whitening(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.register_buffer("running_mean", torch.zeros(width))
        self.register_buffer("running_var", torch.ones(width))
        self.register_buffer("usage", torch.zeros(width))
        self.register_buffer("peak", torch.zeros(width))
        self.register_buffer("table", torch.zeros(width))

    def reset_running_stats(self):
        self.running_mean.zero_()

    def forward(self, x):
        mean, var = channel_moments(x)
        self.running_mean.lerp_(mean, 0.1)  # expect: likely graph-in-statistic
        self.running_var.lerp_(var.detach(), 0.1)
        blend_(self.usage, reduce(x, "b c -> c", "sum"), 0.9)
        blend_data_(self.peak, x.amax(0), 0.9)
        self.table = self.table.to(x.device)
        return (x - mean) / var


class Separation(Solver):
    def fit_epoch(self, batches):
        records, totals, correct, dice_sum, meter = [], defaultdict(float), 0, 0, AverageMeter()
        for batch in batches:
            result = self.system(batch)
            result["loss"].backward()
            records.append(result)  # expect: graph-in-container
            records.append({name: value.detach() for name, value in result.items()})
            totals["loss"] += result["loss"]  # expect: graph-in-total
            totals["size"] += result["size"]
            correct += accuracy(result, batch)
            dice = overlap(result, batch)
            dice_sum += dice  # expect: likely graph-in-total
            meter.update(result["loss"])  # expect: likely graph-in-total
            meter.update(result["loss"].item())
        return records

    def accumulate(self, batches):
        total = 0
        for batch in batches:
            total += self.compute_objective(batch)
        total.backward()

    def convert_first(self, batches):
        total = 0
        for batch in batches:
            loss = self.compute_objective(batch)
            loss.backward()
            if torch.is_tensor(loss):
                loss = loss.item()
            total += loss
        return total


class Forecaster(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.train_outputs, self.validation_outputs = [], []

    def training_step(self, batch, index):
        log, _ = self.step(batch)
        self.train_outputs.append(log)  # expect: likely graph-in-container
        return log

    def validation_step(self, batch, index):
        self.validation_outputs.append(self.step(batch))

    def on_train_epoch_end(self):
        self.train_outputs.clear()
        self.validation_outputs.clear()


class Classifier(L.LightningModule):
    def training_step(self, batch, index):
        logits = self(batch)
        return {"loss": self.criterion(logits), "logits": logits}  # expect: likely graph-in-container

    def training_epoch_end(self, outputs):
        self.log_all(outputs)


class Preference(Trainer):
    def compute_loss(self, model, inputs):
        outputs = model(**inputs)
        self.remember({"nll": outputs.loss.cpu(), "margin": outputs.logits.detach()})
        return outputs.loss

    def remember(self, metrics):
        for name, value in metrics.items():
            self.stored[name].append(value)  # expect: likely graph-in-container

    def log(self, logs):
        self.stored.clear()


class Reinforce(Solver):
    def act(self, observation):
        self.log_probs.append(self.policy(observation).log_prob(0))

    def finish_episode(self):
        torch.stack(self.log_probs).sum().backward()
        self.log_probs = []


class PeakLogit(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.config, self.max_logit = config, None

    def forward(self, scores):
        if self.config.clips or self.config.logs_max_logit:
            if self.max_logit is None:
                self.max_logit = scores.amax()
            else:
                self.max_logit = torch.max(self.max_logit, scores.amax())  # expect: graph-in-statistic
        return scores


class Shadow:
    def update(self, model):
        for name, weight in model.named_parameters():
            self.ema[name] = 0.99 * self.ema[name] + 0.01 * weight  # expect: likely graph-in-statistic


class Agent:
    def __init__(self, q, memory):
        self.q, self.memory, self.optimizer = q, memory, torch.optim.Adam(q.parameters())

    def observe(self, state, reward):
        self.memory.add(self.q(state) - reward, state)  # expect: likely graph-in-container


def fit(system, batches, rank):
    parts = 0
    for batch in batches:
        box, confidence, positives = system.losses_of(batch)
        objective = (box + confidence) / positives
        objective.backward()
        parts += confidence  # expect: likely graph-in-total
        if rank == 0:
            parts = 0


def train_with_smoothed_loss(model, loader, meter):
    total = 0
    for batch in loader:
        loss = model(batch)
        loss.backward()
        meter.note(loss.item())
        loss = meter.smoothed()
        total += loss
    return total


def backpropagate_parts(model, batch):
    loss = model(batch)
    parts = {"loss": loss}
    loss.backward()
    for key, part in parts.items():
        parts[key] = part.detach()
    return parts


def train_with_detached_parts(model, loader, totals):
    for batch in loader:
        for key, part in backpropagate_parts(model, batch).items():
            totals[key] += part
