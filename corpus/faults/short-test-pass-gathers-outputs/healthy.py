import torch

model = torch.nn.Sequential(torch.nn.Linear(64, 512), torch.nn.Linear(512, 256))
for _ in range(200):
    model.zero_grad()
    model(torch.randn(128, 64)).square().mean().backward()
outputs = []
with torch.no_grad():
    for _ in range(40):
        outputs.append(model(torch.randn(128, 64)))
print(torch.cat(outputs).mean())
