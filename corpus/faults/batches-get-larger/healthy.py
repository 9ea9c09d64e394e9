import torch

model = torch.nn.Linear(64, 256)
for batch in torch.utils.data.DataLoader(range(80), collate_fn=lambda rows: torch.ones(64 + 64 * rows[0], 64)):
    output = model(batch)
    output.mean().backward()
