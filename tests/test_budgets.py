"""`--max-peak` and `--max-growth`: as options, in pyproject.toml and in the pytest fixture."""

import sys

import pytest
from gpu import ON_GPU
from harness import PLAIN_LEAK, TRAINING


def test_a_budget_that_is_exceeded_fails_and_says_by_how_much(project):
    result = project.run(PLAIN_LEAK, options=["--max-growth", "100kB"])
    assert (result.status, "over the budget of 98 KiB" in result.stderr) == (1, True)
    peak = result.report["peak_bytes"]
    for options, status in [
        (["--max-growth", "1 MiB"], 0),
        (["--max-peak", str(peak)], 0),
        (["--max-peak", str(peak - 1)], 1),
        (["--max-peak", "1.5GiB", "--max-growth", "0"], 1),
    ]:
        assert project.leakline("report", *options).status == status, options


def test_the_programs_own_failure_comes_first(project):
    assert project.run("raise SystemExit(7)", options=["--max-peak", "1"]).status == 7


def test_a_budget_with_no_figure_to_check_says_so(project):
    result = project.run("pass", options=["--max-growth", "1MB"])
    assert (result.status, "its budget was not checked" in result.stderr) == (0, True)


def test_pyproject_has_the_same_budgets_and_an_option_goes_before_it(project):
    project.write('[tool.leakline]\nmax-growth = "100kB"\nmax-peak = 2_000_000_000\n', name="pyproject.toml")
    assert project.run(PLAIN_LEAK).status == 1
    assert project.leakline("report", "--max-growth", "1MB").status == 0
    assert project.leakline("check", "train.py").status != 2


@pytest.mark.parametrize(("options", "table"), [(["--max-peak", "lots"], ""), ([], "max-peak = '-3 GB'")])
def test_a_bad_size_is_refused_before_the_program_runs(project, options, table):
    project.write(f"[tool.leakline]\n{table}\n", name="pyproject.toml")
    result = project.run("print('ran')", options=options)
    assert (result.status, result.stdout, "is not a size" in result.stderr) == (2, "", True)


def test_a_broken_pyproject_does_not_keep_the_program_from_running(project):
    project.write("[tool.leakline", name="pyproject.toml")
    result = project.run("print('ran')")
    assert (result.status, result.stdout, "no budget is taken" in result.stderr) == (0, "ran\n", True)


def test_on_a_device_the_budget_is_for_the_device(on_gpu):
    result = on_gpu.run(ON_GPU, TRAINING, "for step in range(6): train_step()")
    peak = result.report["at_peak"]
    assert (peak["memory"], peak["bytes"] < result.report["peak_bytes"]) == ("cuda:0", True)
    statuses = [on_gpu.leakline("report", "--max-peak", str(peak["bytes"] - less)).status for less in (0, 1)]
    assert statuses == [0, 1]


def test_the_fixture_has_both_and_an_earlier_tests_peak_does_not_count(project):
    tests = """
        history = []

        def keep():
            history.append(train_step()[0].detach())

        def test_earlier():
            torch.ones(1 << 29)

        def test_within(assert_no_leak):
            assert_no_leak(keep, max_growth="1MiB", max_peak="2GiB")

        def test_growth(assert_no_leak):
            assert_no_leak(keep, max_growth=1000)

        def test_peak(assert_no_leak):
            assert_no_leak(train_step, steps=5, max_peak="10MB")
    """
    project.write(TRAINING, tests, name="test_model.py")
    output = project.finish(project.start([sys.executable, "-m", "pytest", "-q", "-rf", "test_model.py"])).stdout
    assert "2 failed, 2 passed" in output, output
    for words in ("::test_growth", "::test_peak", "The growth at each step is 6", "over the budget of 9.5 MiB"):
        assert words in output
