"""What would lower the peak, and by how much."""

import importlib.metadata

import pytest
from gpu import MIB, ON_GPU
from peaks import MODEL, PARAMETERS, TRAIN, TRAIN_ON_GPU, remedies


def test_an_evaluation_with_gradients_on_is_told_from_the_training_before_it(project):
    evaluation = """
        model.eval()
        for step in range(4):
            scores = model(torch.randn(2048, 128))
    """
    report = project.run(MODEL, TRAIN, evaluation).report
    remedy = remedies(report)["no-grad"]
    assert "scores = model(" in remedy["location"]["source"]
    after = project.run(MODEL, TRAIN, "torch.set_grad_enabled(False)", evaluation).report
    saved = report["at_peak"]["tensor_bytes"] - after["at_peak"]["tensor_bytes"]
    assert remedy["saves_bytes"] == pytest.approx(saved, rel=0.15)


def test_a_change_to_the_evaluation_saves_no_more_than_the_training_leaves(project):
    evaluation = """
        import sys
        model.eval()
        for step in range(4):
            with torch.set_grad_enabled(not sys.argv[1:]):
                model(torch.randn(4096, 128)).sum().item()
    """
    before, after = project.run(MODEL, TRAIN, evaluation).report, project.leakline("run", "train.py", "off").report
    saved = before["at_peak"]["tensor_bytes"] - after["at_peak"]["tensor_bytes"]
    for name in ("no-grad", "half-batch"):
        assert remedies(before)[name]["saves_bytes"] == pytest.approx(saved, rel=0.15)
    assert "accumulate" not in remedies(before)["half-batch"]["change"]


def test_a_change_to_the_training_saves_no_more_than_a_later_evaluation_leaves(project):
    evaluation = """
        for step in range(4):
            with torch.no_grad():
                model(torch.randn(7000, 128)).sum().item()
    """
    before = project.run(MODEL, TRAIN, evaluation).report
    after = project.run(MODEL, TRAIN.replace("2048", "1024"), evaluation).report
    assert (before["at_peak"]["step"] <= 6, after["at_peak"]["step"] > 6) == (True, True)
    saved = before["at_peak"]["tensor_bytes"] - after["at_peak"]["tensor_bytes"]
    assert remedies(before)["half-batch"]["saves_bytes"] == pytest.approx(saved, rel=0.05)


@pytest.mark.xfail(reason="only a backward pass shows what a graph has saved", strict=True)
def test_mixed_precision_is_offered_for_a_graph_that_no_backward_pass_uses(project):
    report = project.run(MODEL, "for step in range(4): model(torch.randn(2048, 128)).sum().item()").report
    assert "mixed-precision" in remedies(report)


@pytest.mark.parametrize(
    "loss", ["(out @ out.T / 0.07).log_softmax(1).diag().sum()", "(out * out).log_softmax(1).sum()"]
)
def test_only_what_pairs_the_samples_grows_with_the_square_of_the_batch(project, loss):
    program = f"""
        import sys, torch
        model = torch.nn.Linear(64, 1024)
        def train_step():
            out = model(torch.randn(512 if sys.argv[1:] else 1024, 64))
            {loss}.backward()
        for step in range(3):
            train_step()
    """
    before, after = project.run(program).report, project.leakline("run", "train.py", "half").report
    saved = before["at_peak"]["tensor_bytes"] - after["at_peak"]["tensor_bytes"]
    assert remedies(before)["half-batch"]["saves_bytes"] == pytest.approx(saved, rel=0.05)


def test_the_loss_in_an_optimizers_closure_is_no_part_of_the_update(project):
    program = """
        import sys
        def compute():
            rows = 1024 if sys.argv[1:] else 2048
            loss = nn.functional.cross_entropy(model(torch.randn(rows, 128)), torch.randint(2048, (rows,)))
            loss.backward()
        optimizer = torch.optim.AdamW(model.parameters())
        for step in range(4):
            optimizer.zero_grad()
            optimizer.step(compute)
    """
    before, after = project.run(MODEL, program).report, project.leakline("run", "train.py", "half").report
    saved = before["at_peak"]["tensor_bytes"] - after["at_peak"]["tensor_bytes"]
    assert remedies(before)["half-batch"]["saves_bytes"] == pytest.approx(saved, rel=0.05)
    assert remedies(before)["optimizer"]["saves_bytes"] == pytest.approx(2 * PARAMETERS, rel=0.05)
    assert "optimizer.step(" in remedies(before)["optimizer"]["location"]["source"]


def test_after_one_step_a_note_says_what_the_optimizers_state_will_add(project):
    first, second = (project.run(MODEL, TRAIN, options=["--steps", steps]).report for steps in "12")
    added = second["at_peak"]["tensor_bytes"] - first["at_peak"]["tensor_bytes"]
    assert added == pytest.approx(2 * PARAMETERS, rel=0.01)
    assert any(f"will take {added / MIB:.1f} MiB more" in note["text"] for note in first["notes"])
    assert not any("will take" in note["text"] for note in second["notes"])
    assert max(second["timelines"][0]["x"]) == second["steps"] == 2


def test_a_long_sequential_is_checkpointed_in_segments(project):
    program = """
        import sys, torch
        from torch.utils.checkpoint import checkpoint_sequential

        pairs = [(torch.nn.Linear(128, 128), torch.nn.GELU()) for _ in range(8)]
        model = torch.nn.Sequential(*sum(pairs, ()))
        for step in range(2):
            batch = torch.randn(4096, 128)
            run = checkpoint_sequential if sys.argv[1:] else lambda model, segments, batch, **more: model(batch)
            run(model, 4, batch, use_reentrant=False).sum().backward()
    """
    before, after = project.run(program).report, project.leakline("run", "train.py", "checkpointed").report
    remedy = remedies(before)["checkpointing"]
    assert "in 4 segments" in remedy["change"]
    saved = before["at_peak"]["tensor_bytes"] - after["at_peak"]["tensor_bytes"]
    assert remedy["saves_bytes"] == pytest.approx(saved, rel=0.15)


def test_the_largest_batch_fits_and_a_fifth_more_does_not(on_stand_in):
    on_stand_in.environment["STAND_IN_MIB"] = "2048"
    # PyTorch aborts if Python ends while autograd's thread is still letting go of the last pass.
    settle = "time.sleep(0.5)"
    on_stand_in.write(ON_GPU, MODEL, "import sys, time", TRAIN_ON_GPU.replace("2048", "int(sys.argv[1])"), settle)
    largest = remedies(on_stand_in.leakline("run", "train.py", "4096").report)["half-batch"]["largest_batch"]
    assert on_stand_in.bare("train.py", str(largest)).status == 0
    if importlib.metadata.version("torch").startswith("2.4."):
        pytest.xfail("a workspace that stops growing at some size is taken to grow on with the batch")
    assert "OutOfMemoryError" in on_stand_in.bare("train.py", str(largest * 6 // 5)).stderr
