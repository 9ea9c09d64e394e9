import numpy as np
import torch

table = np.memmap("table", dtype=np.float32, mode="w+", shape=(60, 128, 512))
model, seen = torch.nn.Linear(512, 256), []
for step in range(60):
    scratch = torch.ones(1000 + 4000 * min(step, 12))
    seen.append(torch.from_numpy(table[step]))
    model(seen[-1]).sum().backward()
