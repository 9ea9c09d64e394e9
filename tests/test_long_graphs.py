"""A census walks 150,000 autograd nodes. A leak that has kept more than that is named like a short one."""

import pytest
from attaching import assert_ends_well, start_job
from harness import assert_finding

NODE_BYTES = 600

DEEP = """
import torch

weight = torch.ones(1, requires_grad=True)
total, hidden, logs = torch.zeros(1), torch.zeros(1), {{0: [], 1: [], 2: []}}

def forward(x):
    for _ in range({nodes}):
        x = x + weight
    return x

def train_step():
    loss = forward(weight)
    loss.backward()
    return loss
"""
KEEPERS = {
    "total": "total += train_step()",
    "hidden": "hidden = hidden + train_step(); output = hidden * 2",
    "logs": "logs[step % 3].append(train_step())",
}


def assert_keeper(result, holder, nodes):
    assert_finding(result.top, holder=holder, line=KEEPERS[holder], rate=nodes * NODE_BYTES)
    assert (result.top["kind"], len(result.report["findings"])) == ("graph", 1)
    assert "not a leak" not in result.stdout + result.stderr


@pytest.mark.parametrize(
    ("nodes", "steps"),
    [
        pytest.param(1000, 400, id="later censuses pass the limit"),
        pytest.param(40_000, 20, id="a few steps pass it"),
        pytest.param(40_000, 7, id="the census after the loop passes it"),
        pytest.param(160_000, 8, id="each step passes it", marks=pytest.mark.xfail(reason="no census sees the chain")),
    ],
)
def test_a_chain_that_outgrows_the_census(project, nodes, steps):
    result = project.run(DEEP.format(nodes=nodes), f"for step in range({steps}):\n    {KEEPERS['total']}\n")
    assert_keeper(result, "total", nodes)


@pytest.mark.parametrize("holder", KEEPERS)
def test_attaching_to_a_job_whose_graphs_are_long_already(project, holder):
    job = start_job(project, DEEP.format(nodes=500), f"for step in steps(warm_up=400):\n    {KEEPERS[holder]}\n")
    result = project.leakline("attach", "--seconds", "200", str(job.pid))
    assert_keeper(result, holder, 500)
    # Each item of a list has a short graph of its own.
    assert holder == "logs" or "AddBackward0, at least" in result.stdout
    assert_ends_well(project, job)


def test_a_long_chain_that_each_epoch_cuts_is_no_leak(project):
    loop = """
        for step in range(700):
            total += train_step()
            if step % 170 == 169:
                total = torch.zeros(1)
        """
    project.run(DEEP.format(nodes=1000), loop).assert_healthy()
