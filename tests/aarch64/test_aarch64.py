"""What is done in another way on AArch64. `run.sh` runs these under emulation."""

import platform
import signal
from pathlib import Path

import pytest
from attaching import assert_ends_well, start_job
from harness import ROOT, TRAINING, assert_finding, build_library, wait_until

pytestmark = pytest.mark.skipif(platform.machine() != "aarch64", reason="this is another processor")
MIB = 1 << 20


def test_the_demo_names_its_leak_and_proves_it(project):
    result = project.leakline("run", "--steps", "12", str(ROOT / "examples/skip_connections.py"))
    assert_finding(result.top, holder="model.encoder.skips", line="self.skips.append(x)", rate=2 * MIB)
    assert result.top["proven_bytes"] >= 4 * MIB


def test_tensors_count_once_whichever_allocator_they_come_from(project):
    result = project.run("""
        import torch
        kept = []
        for step in range(60):
            kept.append(torch.ones(1 << 18))
    """)
    assert [finding["holder"] for finding in result.report["findings"]] == ["kept"]
    books = result.report["ledger"]
    assert books["tensors"] >= 50 * MIB
    assert abs(books["other_heap"]) + abs(books["unexplained"]) <= books["tensors"] / 10, books


@pytest.mark.parametrize("with_sve", [False, True])
def test_a_thread_comes_back_from_the_detour_with_every_register(project, with_sve):
    build_library(Path(__file__).with_name("registers.c"), project.folder / "registers.so")
    job = start_job(project, f"import ctypes; print(ctypes.CDLL('./registers.so').changed_bytes({with_sve}))")
    for _ in range(2):
        result = project.leakline("attach", "--seconds", "0.1", str(job.pid))
        assert result.status == 0, result.stderr
    job.send_signal(signal.SIGUSR1)
    assert_ends_well(project, job, "0\n")


def test_a_wait_that_was_stopped_before_goes_on(project):
    # `sem_clockwait` is not called again after an interruption, as it would be by Python's own locks.
    waiting = """
        import ctypes, time
        libc, semaphore = ctypes.CDLL(None, use_errno=True), ctypes.create_string_buffer(32)
        libc.sem_init(semaphore, 0, 0)
        end = (ctypes.c_long * 2)(int(time.monotonic()) + 3600, 0)
        print("under way", flush=True)
        libc.sem_clockwait(semaphore, time.CLOCK_MONOTONIC, end)
    """
    job = start_job(project, waiting)

    def is_in(state, call):
        status = Path(f"/proc/{job.pid}/status").read_text()
        return state in status and Path(f"/proc/{job.pid}/syscall").read_text().startswith(call)

    futex, restart_syscall = "98 ", "128 "
    wait_until(lambda: is_in("(sleeping)", futex))
    job.send_signal(signal.SIGSTOP)
    wait_until(lambda: is_in("(stopped)", ""))
    job.send_signal(signal.SIGCONT)
    wait_until(lambda: is_in("(sleeping)", restart_syscall))
    result = project.leakline("attach", "--seconds", "0.1", str(job.pid))
    assert result.status == 0, result.stderr
    assert job.poll() is None and is_in("(sleeping)", futex)


def test_a_sound_loop_is_healthy_and_its_operators_are_seen(project):
    result = project.run(TRAINING, "for step in range(40): train_step()")
    result.assert_healthy()
    hidden = next(it for it in result.report["at_peak"]["tensors"] if it["operator"] == "relu")
    assert (hidden["shape"], hidden["dtype"]) == ([256, 256], "float32")
