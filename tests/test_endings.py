"""The answer comes however the program ends, and from whatever was written."""

import os
import signal
import struct

import pytest
from harness import OUTPUT_BYTES, PLAIN_LEAK, TRAINING, assert_finding, wait_until

DYING = """
    import ctypes, os, signal
    kept = []
    for step in range(1, 100):
        kept.append(train_step()[0].detach())
        if step == {step}:
            {death}
"""


@pytest.mark.parametrize(
    ("step", "death", "status", "words"),
    [
        (8, "os.kill(os.getpid(), signal.SIGKILL)", -signal.SIGKILL, "killed by SIGKILL at step 8"),
        (30, "ctypes.string_at(0)", -signal.SIGSEGV, "killed by SIGSEGV at step 30"),
        (30, "os._exit(4)", 4, "`os._exit(4)` at step 30"),
    ],
    ids=["SIGKILL", "segfault", "os._exit"],
)
def test_a_sudden_death_still_gets_holder_and_line(project, step, death, status, words):
    result = project.run(TRAINING, DYING.format(step=step, death=death))
    assert result.status == status
    assert words in result.report["ending"]
    assert_finding(result.top, holder="kept", line="kept.append", rate=OUTPUT_BYTES)


def test_a_killed_worker_is_named_with_its_leak(project):
    result = project.run("""
        import os, signal, torch

        class Samples(torch.utils.data.IterableDataset):
            def __iter__(self):
                self.seen = []
                while len(self.seen) < 40:
                    self.seen.append(torch.ones(50_000))
                    yield 1.0
                os.kill(os.getpid(), signal.SIGKILL)

        for batch in torch.utils.data.DataLoader(Samples(), num_workers=1, multiprocessing_context="fork"):
            pass
    """)
    assert result.status == 1
    assert "DataLoader worker" in result.report["ending"]
    assert "SIGKILL" in result.report["ending"]
    assert_finding(result.top, holder="seen", line="self.seen.append", rate=200_000)


def test_report_reads_what_was_written_when_leakline_was_killed_too(project):
    project.write(PLAIN_LEAK, "open('ready', 'w'); input()")
    process = project.start_leakline("run", "train.py")
    wait_until((project.folder / "ready").exists)
    os.killpg(process.pid, signal.SIGKILL)
    assert project.finish(process).report is None
    result = project.leakline("report")
    assert "killed along with leakline" in result.report["ending"]
    assert_finding(result.top, holder="kept", line="kept.append", rate=200_000)


def test_one_allocation_that_does_not_fit_is_no_leak(project):
    result = project.run(TRAINING, "for step in range(10):\n    train_step()\ntorch.empty(1 << 50)")
    assert (result.status, result.report["verdict"], result.top["kind"]) == (1, "out-of-memory", "peak")


def test_the_forecast_is_against_the_limit_that_will_hit(project):
    result = project.run("""
        import resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (200, 200))
        logs = []
        for step in range(1000):
            if step == 100:
                break
            logs.append(open(__file__))
    """)
    assert_finding(result.top, holder="logs", line="logs.append")
    assert (result.top["kind"], result.top["forecast"]["limit"]) == ("resource", "the open-file limit")
    assert 80 < result.top["forecast"]["steps_left"] < 120


@pytest.fixture
def stream(project):
    project.run(PLAIN_LEAK)
    return max(project.folder.rglob("*.lkl"), key=lambda path: path.stat().st_size)


def test_a_damaged_recording_gives_what_is_readable_with_a_warning(project, stream):
    data = stream.read_bytes()
    middle = len(data) // 2
    stream.write_bytes(data[:middle] + bytes(20) + data[middle + 20 : -10])
    result = project.leakline("report")
    assert (result.status, result.top["holder"]) == (0, "kept")
    assert "cut off or damaged" in result.stdout


def test_a_recording_from_a_newer_format_is_refused(project, stream):
    stream.write_bytes(b"LEAKLINE" + struct.pack("<I", 999) + stream.read_bytes()[12:])
    result = project.leakline("report")
    assert result.status == 2
    assert "format 999" in result.stderr
    assert "upgrade" in result.stderr
