import torch

backbone, head = torch.nn.Linear(64, 512), torch.nn.Linear(512, 512)
with torch.no_grad():
    features = [backbone(torch.randn(256, 64)) for _ in range(80)]
for step in range(240):
    head.zero_grad()
    head(features[step % 80]).square().mean().backward()
