import torch

with open("shard", "wb") as file:
    file.truncate(1 << 20)
model, shards = torch.nn.Linear(64, 256), []
for _ in range(60):
    shards.append(torch.from_file("shard", shared=False, size=1 << 18))
    model(shards[-1][: 128 * 64].view(128, 64)).sum().backward()
