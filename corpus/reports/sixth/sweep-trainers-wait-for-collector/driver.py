import torch
from ignite.engine import Events, create_supervised_trainer
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

TRIALS = 45


def record_loss(engine, losses):
    losses.append(engine.state.output)


def run_trial(loader, rate):
    model = nn.Sequential(nn.Linear(128, 4096), nn.ReLU(), nn.Linear(4096, 10))
    optimizer = torch.optim.Adam(model.parameters(), lr=rate)
    trainer = create_supervised_trainer(model, optimizer, nn.CrossEntropyLoss())
    losses = []
    trainer.add_event_handler(Events.EPOCH_COMPLETED, record_loss, losses)
    trainer.run(loader, max_epochs=2)
    return losses[-1]


def main():
    torch.manual_seed(0)
    features = torch.randn(128, 128)
    loader = DataLoader(TensorDataset(features, features[:, :10].argmax(1)), batch_size=64, shuffle=True)
    best = (float("inf"), None)
    for rate in torch.logspace(-4, -1, TRIALS).tolist():
        best = min(best, (run_trial(loader, rate), rate))
    print(f"best loss {best[0]:.3f} at rate {best[1]:.4f}")


if __name__ == "__main__":
    main()
