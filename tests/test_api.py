"""The Python API and the pytest plugin."""

import json
import sys

import pytest
from harness import OUTPUT_BYTES, TRAINING

WATCHES = """
    import json, leakline
    kept, reports = [], []
    for leaks in [True, False, True, False]:
        with leakline.watch() as w:
            for step in range(20):
                output, _ = train_step()
                if leaks:
                    kept.append(output.detach())
        reports.append([w.report.verdict, w.report.steps, [vars(it) for it in w.report.findings]])
    assert "healthy" in str(w.report) + w.report.to_markdown() and w.report.to_html().startswith("<!")
    print(json.dumps(reports, default=vars))
"""


@pytest.mark.parametrize("under_run", [False, True], ids=["alone", "under leakline run"])
def test_watch_starts_and_stops_many_times(project, under_run):
    source = project.write(TRAINING, WATCHES).read_text().splitlines()
    result = project.leakline("run", "train.py") if under_run else project.bare(env={"TMPDIR": str(project.folder)})
    assert result.status == 0, result.stderr
    reports = json.loads(result.stdout)
    assert [report[:2] for report in reports] == [["leak", 20], ["healthy", 20]] * 2
    for _, _, (finding,) in reports[::2]:
        assert finding["holder"] == "kept"
        assert "kept.append" in source[finding["location"]["line"] - 1]
        assert 0.9 < finding["bytes_per_step"] / OUTPUT_BYTES < 1.1
        assert finding["proven_bytes"] > OUTPUT_BYTES
    assert not list(project.folder.glob("leakline-*"))


def test_holders_and_why(project):
    project.write("""
        import leakline, torch

        class Trainer:
            def __init__(self):
                self.history = {"images": [torch.ones(1000, 1000) for _ in range(3)]}

        trainer = Trainer()
        corner = trainer.history["images"][1][:2, :2]
        loss = (trainer.history["images"][1] * torch.ones(1, requires_grad=True)).sum()
        largest = leakline.holders(1)[0]
        print(largest.path, largest.bytes // 10**6, largest.release)
        print(*(holder.path for holder in leakline.why(trainer.history["images"][1])))
    """)
    assert project.bare().stdout.splitlines() == [
        "trainer.history 12 del trainer",
        "trainer.history['images'][1] corner loss",
    ]


def test_an_error_in_the_block_is_the_blocks_own(project):
    project.write("""
        import leakline
        leakline.step()
        try:
            with leakline.watch() as w:
                w.report
        except RuntimeError as error:
            print(error, w.report.verdict)
    """)
    assert project.bare().stdout == "the report is ready when the `with` block has ended inconclusive\n"


def test_the_fixture_fails_a_leak_with_the_report_and_costs_other_tests_nothing(project):
    tests = """
        import sys

        def test_other():
            assert not {"leakline._native", "leakline._probe"} & set(sys.modules)

        def test_leaks(assert_no_leak):
            history = []
            assert_no_leak(lambda: history.append(train_step()[0].detach()))

        def test_sound(assert_no_leak):
            assert assert_no_leak(train_step, steps=10).steps == 10
    """
    project.write(TRAINING, tests, name="test_model.py")
    output = project.finish(project.start([sys.executable, "-m", "pytest", "-q", "-rf", "test_model.py"])).stdout
    assert "1 failed, 2 passed" in output, output
    assert "FAILED test_model.py::test_leaks" in output
    assert "test_leaks() -> history" in output


def test_a_buffer_that_was_full_before_the_block_is_no_leak(project):
    program = """
        import collections, leakline
        ring = collections.deque((torch.randn(16384) for _ in range(1000)), maxlen=1000)
        with leakline.watch() as watch:
            for step in range(200):
                train_step()
                ring.append(torch.randn(16384))
        print(watch.report.verdict)
    """
    project.write(TRAINING, program)
    assert project.bare().stdout == "healthy\n"
