"""Graphs that are kept on purpose, or are not graphs at all."""

import collections

import torch
from elsewhere import env, repackage, tasks
from torch import nn

policy, cell, frozen = nn.Linear(4, 64), nn.GRUCell(4, 64), nn.Conv2d(3, 8, 3)
optimizer = torch.optim.Adam(policy.parameters())
loader = torch.utils.data.DataLoader(tasks)

for parameter in frozen.parameters():
    parameter.requires_grad = False
features = []
for x in loader:
    features.append(frozen(x))

# A rollout whose graph is the loss.
for episode in range(1000):
    log_probs = []
    for t in range(200):
        log_probs.append(policy(env.observe()).log_softmax(0)[0])
    torch.stack(log_probs).sum().backward()

# Backpropagation through time, whole and truncated.
hidden = carried = windowed = None
for step, x in enumerate(loader):
    h, loss = torch.zeros(64), 0
    for t in range(100):
        h = cell(x[t], h)
        loss += h.sum()
    hidden = cell(x, repackage(hidden))
    if carried is not None:
        carried = carried.detach()
    carried = cell(x, carried)
    windowed = cell(x, windowed)
    if step % 10 == 0:
        windowed = windowed.detach()
    loss.backward()

# One loss for the whole data set.
for epoch in range(50):
    total = 0
    for x in loader:
        total = total + policy(x).sum()
    total.backward()

# Bounded stores, and updates without gradients.
recent, first, ring, trimmed, latest = collections.deque(maxlen=10), [], {}, [], {}
average, weight = torch.zeros(64), torch.randn(4, requires_grad=True)
for step, x in enumerate(loader):
    y = policy(x)
    loss = y.mean() + (x @ weight).sum()
    loss.backward()
    recent.append(y)
    if len(first) < 5:
        first.append(y)
    ring[step % 8] = y
    trimmed.append(y)
    trimmed = trimmed[-10:]
    for name, part in {"loss": loss, "y": y}.items():
        latest[name] = part
    average = 0.9 * average + 0.1 * y.data
    with torch.no_grad():
        weight -= 0.1 * weight.grad
        average.add_(y)


def adapt(model, weights, support):
    for x in support:
        grads = torch.autograd.grad(model(x, weights).sum(), weights, create_graph=True)
        weights = weights - 0.1 * grads[0]
    return weights


def embed(model, loader):
    return torch.cat([model(x) for x in loader])


def embed_all(model, loader):
    model.eval()
    with torch.inference_mode():
        return embed(model, loader)


class Backbone(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList(nn.Linear(64, 64) for _ in range(12))
        self.by_layer, self.tables, self.debug_maps = {}, {}, []
        self.debug, self.keys = False, None

    def reset_cache(self):
        self.keys = None

    def forward(self, x):
        states = ()
        for i, block in enumerate(self.blocks):
            x = x + block(x)
            states += (x,)
            self.by_layer[i] = x
        if x.shape not in self.tables:
            self.tables[x.shape] = torch.ones_like(x)
        if self.debug:
            self.debug_maps.append(x)
        self.keys = x if self.keys is None else torch.cat([self.keys, x])
        self.last = x
        return x, states


class Recorder(nn.Module):
    def __init__(self, records=False):
        super().__init__()
        self.records, self.maps, self.is_set_up = records, [], False
        self.inner = nn.Conv2d(3, 3, 3)

    def forward(self, x):
        if not self.is_set_up:
            self.inner.register_forward_hook(print)
            self.is_set_up = True
        if self.training and self.records:
            self.maps.append(x)
        return self.inner(x)


recorder, best, pool, previous = Recorder(), torch.tensor(1e9), [], None
for x in loader:
    loss = recorder(policy(x) * weight).mean()
    if previous is not None:
        loss = loss + (previous.detach() - loss).abs()
    loss.backward()
    best = loss if loss < best else best
    previous = loss
    pool.append(loss)
    pool = [kept for kept in pool if kept < 1]


def sample_from_a_frozen_copy(build, loader):
    import copy

    generator = build().train().requires_grad_(False)
    average = copy.deepcopy(generator).eval()
    return [average(z) for z in loader]
