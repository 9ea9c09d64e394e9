import mlx.core as mx
import mlx.nn as nn
import mlx.optimizers as optim

STEPS, BATCH, CLASSES = 300, 256, 100


def loss_and_metrics(model, inputs, labels):
    logits = model(inputs)
    loss = nn.losses.cross_entropy(logits, labels, reduction="mean")
    return loss, {"accuracy": (logits.argmax(axis=1) == labels).mean(), "margin": logits.max(axis=1).mean()}


def main():
    mx.set_default_device(mx.cpu)
    mx.random.seed(0)
    teacher = mx.random.normal((32, CLASSES))
    model = nn.Sequential(nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, CLASSES))
    optimizer = optim.Adam(learning_rate=3e-3)
    gradients = nn.value_and_grad(model, loss_and_metrics)
    totals = {"accuracy": 0, "margin": 0}
    for _ in range(STEPS):
        inputs = mx.random.normal((BATCH, 32))
        (loss, metrics), grads = gradients(model, inputs, (inputs @ teacher).argmax(axis=1))
        optimizer.update(model, grads)
        for name, value in metrics.items():
            totals[name] += value
        mx.eval(model.parameters(), optimizer.state, loss)
    print({name: round(total.item() / STEPS, 3) for name, total in totals.items()})


if __name__ == "__main__":
    main()
