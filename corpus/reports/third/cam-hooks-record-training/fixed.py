import torch
from pytorch_grad_cam import GradCAM
from torch import nn

STEPS, BATCH, SIDE = 120, 8, 24


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(
            nn.Conv2d(3, 16, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(16, 32, 3, padding=1), nn.ReLU()
        )
        self.head = nn.Linear(32, 3)

    def forward(self, images):
        return self.head(self.features(images).mean(dim=(2, 3)))


def make_batch():
    labels = torch.randint(3, (BATCH,))
    images = torch.randn(BATCH, 3, SIDE, SIDE) * 0.2
    images[torch.arange(BATCH), labels, 6:18, 6:18] += 1
    return images, labels


def main():
    torch.manual_seed(0)
    model = Classifier()
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    model.train()
    for _ in range(STEPS):
        images, labels = make_batch()
        loss = nn.functional.cross_entropy(model(images), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    cam = GradCAM(model=model, target_layers=[model.features[-1]])
    heatmaps = cam(input_tensor=make_batch()[0], targets=None)
    print(f"loss {loss.item():.3f}, heat on the object {heatmaps[:, 6:18, 6:18].sum() / heatmaps.sum():.2f}")


if __name__ == "__main__":
    main()
