"""The ways in which hooks on an allocator have broken other tools' users. Each runs in a child process."""

import ctypes.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from harness import ROOT, assert_finding, build_library

# Ends a program that hangs, and shows where.
WATCHDOG = """
import faulthandler
faulthandler.dump_traceback_later(30, exit=True)
"""

LEAK = """
kept = []

def each_step():
    pass

def main(each_step=each_step, steps=40):
    for step in range(steps):
        kept.append(bytearray(200_000))
        each_step()
"""


@pytest.fixture(scope="module")
def native(tmp_path_factory):
    """The start of a program that has the C sources' functions as `calls`."""
    folder = tmp_path_factory.mktemp("native")
    (folder / "plugins").mkdir()

    def build(source, library, *flags):
        build_library(
            ROOT / "tests/native/hooking" / source, folder / library, "-pthread", "-fno-builtin", "-w", *flags
        )

    build("calls.c", "libcalls.so", "-Wl,-z,relro,-z,now,--enable-new-dtags,-rpath,$ORIGIN/plugins")
    build("plugin.c", "plugins/libplugin.so", "-Wl,-z,lazy")
    build("plugin.c", "plugins/libnoplt.so", "-fno-plt", "-Wl,-z,relro,-z,now")
    build("slow_start.c", "plugins/libslow.so", folder / "libcalls.so")
    build("long_start.c", "plugins/liblong.so")
    build("long_start.c", "plugins/liblong_with_gil.so", "-DWITH_GIL")
    return f"""{WATCHDOG}
import ctypes, os, sys, threading

FOLDER = {str(folder)!r}
calls = ctypes.CDLL(FOLDER + "/libcalls.so")
calls.allocate.restype = calls.load.restype = ctypes.c_void_p
calls.release.argtypes = [ctypes.c_void_p]
# ctypes looks a name up on first use, under both the GIL and the loader's lock. Beside a constructor that takes
# the GIL, that deadlocks by itself.
calls.usleep.restype = None
"""


def preloading(name):
    library = ctypes.util.find_library(name)
    if library is None:
        pytest.skip(f"lib{name} is not installed")
    return {"LD_PRELOAD": library}


def assert_ended(result, stdout="", status=0):
    assert (result.status, result.stdout) == (status, stdout), result.stderr
    assert "recording has stopped" not in result.stderr


def assert_unharmed(result, stdout="", status=0):
    """The program ended as it should have, and the leak in LEAK was named and proven."""
    assert_ended(result, stdout, status)
    assert_finding(result.top, holder="kept", line="kept.append", rate=200_000)
    assert result.top["proven_bytes"] > 200_000


def assert_native_leak(result, line, rate):
    assert_ended(result)
    assert result.top["kind"] == "native"
    assert line in result.top["location"]["source"]
    assert 0.95 < result.top["bytes_per_step"] / rate < 1.05


# Getting in


@pytest.mark.parametrize("allocator", ["jemalloc", "tcmalloc_minimal"])
def test_a_preloaded_allocator_stays_in_charge(project, native, allocator):
    env = preloading(allocator)
    program = """
    import subprocess

    def every_way():
        for way in range(8):
            calls.release(calls.allocate(way, 64_000))

    calls.start_allocating()
    main(every_way)
    calls.stop_threads()
    subprocess.run(["sh", "-c", "echo $LD_PRELOAD"])
    """
    assert_unharmed(project.run(native, LEAK, program, env=env), env["LD_PRELOAD"] + "\n")


def test_an_allocator_that_cannot_be_followed_is_said_to_be(project):
    result = project.run(LEAK, "main()", env=preloading("c_malloc_debug"))
    assert_ended(result)
    assert "`malloc` cannot be followed" in result.stderr


@pytest.mark.skipif(shutil.which("valgrind") is None, reason="valgrind is not installed")
def test_a_program_runs_under_valgrind_which_unmaps_the_vdso(project):
    project.write(LEAK, "main()")
    result = project.leakline("run", "--", "valgrind", "--tool=none", sys.executable, "train.py")
    assert_ended(result)
    assert_finding(result.top, holder="kept", line="kept.append", rate=200_000)


def test_a_library_that_is_bound_to_another_allocator_keeps_it(project, native):
    program = """
    plugin = ctypes.CDLL("plugin", handle=calls.load(b"libplugin.so", True))
    main()
    plugin.free_first()
    """
    assert_unharmed(project.run(native, LEAK, program, env=preloading("tcmalloc_minimal")))


def test_every_way_into_the_allocator_is_counted_once(project, native):
    program = """
    for step in range(60):
        list(map(calls.allocate, range(8), [64_000] * 8))
        list(map(calls.release, map(calls.allocate, range(8), [128_000] * 8)))
    """
    assert_native_leak(project.run(native, program), "calls.allocate", 8 * 64_000)


@pytest.mark.parametrize("library", ["libplugin.so", "libnoplt.so"])
def test_a_library_loaded_late_by_its_loaders_runpath_is_found_and_counted(project, native, library):
    program = f"""
    def protections():
        return [line.split()[1] for line in open("/proc/self/maps") if "{library}" in line]

    for step in range(80):
        bytearray(100_000)
        if step == 5:
            handle = calls.load(b"{library}", False)
            assert handle
            plugin = ctypes.CDLL("plugin", handle=handle)
        if step >= 5:
            plugin.leak(200_000)
    with open("protections", "a") as file:
        print(protections(), file=file)
    """
    assert_native_leak(project.run(native, program), "plugin.leak", 200_000)
    assert project.bare().status == 0
    patched, bare = (project.folder / "protections").read_text().splitlines()
    assert patched == bare


def test_a_library_may_be_unloaded_at_any_moment(project, native):
    program = """
    calls.start_reloading(FOLDER.encode() + b"/plugins/libplugin.so")
    for step in range(1000):
        bytearray(100_000)
    calls.stop_threads()
    main(steps=400)
    """
    assert_unharmed(project.run(native, LEAK, program))


def test_a_thread_may_step_while_a_constructor_allocates(project, native):
    program = """
    def steps():
        for step in range(20):
            calls.allocate_during_load(step == 10)
            calls.allocate_during_load(False)

    thread = threading.Thread(target=steps)
    thread.start()
    calls.load_when_awaited(b"libslow.so")
    thread.join()
    main()
    """
    assert_unharmed(project.run(native, LEAK, program))


def test_a_thread_may_ask_for_a_pause_while_a_constructor_allocates(project, native):
    program = """
    thread = threading.Thread(target=main, args=[lambda: calls.usleep(5000), 100])
    thread.start()
    calls.load(b"liblong.so", False)
    thread.join()
    """
    assert_unharmed(project.run(native, LEAK, program))


def test_a_constructor_may_take_the_gil(project, native):
    program = """
    thread = threading.Thread(target=calls.load, args=[b"liblong_with_gil.so", False])
    thread.start()
    main(lambda: calls.usleep(5000), 100)
    thread.join()
    """
    assert_unharmed(project.run(native, LEAK, program))


def test_the_loaders_error_is_still_there_to_be_read(project, native):
    program = """
    dlerror = ctypes.CDLL(None).dlerror
    dlerror.restype = ctypes.c_char_p
    main()
    print(calls.load(b"libmissing.so", False), b"libmissing.so" in (dlerror() or b""))
    """
    assert_unharmed(project.run(native, LEAK, program), "None True\n")


def test_an_interpreter_that_is_not_position_independent(project):
    python = Path("/usr/bin/python3")
    is_fixed = python.exists() and python.read_bytes()[16] == 2
    if not is_fixed or subprocess.run([python, "-c", "import sys; sys.exit(sys.version_info < (3, 10))"]).returncode:
        pytest.skip("the system has no such Python")
    project.write(LEAK, "main()")
    assert_unharmed(project.leakline("run", "--", python, "train.py"))


# Inside the hooks


def test_errno_and_failures_are_the_allocators_own(project, native):
    program = """
    def check():
        assert (calls.keeps_errno(), calls.fails_cleanly()) == (0, 0)

    main(check)
    # With no descriptor to spare, each write of the recording fails inside malloc.
    import resource
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
    for step in range(10):
        assert calls.keeps_errno() == 0
        bytearray(100_000)
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    """
    assert_unharmed(project.run(native, LEAK, program))


def test_a_block_that_realloc_refused_is_still_counted(project, native):
    program = """
    for step in range(60):
        assert calls.leak_after_failure(200_000) == 0
    """
    assert_native_leak(project.run(native, program), "leak_after_failure", 200_000)


def test_dying_threads_may_allocate(project, native):
    program = """
    def let_threads_die():
        assert calls.run_dying_thread() == 0
        thread = threading.Thread(target=calls.allocate_while_dying, args=[None])
        thread.start()
        thread.join()

    main(let_threads_die, 300)
    """
    assert_unharmed(project.run(native, LEAK, program))


def test_a_cancelled_thread_is_not_stopped_inside_the_allocator(project, native):
    program = """
    for _ in range(4):
        calls.start_allocating()
    print({calls.outlives_cancellation() for _ in range(10)})
    calls.stop_threads()
    main()
    """
    assert_unharmed(project.run(native, LEAK, program), "{0}\n")


def test_a_recording_that_cannot_be_written_costs_one_warning(project):
    program = """
    import resource

    def fill_the_disk():
        if len(kept) == 20:
            resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))

    main(fill_the_disk)
    print(len(kept))
    """
    result = project.run(LEAK, program)
    assert (result.status, result.stdout) == (0, "40\n"), result.stderr
    assert result.stderr.count("recording has stopped") == 1


def test_a_program_may_close_all_of_its_descriptors(project):
    program = """
    import os

    os.closerange(0, 4096)
    files = [os.open(f"file{number}", os.O_WRONLY | os.O_CREAT) for number in range(16)]
    assert files == list(range(16))
    main()
    for file in files:
        os.write(file, b"mine")
    """
    assert_unharmed(project.run(LEAK, program))
    assert [path.read_text() for path in project.folder.glob("file*")] == ["mine"] * 16


# Python's stacks and allocators


def test_a_reused_code_address_does_not_take_the_blame(project):
    program = """
    def define(name):
        namespace = {}
        exec(compile(open(name).read(), name, "exec"), namespace)
        return namespace.pop("work")

    kept, addresses = [], set()
    for _ in range(20):
        work = define("innocent.py")
        addresses.add(id(work.__code__))
        work(kept)
        del work
    candidates = [define("guilty.py") for _ in range(200)]
    work = next(work for work in candidates if id(work.__code__) in addresses)
    for step in range(200):
        work(kept)
    """
    project.write("def work(kept):\n    kept.count(bytearray(200_000))\n", name="innocent.py")
    project.write("def work(kept):\n    kept.append(bytearray(200_000))\n", name="guilty.py")
    result = project.run(program)
    assert_ended(result)
    assert result.top["allocated_at"]["file"] == result.top["location"]["file"] == "guilty.py"


def test_code_that_takes_the_address_and_the_name_of_other_code(project):
    program = """
    def nested(depth):
        heads = "".join(" " * level + "for _ in once:\\n" for level in range(depth))
        return heads + " " * depth + "for _ in twice: bytearray(100_000); [[] for _ in range(9)]"

    def dirty(a=1, b=2, c=3):
        return a

    once, twice = [0], [0, 0]
    sources = [nested(depth) for depth in range(1, 15)]
    sources += ["x = bytearray(100_000)\\n" * count for count in range(1, 40)]
    import random
    random.seed(0)
    for source in random.choices(sources, k=3000):
        dirty()
        exec(source)
    main(steps=1200)
    """
    assert_unharmed(project.run(LEAK, program))


def test_greenlets_may_swap_stacks(project):
    pytest.importorskip("greenlet")
    program = """
    from greenlet import getcurrent, greenlet

    def descend(depth):
        if depth:
            return sum(map(descend, [depth - 1]))
        for _ in range(3):
            bytearray(100_000)
            getcurrent().parent.switch()
        return 1

    waiting = []

    def switch():
        waiting[:] = [task for task in waiting if not task.dead] + [greenlet(lambda: descend(len(kept) % 30))]
        for task in waiting:
            task.switch()

    main(switch, 200)
    """
    result = project.run(LEAK, program)
    assert_ended(result)
    assert (result.top["holder"], result.top["proven_bytes"] > 200_000) == ("kept", True)


@pytest.mark.parametrize("allocator", ["malloc", "debug"])
def test_pythons_other_allocators(project, allocator):
    assert_unharmed(project.run(LEAK, "main()", env={"PYTHONMALLOC": allocator}))


@pytest.mark.parametrize("env", [{}, {"PYTHONTRACEMALLOC": "5"}], ids=["after the probe", "before the probe"])
def test_tracemalloc_may_start_and_stop(project, env):
    program = """
    import tracemalloc

    def toggle():
        if len(kept) == 20:
            print(tracemalloc.take_snapshot().statistics("lineno")[0].size // 200_000)
            tracemalloc.stop()

    tracemalloc.start()
    main(toggle)
    """
    assert_unharmed(project.run(LEAK, program, env=env), "20\n")


# Fork and exit


def test_threads_may_allocate_during_a_fork(project, native):
    program = """
    import signal, warnings

    warnings.simplefilter("ignore", DeprecationWarning)

    def fork():
        child = os.fork()
        if child == 0:
            signal.alarm(30)
            calls.release(calls.allocate(0, 100_000))
            if len(kept) % 10 == 0:
                os.execvp("sh", ["sh", "-c", "exit 7"])
            os._exit(7)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7

    for _ in range(3):
        calls.start_allocating()
    main(fork)
    calls.stop_threads()
    """
    assert_unharmed(project.run(native, LEAK, program))


def test_a_thread_may_hold_the_loaders_lock_during_a_fork(project, native):
    program = """
    import signal

    main()
    calls.start_listing()
    child = os.fork()
    if child == 0:
        os._exit(7)
    watchdog = threading.Timer(15, os.kill, [child, signal.SIGKILL])
    calls.stop_threads()
    watchdog.start()
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    watchdog.cancel()
    """
    assert_unharmed(project.run(native, LEAK, program), "7\n")


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("calls.exit_now(5)", 5),
        ("thread = threading.Thread(target=calls.exit_now, args=[5]); thread.start(); thread.join()", 5),
        ("os._exit(5)", 5),
        ("sys.exit(5)", 5),
        ("os.execvp('sh', ['sh', '-c', 'exit 5'])", 5),
        ("os.kill(os.getpid(), 9)", -9),
    ],
    ids=["exit without the GIL", "exit in a thread", "_exit", "finalisation", "exec", "killed"],
)
def test_threads_may_allocate_while_the_program_ends(project, native, ending, status):
    program = """
    def churn():
        while True:
            calls.release(calls.allocate(0, 40_000))

    # It starts first, since a list that is filled before another loop begins is taken for loaded data.
    threading.Thread(target=churn, daemon=True).start()
    main(steps=200)
    calls.start_allocating()
    """
    assert_unharmed(project.run(native, LEAK, program, ending), status=status)


def test_the_program_keeps_its_main_module_and_its_own_sitecustomize(project):
    project.write("import builtins\nbuiltins.customised = True\n", name="site/sitecustomize.py")
    program = """
    import multiprocessing, sys

    if __name__ == "__main__":
        main()
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            print(pool.apply(each_step), customised, sys.argv, sys.path)
    """
    env = {"PYTHONPATH": os.fspath(project.folder / "site")}
    result = project.run(LEAK, program, env=env)
    assert_unharmed(result, project.bare(env=env).stdout)
