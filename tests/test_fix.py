"""`leakline fix`: a patch is verified only if the growth is gone and the results are the same."""

import pytest
from harness import TRAINING

KEPT_LOSSES = """
    losses = []
    for step in range(60):
        batch = torch.randn(256, 64)
        loss = (model(batch) - batch).square().mean()
        loss.backward(retain_graph=True)
        losses.append(loss)
    open("checkpoint", "a").write("saved")
    print(float(sum(losses)))
"""


def verify(project, *parts, options=()):
    source = project.write(TRAINING, *parts).read_bytes()
    assert project.leakline("run", "train.py").report["verdict"] == "leak"
    result = project.leakline("fix", "--verify", "--yes", *options)
    assert result.status == 0, result.stderr
    assert (project.folder / "train.py").read_bytes() == source
    return result.report


def test_a_patch_is_verified_without_touching_sources_or_checkpoints(project):
    report = verify(project, KEPT_LOSSES)
    assert report["verified"] is True
    assert "-> 0; losses identical over 40 steps" in report["verification"]
    assert "-    losses.append(loss)\n+    losses.append(loss." in report["patch"]
    assert (project.folder / "checkpoint").read_text() == "saved"


def test_a_patch_that_changes_the_losses_is_rejected_and_not_written(project):
    program = """
        state = torch.zeros(256, 64)
        for step in range(12):
            state = torch.tanh(model(state + 1))
            loss = state.square().mean()
            model.zero_grad()
            loss.backward(retain_graph=True)
            for parameter in model.parameters():
                parameter.data -= parameter.grad
    """
    report = verify(project, program, options=["--write"])
    assert (report["verified"], report["written"]) == (False, False)
    assert "the losses differ" in report["verification"]


def test_a_patch_that_leaves_the_leak_is_rejected(project):
    program = """
        outputs = []
        for step in range(20):
            output = model(torch.randn(256, 64))
            outputs.append(output)
        print(torch.cat(outputs).shape)
    """
    report = verify(project, program)
    assert report["verified"] is False
    assert "the leak remains" in report["verification"]


def test_generators_that_the_program_leaves_unseeded_are_seeded(project):
    unseeded = (
        "import numpy, random\ntorch.manual_seed(random.getrandbits(9) + int(numpy.random.default_rng().integers(999)))"
    )
    report = verify(project, unseeded, KEPT_LOSSES)
    assert report["verified"] is True
    assert "losses identical" in report["verification"]


def test_a_program_that_cannot_be_seeded_is_compared_with_its_own_spread(project):
    report = verify(project, "torch.seed()", KEPT_LOSSES)
    assert report["verified"] is True
    assert "within the spread of two unpatched runs" in report["verification"]


def test_nothing_is_rerun_unasked_and_a_changed_file_is_refused(project):
    project.run(TRAINING, KEPT_LOSSES)
    unasked = project.leakline("fix", "--verify")
    assert unasked.status == 2
    assert "--yes" in unasked.stderr
    edited = project.write("# a new first line", TRAINING.replace("\n", "\n\n", 1), KEPT_LOSSES).read_bytes()
    refused = project.leakline("fix", "--write")
    assert refused.status == 2
    assert "train.py has changed" in refused.stderr
    assert (project.folder / "train.py").read_bytes() == edited


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
def test_checks_findings_are_patched_in_place(project, line_end):
    path = project.write(TRAINING, KEPT_LOSSES)
    path.write_bytes(before := path.read_bytes().replace(b"\n", line_end))
    assert project.leakline("check", "train.py").status == 1
    assert project.leakline("fix", "train.py").stdout.startswith("--- ")
    assert path.read_bytes() == before
    assert project.leakline("fix", "--write", "train.py").report["written"]
    changed = [
        new for old, new in zip(before.split(line_end), path.read_bytes().split(line_end), strict=True) if old != new
    ]
    assert len(changed) == 1
    assert project.leakline("check", "train.py").status == 0
