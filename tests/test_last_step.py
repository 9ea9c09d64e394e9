"""The last census is taken after the loop, so it may have seen one step's growth more than the count of steps says."""

import pytest

STEP_BYTES = 4_000_000

GROWING = """
import torch

log = torch.zeros(0)
for step in range({steps}):
    scratch = torch.ones(100_000).sum()
    log = torch.cat([log, torch.ones(1_000_000)])
"""


@pytest.mark.parametrize(
    "steps", [pytest.param(5, marks=pytest.mark.xfail(reason="two gains of a replaced value are no trend")), 6, 7, 8]
)
def test_a_short_run_gives_the_holder_and_its_rate_wherever_it_ends(project, steps):
    top = project.run(GROWING.format(steps=steps)).top
    assert (top["holder"], top["bytes_per_step"]) == ("log", pytest.approx(STEP_BYTES, rel=0.01))
