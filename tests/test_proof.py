"""A proof releases the suspect in a copy of the process, where its finalizers run. None of that may reach the world."""

import pytest
from harness import PAGE_BYTES, ROOT, TRAINING, assert_finding, build_library

BALLAST = 32 << 20

# Threads that hold the allocator's locks and ask for the GIL whenever a copy is made.
BUSY_THREADS = """
import os
import threading
import zlib

PID = os.getpid()
done = threading.Event()

def churn():
    while not done.is_set():
        zlib.compress(bytes(20_000))

threads = [threading.Thread(target=churn, daemon=True) for _ in range(3)]
for thread in threads:
    thread.start()
"""

LEAK = """
kept = []

def main():
    for step in range(40):
        kept.append(Item())

main()
done.set()
for thread in threads:
    thread.join()
"""


def test_finalizers_in_a_proof_leave_the_world_untouched(project):
    world = f"""
    import ctypes, mmap, shutil, signal, socket, subprocess, tempfile
    from multiprocessing import shared_memory
    from pathlib import Path

    folder = tempfile.TemporaryDirectory(dir=".")
    Path(folder.name, "inside").write_text("intact")
    Path("checkpoint").write_text("intact")
    Path("empty").mkdir()
    log = open("log", "w")
    log.write("once")
    source = open("checkpoint", "r+b", buffering=0)
    mapped_file, anonymous = mmap.mmap(source.fileno(), 6), mmap.mmap(-1, 4096)
    named = shared_memory.SharedMemory(create=True, size=6)
    anonymous[:6] = named.buf[:6] = b"intact"
    near, far = socket.socketpair()
    child = subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    ballast = [bytearray({BALLAST})]

    deeds = [
        folder.cleanup,
        lambda: shutil.rmtree(folder.name),
        lambda: os.unlink("checkpoint"),
        lambda: os.rename("checkpoint", "moved"),
        lambda: os.truncate("checkpoint", 0),
        lambda: os.rmdir("empty"),
        lambda: os.mkdir("made"),
        lambda: Path("checkpoint").write_text("broken"),
        lambda: source.seek(3),
        log.flush,
        lambda: os.write(1, b"noise"),
        lambda: os.write(2, b"noise"),
        lambda: mapped_file.write(b"broken"),
        lambda: anonymous.write(b"broken"),
        lambda: anonymous.madvise(mmap.MADV_REMOVE),
        lambda: named.buf.__setitem__(0, 0),
        named.unlink,
        lambda: near.send(b"noise"),
        lambda: near.shutdown(socket.SHUT_RDWR),
        lambda: os.write(child.stdin.fileno(), b"noise"),
        lambda: os.kill(child.pid, signal.SIGKILL),
        lambda: os.kill(PID, signal.SIGKILL),
        lambda: os.system("touch made"),
    ]

    class Item:
        def __init__(self):
            self.data = bytearray(200_000)

        def __del__(self):
            while deeds:
                try:
                    deeds.pop()()
                except Exception:
                    pass
            ballast.clear()
    """
    checks = """
    assert deeds and ballast
    deeds.clear()
    assert Path(folder.name, "inside").read_text() == Path("checkpoint").read_text() == "intact"
    assert Path("empty").is_dir() and not Path("made").exists() and source.tell() == 0
    log.close()
    assert Path("log").read_text() == "once"
    assert mapped_file[:] == anonymous[:6] == bytes(named.buf[:6]) == b"intact"
    assert Path("/dev/shm", named.name).exists()
    named.close()
    named.unlink()
    near.send(b"hello")
    assert far.recv(100) == b"hello"
    assert (child.communicate(b"hello")[0], child.returncode) == (b"hello", 0)
    print("untouched")
    """
    result = project.run(BUSY_THREADS, world, LEAK, checks)
    assert (result.status, result.stdout) == (0, "untouched\n"), result.stderr
    assert "noise" not in result.stderr
    assert_finding(result.top, holder="kept", line="kept.append")
    # Only a finalizer that has tried every deed lets go of the ballast.
    assert result.top["proven_bytes"] > BALLAST


def test_the_program_cannot_tell_that_it_was_copied(project):
    watchers = """
    import ctypes, signal

    seen = []
    for moment in ("before", "after_in_parent"):
        os.register_at_fork(**{moment: lambda: seen.append("Python's fork handler")})
    native = ctypes.CFUNCTYPE(None)(lambda: seen.append("libc's fork handler"))
    ctypes.CDLL(None)["__register_atfork"](native, native, None, None)
    signal.signal(signal.SIGCHLD, lambda *_: seen.append("SIGCHLD"))

    def reap():
        while not done.is_set():
            try:
                seen.append(os.wait())
            except ChildProcessError:
                pass

    threads.append(threading.Thread(target=reap))
    threads[-1].start()
    descriptors = os.listdir("/proc/self/fd")

    def Item():
        return bytearray(200_000)
    """
    checks = """
    print(seen, os.listdir("/proc/self/fd") == descriptors, signal.pthread_sigmask(signal.SIG_BLOCK, []))
    every_kind_of_child = 0x40000000
    try:
        print(os.waitpid(-1, os.WNOHANG | every_kind_of_child))
    except ChildProcessError:
        print("no child")
    if os.fork() == 0:
        os._exit(0)
    os.wait()
    print(len(set(seen)), "watchers work")
    """
    result = project.run(BUSY_THREADS, watchers, LEAK, checks)
    assert (result.status, result.stdout) == (0, "[] True set()\nno child\n3 watchers work\n"), result.stderr
    assert result.top["proven_bytes"] > 200_000


def run_with_finalizer(project, statement):
    """Run a leak whose items do `statement` when a copy frees them, and check that only the proof is lost."""
    item = f"""
    import ctypes, faulthandler, resource

    faulthandler.enable()
    resource.setrlimit(resource.RLIMIT_CORE, (resource.getrlimit(resource.RLIMIT_CORE)[1],) * 2)

    class Item:
        def __init__(self):
            self.data = bytearray(200_000)

        def __del__(self, getpid=os.getpid, program=PID):
            if getpid() != program:
                {statement}
    """
    # A copy that hangs uses up the run's time for investigations, so the first proof may be the only one.
    result = project.run(BUSY_THREADS, item, LEAK, "print(len(kept))")
    assert (result.status, result.stdout) == (0, "40\n"), result.stderr
    assert "Fatal" not in result.stderr
    assert not list(project.folder.glob("core*"))
    assert_finding(result.top, holder="kept", line="kept.append", rate=200_000)
    assert result.top["proven_bytes"] is None
    return result.top["proof"]


def test_a_copy_that_crashes_costs_only_the_proof(project):
    assert "crashed" in run_with_finalizer(project, "ctypes.string_at(8)")


def test_a_release_that_crashes_on_the_remains_of_another_is_proven_in_a_fresh_copy(project):
    program = """
        import ctypes, os

        class Item:
            def __init__(self):
                self.data = bytearray(100_000)

            def __del__(self, getpid=os.getpid, program=os.getpid()):
                if getpid() != program and not larger:
                    ctypes.string_at(8)

        larger, smaller = [], []
        for step in range(200):
            larger.append(bytearray(300_000))
            smaller.append(Item())
    """
    result = project.run(program, env={"LEAKLINE_LOG": "probe.log"})
    assert result.top["proven_bytes"] and "`smaller` grows with it" in result.top["why"]
    assert "cut short" not in (project.folder / "probe.log").read_text()


def test_a_copy_that_hangs_costs_only_the_proof(project):
    assert "did not finish" in run_with_finalizer(project, "while True: pass")


@pytest.mark.parametrize("lock", ["multiprocessing.RLock()", "threading.Lock(); lock.acquire()"])
def test_a_finalizer_that_waits_for_a_lock_does_not_cost_the_proof(project, lock):
    item = f"""
    import multiprocessing

    lock = {lock}

    class Item:
        def __init__(self):
            self.data = bytearray(200_000)

        def __del__(self, lock=lock, getpid=os.getpid, program=PID):
            if getpid() != program:
                lock.acquire()
    """
    result = project.run(BUSY_THREADS, item, LEAK)
    assert_finding(result.top, holder="kept", line="kept.append", rate=200_000)
    assert result.top["proven_bytes"] > 1_000_000


def test_the_loader_does_not_reach_the_allocator_in_a_copy(project):
    build_library(ROOT / "tests/native/thread_data.c", project.folder / "thread_data.so", "-w")
    result = project.run("""
        import ctypes, os

        use = ctypes.CDLL("./thread_data.so").use_or_abort_in_allocator

        class Item:
            def __init__(self):
                self.data = bytearray(200_000)

            def __del__(self, use=use, getpid=os.getpid, program=os.getpid()):
                if getpid() != program:
                    use()

        kept = []
        for step in range(100):
            kept.append(Item())
    """)
    assert_finding(result.top, holder="kept", line="kept.append", rate=200_000)
    assert result.top["proven_bytes"], result.top["proof"]


@pytest.mark.xfail(PAGE_BYTES >= 64 << 10, reason="with such pages the copy outgrows its allowance")
def test_a_million_chained_graph_nodes_are_freed_normally(project):
    result = project.run(
        """
        import leakline
        import torch

        weight = torch.ones(1, requires_grad=True)
        total = torch.zeros(1)
        for step in range(1_000_000):
            total = total + weight
        largest = leakline.holders()[0]
        print(largest.path, largest.bytes > 100_000_000, total.item())
        del total
        print("freed")
        """
    )
    assert (result.status, result.stdout) == (0, "total True 1000000.0\nfreed\n"), result.stderr
    assert_finding(result.top, holder="total", line="total = total + weight")
    assert result.top["kind"] == "graph"
    assert result.top["proven_bytes"] > 0
    assert "not a leak" not in result.stderr


def test_with_no_room_for_a_copy_the_program_goes_on(project):
    result = project.run("""
        import resource
        size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (size + (30 << 20),) * 2)
        kept = []
        for step in range(40):
            kept.append(bytearray(200_000))
        print("done")
    """)
    assert (result.status, result.stdout) == (0, "done\n")
    assert "refused to make a copy" in result.top["proof"]


@pytest.mark.parametrize("in_another_thread", [False, True])
def test_python_code_may_run_while_a_traced_gradient_is_freed(project, in_another_thread):
    result = project.run(f"""
        import queue, threading
        import torch

        class Buffer(bytearray):
            def __del__(self):
                if {in_another_thread}:
                    woken.put(None)
                    answered.get()

        def answer():
            while True:
                answered.put(woken.get())

        woken, answered = queue.SimpleQueue(), queue.SimpleQueue()
        if {in_another_thread}:
            threading.Thread(target=answer, daemon=True).start()
        weight = torch.ones(1, requires_grad=True)
        for step in range(1, 41):
            torch.ones(8)
            weight.grad = None
            weight.grad = torch.frombuffer(Buffer(step * 400_000), dtype=torch.float32)[:1]
        weight.grad = None
        print("done")
    """)
    assert (result.status, result.stdout) == (0, "done\n"), result.stderr


def test_a_traced_object_does_not_outlive_a_collection(project):
    program = """
        import gc, weakref

        class Trainer:
            pass

        for steps in range(3, 13):
            trainer = Trainer()
            trainer.itself, trainer.weights, trainer.log = trainer, Trainer(), b""
            witness = weakref.ref(trainer.weights)
            with __import__("leakline").watch():
                for step in range(steps):
                    trainer.log += bytes(1 << 20)
                    bytearray(100_000)
                del trainer
                gc.collect()
                assert witness() is None, steps
        assert not gc.callbacks
    """
    project.write(program)
    result = project.bare()
    assert result.status == 0, result.stderr


def test_a_view_that_a_graph_holds_too_does_not_cost_the_other_proofs(project):
    program = """
    kept, notes = [], []
    for step in range(40):
        half = model(torch.randn(256, 64))[:128]
        kept.append(half)
        newest = half.square()
        notes.append(bytearray(20_000))
    """
    findings = project.run(TRAINING, program).report["findings"]
    assert [(it["holder"], bool(it["proven_bytes"])) for it in findings] == [("kept", True), ("notes", True)]
