"""A model whose sizes are known, and readers of a report's peak."""

from gpu import MIB
from harness import BLOCK

MODEL = f"""{BLOCK}
from torch.utils.checkpoint import checkpoint

class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(Block() for _ in range(6))
        self.head = nn.Linear(128, 2048)
        self.register_buffer("table", torch.ones(1024, 256))
        self.run = lambda layer, x: layer(x)

    def forward(self, x):
        for layer in self.layers:
            x = self.run(layer, x)
        return self.head(x)

model = Model()
"""
PARAMETERS = 4 * (6 * (2 * 128 + 2 * 128 * 512 + 512 + 128) + 129 * 2048)
# Of a batch of 2,048 rows.
HIDDEN, OUTPUT = 4 * MIB, 16 * MIB
TRAIN = """
optimizer = torch.optim.AdamW(model.parameters())
for step in range(6):
    model(torch.randn(2048, 128)).mean().backward()
    optimizer.step()
    optimizer.zero_grad()
"""
# Otherwise torch 2.4 divides by a count of steps that it reads from the device, where the stand-in computes nothing.
TRAIN_ON_GPU = TRAIN.replace("model.parameters()", "model.parameters(), fused=True")


def part(report, what, memory="host"):
    return sum(row["bytes"] for row in report["peak"] if (row["what"], row["memory"]) == (what, memory))


def remedies(report):
    return {remedy["name"]: remedy for remedy in report["remedies"]}


def assert_figures_agree(report):
    peak = report["at_peak"]
    rows = [row["bytes"] for row in report["peak"] if row["memory"] == peak["memory"]]
    assert sum(rows) == sum(it["bytes"] for it in peak["parts"]) == peak["bytes"]
    assert sum(it["bytes"] for it in peak["parts"] if it["is_tensors"]) == peak["tensor_bytes"]
    assert peak["by_stack"][0]["bytes"] == peak["tensor_bytes"]
    if course := peak["course"]:
        totals = [sum(point) for point in zip(*(series["bytes"] for series in course["parts"]), strict=True)]
        assert totals[course["x"].index(course["peak_at"])] == peak["tensor_bytes"]
    if on_host := [row["bytes"] for row in report["peak"] if row["memory"] == "host"]:
        assert sum(on_host) == report["peak_bytes"]
    assert all(remedy["saves_bytes"] < peak["tensor_bytes"] for remedy in report["remedies"])
