"""Caches, registries and tables that outlast the requests, tracks and objects in them."""

import asyncio
import functools
import hashlib
import itertools
import uuid
from collections import deque

import torch
from torch.autograd import Function

from .data import make_loader
from .plots import confusion_figure


class Corpus(torch.utils.data.Dataset):
    @functools.lru_cache(maxsize=None)  # expect: cache-on-method
    def vocabulary(self):
        return set(self.words)

    @staticmethod
    @functools.cache
    def alphabet(size):
        return list(range(size))


class Tagger(torch.nn.Module):
    @functools.lru_cache(maxsize=8)  # expect: likely cache-on-method
    def length(self, split):
        return len(self.words[split])


class Environment:
    @functools.lru_cache(maxsize=1)
    def rank(self):
        return 0


class Scan(Function):
    @staticmethod
    def forward(ctx, x, mask):
        states = x.cumsum(0)
        ctx.mask = mask
        ctx.states = states  # expect: output-on-ctx
        last = states[-1]
        if x.dim() == 2:
            last = states
        return x * mask, last


class Speech:
    def __init__(self):
        self.tokens, self.overlap, self.voices, self.models, self.history = {}, {}, {}, {}, {}

    def synthesize(self, text):
        key = uuid.uuid4()
        self.tokens[key] = self.tokenize(text)
        self.overlap[key] = torch.zeros(80)  # expect: state-never-removed
        return self.tokens.pop(key)

    def encode_voice(self, audio):
        key = hashlib.md5(audio).hexdigest()
        if key not in self.voices:
            self.voices[key] = self.embed(audio)  # expect: likely state-never-removed
        return self.voices[key]

    def load(self, path):
        self.models[path] = torch.load(path)

    def chat(self, session_id, text):
        self.history.setdefault(session_id, []).append(text)  # expect: likely state-never-removed
        del self.history[session_id][:-10]


class Sessions:
    def __init__(self):
        self.frames = {}

    def add(self, session_id, frame):
        self.frames[session_id] = frame

    def close(self, session_id):
        del self.frames[session_id]


class BYTETracker:
    def __init__(self):
        self.active, self.removed, self.recent = [], [], deque(maxlen=30)

    def reset(self):
        self.active, self.removed = [], []

    def update(self, detections):
        self.active.extend(detections)
        self.recent.append(detections)
        self.removed.extend(it for it in self.active if it.lost)  # expect: likely growing-module-state
        self.active = [it for it in self.active if not it.lost]


class Volume:
    instances = []

    def __init__(self, voxels):
        self.voxels = voxels
        Volume.instances.append(self)  # expect: likely state-never-removed


class Report:
    def on_validation_end(self, logger):
        figure = confusion_figure(self.matrix)  # expect: likely unclosed-figure
        logger.log_image(figure)


def walk(node, visited=set()):  # noqa: B006
    visited.add(node)  # expect: likely state-never-removed


def prepare(job, colours):
    job.source = make_loader(job.config)
    job.batches = itertools.cycle(job.source)  # expect: likely cycle-over-loader
    job.colours = itertools.cycle(colours)


@functools.lru_cache  # expect: likely cache-keyed-on-tensor
def adapters_of(model: torch.nn.Module):
    return list(model.children())


class Captioner:
    def __init__(self):
        self.audio = torch.zeros(0)

    def feed(self, chunk):
        self.audio = torch.cat([self.audio, chunk])  # expect: likely unbounded-cat


PENDING = set()
FORGOTTEN = set()


@app.post("/later")
async def answer_later(request):
    task = asyncio.create_task(answer(request))
    PENDING.add(task)
    task.add_done_callback(PENDING.discard)
    FORGOTTEN.add(task)  # expect: likely growing-module-state


class Tiles(torch.utils.data.Dataset):
    @functools.lru_cache(maxsize=128)
    def read(self, path):
        return torch.load(path)
