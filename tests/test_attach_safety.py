"""A job is the same after `leakline attach` as before, however that ends, and is left alone where it is refused."""

import glob
import os
import platform
import select
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from attaching import PLAIN_JOB, assert_ends_well, attach_until, await_words, start_job
from harness import (
    LEAKLINE,
    PAGE_BYTES,
    PATIENCE,
    ROOT,
    SYSTEM_CALLS,
    assert_finding,
    build_library,
    read_soon,
    wait_until,
)

# Each thread trains a model of its own from the same start, again and again.
BUSY = """
import hashlib, queue, threading
import torch
from torch import nn

torch.set_num_threads(2)

def train():
    random = torch.Generator().manual_seed(0)
    weights = [torch.randn(96, 96, generator=random).mul_(0.1).requires_grad_() for _ in range(3)]
    optimizer = torch.optim.Adam(weights)
    for step in range(20):
        hidden = batch = torch.randn(128, 96, generator=random)
        for weight in weights:
            hidden = (hidden @ weight).tanh()
        optimizer.zero_grad()
        (hidden - batch).square().mean().backward()
        optimizer.step()
    return hashlib.sha256(b"".join(weight.detach().numpy().tobytes() for weight in weights)).hexdigest()

def train_until_the_end():
    while not ends.is_set():
        results.add(train())

def churn():
    while not ends.wait(0.001):
        thread = threading.Thread(target=lambda: [bytearray(size) for size in range(0, 100_000, 1000)])
        thread.start()
        thread.join()

ends, results = threading.Event(), {train()}
threads = [threading.Thread(target=work) for work in [train_until_the_end] * 3 + [churn] * 5]
for thread in threads:
    thread.start()
for step in steps(pause=0):
    results.add(train())
ends.set()
for thread in threads:
    thread.join()
print(*results)
"""


def test_two_hundred_attachments_leave_a_busy_jobs_weights_identical(project):
    weights = project.finish(start_job(project, BUSY)).stdout
    assert len(weights.split()) == 1
    job = start_job(project, BUSY)
    for attachment in range(200):
        result = project.leakline("attach", "--seconds", "1" if attachment % 25 == 0 else "0.01", str(job.pid))
        assert (result.status, "torch" in result.report["versions"]) == (0, True), result.stderr
    assert_ends_well(project, job, weights)


# Prints where the interpreter's calls for memory lead, whenever it is asked.
SHOWS_HOOKS = """
import ctypes, threading

def is_hooked():
    allocator = (ctypes.c_size_t * 5)()
    ctypes.pythonapi.PyMem_GetAllocator(2, allocator)
    with open("/proc/self/maps") as file:
        mappings = [(*(int(end, 16) for end in line.split()[0].split("-")), line) for line in file]
    probe = [range(start, end) for start, end, line in mappings if "_probe" in line and " r-xp " in line]
    data = [(start, end, line) for start, end, line in mappings if line.split()[1] in ("r--p", "rw-p")]
    tables = [(start, end) for start, end, line in data if "/_ctypes." in line]
    words = [word for start, end in tables for word in memoryview(ctypes.string_at(start, end - start)).cast("N")]
    return [any(word in code for code in probe for word in some) for some in ([allocator[1]], words)]

def answer():
    while sys.stdin.readline():
        print(*is_hooked(), flush=True)

answering = threading.Thread(target=answer)
answering.start()
print("under way", flush=True)
kept = []
while answering.is_alive():
    kept.append(bytearray(100_000))
    answering.join(0.01)
"""


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_the_hooks_are_taken_out_even_if_leakline_is_killed(project, ending):
    def hooks():
        print(file=job.stdin, flush=True)
        return job.stdout.readline().split()

    job = start_job(project, SHOWS_HOOKS)
    for _ in range(2):
        assert hooks() == ["False", "False"]
        attaching = project.start_leakline("attach", "--seconds", "200", str(job.pid))
        await_words(attaching, "see train.py")
        assert hooks() == ["True", "True"]
        attaching.send_signal(ending)
        project.finish(attaching)
        wait_until(lambda: hooks() == ["False", "False"])
        wait_until(lambda: len(os.listdir(f"/proc/{job.pid}/task")) == 2)
        assert [Path(file).read_text() for file in glob.glob(f"/proc/{job.pid}/task/*/children")] == ["", ""]
    assert_ends_well(project, job)


@pytest.fixture(scope="module")
def killer(tmp_path_factory):
    library = tmp_path_factory.mktemp("killer") / "die_in_ptrace.so"
    build_library(ROOT / "tests/native/die_in_ptrace.c", library)
    return str(library)


REQUESTS = {"seize": 0x4206, "interrupt": 0x4207, "read": 12, "write": 5, "set registers": 13, "detach": 17}
if platform.machine() == "aarch64":
    REQUESTS |= {"read": 0x4204, "set registers": 0x4205, "read mask": 0x420A, "set mask": 0x420B}
COMPUTES = """
results = set()
for step in steps(pause=0):
    results.add(sum(number**0.5 for number in range(50_000)))
print(len(results))
"""
SLEEPS = """
print("under way", flush=True)
print(len(sys.stdin.read()) + 1)
"""


@pytest.mark.parametrize("program", [COMPUTES, SLEEPS], ids=["computing", "asleep"])
def test_leakline_may_be_killed_after_each_request_to_the_kernel(project, killer, program):
    job = start_job(project, program)
    for request in REQUESTS.values():
        result = project.leakline("attach", str(job.pid), env={"LD_PRELOAD": killer, "DIE_AFTER": str(request)})
        assert result.status == -signal.SIGKILL
    assert project.leakline("attach", "--seconds", "0.1", str(job.pid)).status == 0
    assert_ends_well(project, job, "1\n")


WAITS = {
    # libc's own calls, which unlike Python's are not made again after an interruption.
    "nanosleep": "assert libc.usleep(4_000_000) == 0",
    "poll": "assert libc.poll(None, 0, 4000) == 0",
    "read": "assert libc.read(0, ctypes.create_string_buffer(1), 1) == 0",
    "epoll": "import selectors; waiting = selectors.EpollSelector(); waiting.register(0, 1); assert waiting.select()",
    "lock": "lock = threading.Lock(); lock.acquire(); assert not lock.acquire(timeout=4)",
    # It could be one of the allocator's, so another thread has to serve.
    "native lock": """
        mutex, never = ctypes.create_string_buffer(64), threading.Event()
        libc.pthread_mutex_lock(mutex)
        threading.Thread(target=never.wait, daemon=True).start()
        threading.Thread(target=lambda: (sys.stdin.read(), libc.pthread_mutex_unlock(mutex))).start()
        assert libc.pthread_mutex_lock(mutex) == 0
    """,
}


@pytest.mark.parametrize("wait", WAITS)
def test_a_system_call_goes_on_as_if_nothing_had_happened(project, wait):
    start = """
        import ctypes, signal, threading
        libc = ctypes.CDLL(None)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])
        print("under way", flush=True)
    """
    end = "\nsys.stdin.read(); print(*map(int, signal.pthread_sigmask(signal.SIG_BLOCK, [])))"
    job = start_job(project, start, WAITS[wait], end)
    result = project.leakline("attach", "--seconds", "0.1", str(job.pid))
    assert (result.status, result.report["steps"]) == (0, 0), result.stderr
    assert_ends_well(project, job, f"{signal.SIGUSR2:d}\n")


def test_a_signal_that_comes_meanwhile_wakes_the_job(project, killer):
    sleeper = """
        import os, signal, time
        signal.signal(signal.SIGUSR1, lambda *_: os.write(1, b"woken\\n"))
        print("under way", flush=True)
        time.sleep(3600)
    """
    job = start_job(project, sleeper)
    wait_until(lambda: "(sleeping)" in Path(f"/proc/{job.pid}/status").read_text())
    for request in ("write", "set registers"):
        meddling = {"LD_PRELOAD": killer, "SIGNAL_AFTER": str(REQUESTS[request]), "DIE_AFTER": "-1"}
        assert project.leakline("attach", "--seconds", "0.1", str(job.pid), env=meddling).status == 0
        assert read_soon(job.stdout) == "woken\n"


@pytest.mark.parametrize("has_other_thread", [False, True])
def test_a_write_that_has_to_wait_is_not_cut_short(project, has_other_thread):
    # A pipe holds 16 pages.
    size = 256 * PAGE_BYTES
    writer = f"""
        import os, threading
        if {has_other_thread}:
            threading.Thread(target=threading.Event().wait, daemon=True).start()
        print("under way", flush=True)
        sys.stdin.readline()
        assert os.write(1, b"x" * {size}) == {size}
    """
    job = start_job(project, writer)
    print(file=job.stdin, flush=True)
    assert select.select([job.stdout], [], [], PATIENCE)[0]
    result = project.leakline("attach", "--seconds", "0.1", str(job.pid))
    assert (result.status, "middle of a write" in result.stderr) == ((0, False) if has_other_thread else (2, True))
    assert_ends_well(project, job, "x" * size)


def test_no_finalizer_of_the_jobs_runs_in_leaklines_thread(project):
    # The next object that is made sets the collector off.
    waiting = """
        import gc, threading

        class Connection:
            def __del__(self):
                print(threading.get_ident() == main)

        main = threading.get_ident()
        print("under way", flush=True)
        read, collect, is_enabled = sys.stdin.read, gc.collect, gc.isenabled
        collect()
        garbage = Connection()
        garbage.itself = garbage
        del garbage
        gc.set_threshold(gc.get_count()[0] + 20)
        read()
        collect()
        print(is_enabled())
    """
    job = start_job(project, waiting)
    assert project.leakline("attach", "--seconds", "0.1", str(job.pid)).status == 0
    assert_ends_well(project, job, "True\nTrue\n")


def test_a_collector_that_was_off_stays_off(project):
    job = start_job(project, "import gc; gc.disable()", PLAIN_JOB, "print(gc.isenabled())")
    assert project.leakline("attach", "--seconds", "0.1", str(job.pid)).status == 0
    assert_ends_well(project, job, "False\n")


def test_a_job_that_exits_while_leakline_is_at_work_in_it_keeps_its_status(project):
    program = """
        import os, time
        objects = [[number] for number in range(1_000_000)]

        class Slow:
            def __del__(self, sleep=time.sleep):
                sleep(0.5)

        slow = Slow()
        print("under way", flush=True)
        while not any(open(f"/proc/self/task/{task}/children").read() for task in os.listdir("/proc/self/task")):
            time.sleep(0.001)
        sys.exit(7)
    """
    job = start_job(project, program)
    result = project.leakline("attach", str(job.pid))
    assert (result.status, result.report["ending"][:17]) == (0, "the program ended"), result.stderr
    assert (job.wait(), job.stderr.read()) == (7, "")


def test_a_job_that_uses_the_api_meanwhile_gets_its_own_report(project):
    program = """
        import leakline
        print("under way", flush=True)
        sys.stdin.read()
        kept = []
        with leakline.watch() as watching:
            for step in range(40):
                kept.append(bytearray(200_000))
        print(watching.report.verdict)
    """
    job = start_job(project, program)
    await_words(project.start_leakline("attach", str(job.pid)), "attached to")
    assert_ends_well(project, job, "leak\n")


def assert_refused(project, result, pid, *words):
    assert (result.status, result.stdout, result.report) == (2, "", None)
    assert all(word in result.stderr for word in words), result.stderr
    assert not list(project.folder.glob(".leakline/*/"))
    assert "_probe" not in Path(f"/proc/{pid}/maps").read_text()


NOBODY = 65534


@pytest.fixture
def nobodys_job(project):
    """It becomes another user, who can read nothing of leakline's."""
    if os.geteuid() != 0:
        pytest.skip("only root can start another user's job")
    change = f"""
        import atexit, ctypes, gc, opcode, os
        os.setgid({NOBODY})
        os.setuid({NOBODY})
        ctypes.CDLL(None).prctl(4, 1)
    """
    return start_job(project, change, PLAIN_JOB)


def test_root_attaches_to_another_users_job_and_leaves_no_file_behind(project, nobodys_job):
    for _ in range(2):
        result = attach_until(project, nobodys_job.pid, "see ")
        assert (result.top["holder"], result.top["proven_bytes"] > 0) == ("kept", True)
    maps = Path(f"/proc/{nobodys_job.pid}/maps").read_text().splitlines(keepends=True)
    (probe,) = {line.split(None, 5)[5] for line in maps if "_probe" in line}
    assert probe.endswith(" (deleted)\n") and not os.path.exists(os.path.dirname(probe))
    assert project.leakline("report").top["holder"] == "kept"
    assert_ends_well(project, nobodys_job)


def test_without_the_capability_another_users_job_is_refused(project, nobodys_job):
    command = ["setpriv", "--bounding-set=-sys_ptrace", *LEAKLINE, "attach", str(nobodys_job.pid)]
    result = project.finish(project.start(command))
    assert_refused(project, result, nobodys_job.pid, f"user {NOBODY}", "--cap-add SYS_PTRACE", "leakline watch")
    assert_ends_well(project, nobodys_job)


def test_a_job_in_a_container_is_reached_from_the_host(project):
    unshare = ["unshare", "--mount", "--pid", "--fork", "--mount-proc"]
    if not shutil.which("unshare") or subprocess.run([*unshare, "true"], capture_output=True).returncode != 0:
        pytest.skip("namespaces cannot be made here")
    # It has a /tmp of its own, and leakline's package is hidden from it.
    hide = 'mount -t tmpfs none "$1" && mount -t tmpfs none /tmp && cp train.py /tmp && exec "$2" -S /tmp/train.py'
    package = subprocess.check_output([sys.executable, "-c", "import leakline; print(*leakline.__path__, end='')"])
    python = os.path.realpath(sys.executable)
    job = start_job(project, PLAIN_JOB, command=[*unshare, "sh", "-c", hide, "sh", package, python])
    result = attach_until(project, job.pid, "see ")
    assert_finding(result.top, holder="kept", line="kept.append", rate=200_000)
    assert [note["text"] for note in result.report["notes"]] == ["Steps are counted from when leakline attached."]
    assert_ends_well(project, job)


def test_a_seccomp_filter_is_named(project):
    # The filter answers ptrace with EPERM.
    confine = f"""
        import ctypes, os, struct, sys
        rules = [(0x20, 0, 0, 0), (0x15, 0, 1, {SYSTEM_CALLS["ptrace"]}), (6, 0, 0, 0x50001), (6, 0, 0, 0x7FFF0000)]
        code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
        libc = ctypes.CDLL(None)
        assert libc.prctl(38, 1, 0, 0, 0) == libc.prctl(22, 2, struct.pack("HP", 4, ctypes.addressof(code))) == 0
        os.execv(sys.argv[1], sys.argv[1:])
    """
    job = start_job(project, PLAIN_JOB)
    command = [sys.executable, project.write(confine, name="confine.py"), *LEAKLINE, "attach", str(job.pid)]
    assert_refused(project, project.finish(project.start(command)), job.pid, "seccomp", "--cap-add SYS_PTRACE")
    assert_ends_well(project, job)


def test_a_job_under_a_debugger_or_one_that_is_stopped_is_left_as_it_is(project):
    job = start_job(project, PLAIN_JOB)
    trace = f"import ctypes; print(ctypes.CDLL(None).ptrace(0x4206, {job.pid}, None, None), flush=True); input()"
    debugger = project.start([sys.executable, "-c", trace])
    assert debugger.stdout.readline() == "0\n"
    assert_refused(project, project.leakline("attach", str(job.pid)), job.pid, f"process {debugger.pid}", "tracing it")
    project.finish(debugger, "\n")
    job.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, job.pid, os.WSTOPPED)
    assert_refused(project, project.leakline("attach", str(job.pid)), job.pid, f"kill -CONT {job.pid}")
    assert "(stopped)" in Path(f"/proc/{job.pid}/status").read_text()
    job.send_signal(signal.SIGCONT)
    assert_ends_well(project, job)


def test_a_process_that_is_not_python_or_not_there_is_refused(project):
    other = project.start(["cat"])
    assert_refused(project, project.leakline("attach", str(other.pid)), other.pid, "is not Python")
    assert_refused(project, project.leakline("attach", "4194305"), other.pid, "no running process 4194305")
    assert_ends_well(project, other)


def test_a_job_that_is_being_recorded_is_pointed_to(project):
    job = start_job(project, PLAIN_JOB)
    await_words(project.start_leakline("attach", "--seconds", "200", str(job.pid)), "attached to")
    second = project.leakline("attach", "-o", "second", str(job.pid))
    (first,) = project.folder.glob(".leakline/*/")
    assert (second.status, f"leakline live {first}" in second.stderr) == (2, True), second.stderr
    assert_ends_well(project, job)
