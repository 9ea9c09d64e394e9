"""Under `leakline run`, each signal reaches the program once, and the program's end is leakline's."""

import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from harness import LEAKLINE, PLAIN_LEAK, SYSTEM_CALLS, read_soon, wait_until

STOPS = [signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU]
CATCHABLE = sorted(signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP})
# Sent to leakline alone, it is passed on after all that came before it. So once it is through, no double is on its way.
LAST = signal.SIGRTMAX

# Prints the number of each signal that it gets, until its input is closed.
LISTENER = """
    import os, signal, sys, threading
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())

    def listen():
        while True:
            os.write(1, b"%d " % signal.sigwaitinfo(signal.valid_signals()).si_signo)

    threading.Thread(target=listen, daemon=True).start()
    os.write(1, b"ready")
    sys.stdin.read()
"""


def start(project, program, *options):
    project.write(program)
    process = project.start([*LEAKLINE, "run", *options, "train.py"])
    assert read_soon(process.stdout) == "ready"
    return process


def state(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]


def children(pid):
    return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def to_each_process(pid, number):
    """As Slurm and systemd do."""
    for process in [*children(pid), pid]:
        os.kill(process, number)


def heard_until_last(process):
    os.kill(process.pid, LAST)
    heard = []
    while LAST not in heard:
        text = read_soon(process.stdout)
        assert text, "the program has ended"
        heard += map(int, text.split())
    return heard[:-1]


@pytest.mark.parametrize("send", [os.kill, os.killpg, to_each_process], ids=["alone", "group", "one by one"])
def test_every_catchable_signal_arrives_once(project, send):
    process = start(project, LISTENER)
    sent = [number for number in CATCHABLE if number != LAST]
    for number in sent:
        send(process.pid, number)
        assert read_soon(process.stdout) == f"{number:d} "
        # A stop and a SIGCONT cancel each other, which would hide a double.
        if number == signal.SIGCONT:
            assert heard_until_last(process) == []
    assert heard_until_last(process) == []
    assert project.finish(process).status == 0


@pytest.mark.parametrize("send", [os.kill, os.killpg], ids=["alone", "group"])
def test_real_time_signals_are_counted(project, send):
    process = start(project, LISTENER)
    for _ in range(50):
        send(process.pid, signal.SIGRTMIN)
    assert heard_until_last(process) == [signal.SIGRTMIN] * 50


def test_a_program_in_a_group_of_its_own_gets_what_the_job_was_sent(project):
    process = start(project, LISTENER.replace("def listen", "os.setsid()\n    def listen"))
    os.killpg(process.pid, signal.SIGUSR1)
    assert heard_until_last(process) == [signal.SIGUSR1]
    assert project.finish(process).status == 0


def test_a_program_may_signal_its_own_group(project):
    result = project.run("""
        import os, signal
        signal.signal(signal.SIGXCPU, lambda *_: print("checkpoint saved"))
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGRTMAX])
        os.killpg(0, signal.SIGXCPU)
        os.kill(os.getppid(), signal.SIGRTMAX)
        signal.sigwait([signal.SIGRTMAX])
    """)
    assert (result.status, result.stdout) == (0, "checkpoint saved\n")


@pytest.mark.parametrize(
    ("number", "name"),
    [
        *((number, number.name) for number in (signal.SIGABRT, signal.SIGPIPE, signal.SIGXCPU, signal.SIGXFSZ)),
        *((number, number.name) for number in (signal.SIGIO, signal.SIGPWR, signal.SIGPROF, signal.SIGSYS)),
        *((number, f"signal {number:d}") for number in (32, signal.SIGRTMIN, signal.SIGRTMAX)),
    ],
)
def test_death_by_a_signal_comes_back_as_that_signal(project, number, name):
    # By the system call, since glibc refuses to handle signal 32, which a parent may have left ignored.
    result = project.run(f"""
        import ctypes, os, resource
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        ctypes.CDLL(None).syscall({SYSTEM_CALLS["rt_sigaction"]}, {number:d}, bytes(32), None, ctypes.c_long(8))
        os.kill(os.getpid(), {number:d})
    """)
    assert result.status == -number
    assert f"killed by {name}" in result.report["ending"]


@pytest.mark.parametrize("send", [os.kill, os.killpg], ids=["alone", "group"])
@pytest.mark.parametrize("stop", STOPS, ids=lambda number: number.name)
def test_the_job_stops_and_goes_on_as_one(project, send, stop):
    project.write("import os; print(os.getpid(), flush=True); print(input())")
    # The kernel ignores a stop in a group that has no parent in its session, so this one stays in ours.
    process = subprocess.Popen(
        [*LEAKLINE, "run", "train.py"],
        cwd=project.folder,
        text=True,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        preexec_fn=lambda: (os.setpgrp(), signal.signal(stop, signal.SIG_DFL)),
    )
    project.started.append(process)
    program = int(process.stdout.readline())
    for _ in range(2):
        send(process.pid, stop)
        wait_until(lambda: state(process.pid) == "T")
        assert (os.WSTOPSIG(os.waitpid(process.pid, os.WUNTRACED)[1]), state(program)) == (stop, "T")
        send(process.pid, signal.SIGCONT)
        wait_until(lambda: state(program) != "T")
    result = project.finish(process, "went on\n")
    assert (result.status, result.stdout) == (0, "went on\n")


def test_keys_at_a_terminal_arrive_once(project):
    project.write(LISTENER)
    ours, theirs = pty.openpty()
    take_terminal = "import os, sys; os.close(os.open(os.ttyname(0), os.O_RDWR)); os.execv(sys.argv[1], sys.argv[1:])"
    process = project.start([sys.executable, "-c", take_terminal, *LEAKLINE, "run", "train.py"], stdin=theirs)
    assert read_soon(process.stdout) == "ready"
    for key, number in [(b"\x03", signal.SIGINT), (b"\x1c", signal.SIGQUIT), (b"\x1a", signal.SIGTSTP)]:
        os.write(ours, key)
        assert read_soon(process.stdout) == f"{number:d} "
    assert heard_until_last(process) == []
    os.write(ours, b"\x04")
    assert project.finish(process, None).status == 0
    os.close(ours)
    os.close(theirs)


def start_and_block_in_the_report(project):
    """Nobody reads the FIFO, so leakline waits there after the program's end."""
    project.write(PLAIN_LEAK)
    os.mkfifo(project.folder / "fifo")
    process = project.start([*LEAKLINE, "run", "--json", "fifo", "train.py"])
    wait_until(lambda: read_soon(process.stderr).strip())
    return process


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda number: number.name)
def test_the_report_can_be_interrupted(project, number):
    process = start_and_block_in_the_report(project)
    os.kill(process.pid, number)
    assert project.finish(process).status == -number


def test_a_late_request_for_a_checkpoint_does_not_cost_the_report(project):
    process = start_and_block_in_the_report(project)
    for number in (signal.SIGUSR1, signal.SIGXCPU, signal.SIGRTMIN):
        os.killpg(process.pid, number)
    assert '"verdict": "leak"' in project.finish(project.start(["cat", "fifo"])).stdout
    assert project.finish(process).status == 0


def test_no_helper_outlives_leakline(project):
    process = start(project, "import os, sys; os.write(1, b'ready'); sys.stdin.read()")
    below = children(process.pid)
    assert project.finish(process).status == 0
    assert not any(os.path.exists(f"/proc/{pid}") for pid in below)
