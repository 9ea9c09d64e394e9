import torch
from tensordict import TensorDict, tensorclass
from torch import nn

STEPS, BATCH = 200, 64


@tensorclass(frozen=True)
class Batch:
    observation: TensorDict
    action: torch.Tensor


def demonstrations():
    for _ in range(STEPS):
        camera, speed = torch.rand(BATCH, 3, 48, 48), torch.rand(BATCH, 1)
        observation = TensorDict({"camera": camera, "speed": speed}, batch_size=[BATCH])
        yield Batch(observation=observation, action=speed * 2 - 1, batch_size=[BATCH])


def main():
    torch.manual_seed(0)
    policy = nn.Linear(3 * 48 * 48 + 1, 1)
    optimizer = torch.optim.SGD(policy.parameters(), lr=1e-4)
    for batch in demonstrations():
        inputs = torch.cat([batch.observation["camera"].flatten(1), batch.observation["speed"]], dim=1)
        loss = nn.functional.mse_loss(policy(inputs), batch.action)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(f"final loss {loss.item():.3f}")


if __name__ == "__main__":
    main()
