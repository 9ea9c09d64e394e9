import torch
from spikingjelly.activation_based import functional, layer, monitor, neuron
from torch import nn

STEPS, TICKS, BATCH, INPUTS = 200, 6, 32, 100


def main():
    torch.manual_seed(0)
    net = nn.Sequential(layer.Linear(INPUTS, 400), neuron.IFNode(), layer.Linear(400, 10))
    functional.set_step_mode(net, "m")
    activity = monitor.OutputMonitor(net, neuron.IFNode, function_on_output=torch.detach)
    optimizer = torch.optim.Adam(net.parameters(), lr=1e-3)
    for step in range(STEPS):
        intensity = torch.rand(BATCH, INPUTS)
        spikes = (torch.rand(TICKS, BATCH, INPUTS) < intensity).float()
        loss = nn.functional.cross_entropy(net(spikes).mean(dim=0), intensity[:, :10].argmax(dim=1))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 100 == 0:
            print(f"step {step} loss {loss.item():.3f} firing rate {activity.records[-1].mean():.3f}")
        functional.reset_net(net)


if __name__ == "__main__":
    main()
