"""Large heaps, deep stacks and many children: the leak is still named, and the job still fits."""

import contextlib
import sys

import cgroups
import pytest
from harness import LEAKLINE, assert_finding

MB = 1 << 20

LEAK = """
import time
kept = []
for step in range(40):
    kept.append(bytearray(500_000))
    each_step(step)
    time.sleep(0.01)
print("done")
"""
IDLE = "def each_step(step): pass\n"

HEAPS = {
    "a long list": "tokens = [7] * 40_000_000\n" + IDLE,
    "many objects": "import itertools\ndata = list(map(list, itertools.repeat((), 4_000_000)))\n" + IDLE,
    # Each page that the program writes while a copy lives is needed twice.
    "a buffer that is rewritten": """
import ctypes
buffer = ctypes.create_string_buffer(300 << 20)
def each_step(step): ctypes.memset(buffer, step, len(buffer))
""",
}


def run_within(project, limit, launcher):
    """The result, and the peak of the whole process tree."""
    with contextlib.ExitStack() as stack:
        try:
            cgroup = stack.enter_context(cgroups.limited_to(limit))
        except OSError as error:
            pytest.skip(f"no memory cgroup can be made here: {error}")
        return project.finish(project.start(cgroup.around([*launcher, "train.py"]))), cgroup.peak()


def run_beside_bare(project, heap, limit_for):
    project.write(heap, LEAK)
    _, bare_peak = run_within(project, 4096 * MB, [sys.executable])
    result, peak = run_within(project, limit_for(bare_peak), [*LEAKLINE, "run", "--json", "report.json"])
    assert (result.status, result.stdout) == (0, "done\n"), result.stderr
    assert_finding(result.top, holder="kept", line="kept.append", rate=500_000)
    return peak / bare_peak


@pytest.mark.parametrize("spare", [30 * MB, 130 * MB, 250 * MB], ids=lambda spare: f"{spare // MB} MB spare")
@pytest.mark.parametrize("heap", HEAPS)
def test_a_job_that_fits_its_cgroup_bare_still_fits(project, heap, spare):
    run_beside_bare(project, HEAPS[heap], lambda bare_peak: bare_peak + spare)


@pytest.mark.parametrize("heap", ["a long list", "many objects"])
def test_a_large_heap_is_not_doubled(project, heap):
    assert run_beside_bare(project, HEAPS[heap], lambda _: 4096 * MB) <= 1.15


def test_a_program_that_exits_abruptly_over_a_large_heap_gets_its_holder(project):
    result = project.run(HEAPS["many objects"], LEAK, "import os; os._exit(0)")
    assert_finding(result.top, holder="kept", line="kept.append", rate=500_000)
    assert result.top["proven_bytes"] > 500_000


def streams(project):
    return len(list(project.folder.glob(".leakline/*/*.lkl")))


CHILDREN = """
import os, time

def child(count, size, seconds=0):
    if not (pid := os.fork()):
        kept = []
        for step in range(count):
            kept.append(bytearray(size))
            time.sleep(seconds)
        os._exit(0)
    os.waitpid(pid, 0)

for step in range(50):
    child(20, 50_000)
"""


def test_children_that_live_for_a_moment_are_not_recorded(project):
    assert project.run(CHILDREN).status == 0
    # On a busy machine, one or two live long enough.
    assert streams(project) < 10


def test_a_child_that_leaks_is_found_among_short_ones(project):
    result = project.run(CHILDREN, "child(60, 500_000, 0.005)")
    assert_finding(result.top, holder="kept", line="kept.append", rate=500_000)


DESCENT = """
import sys
sys.setrecursionlimit(100_000)
kept = []

def descend(depth):
    scratch = bytearray(40_000)
    del scratch
    if depth:
        return descend(depth - 1)
    kept.append(bytearray(3_000_000))

for step in range(40):
    batch = bytearray(50_000)
    descend({depth})
"""


@pytest.mark.parametrize("depth", [200, 600, 5000])
def test_a_leak_at_the_bottom_of_a_deep_recursion_is_named(project, depth):
    result = project.run(DESCENT.format(depth=depth))
    assert_finding(result.top, holder="kept", line="kept.append", rate=3_000_000)
