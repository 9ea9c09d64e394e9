"""Starts jobs without leakline, and attaches to them."""

import signal
import sys

from harness import read_soon

# A loop that says when it is under way, and ends with its input.
STEPS = """
import select, sys

def steps(pause=0.01, warm_up=3):
    step = 0
    while not select.select([sys.stdin], [], [], pause)[0]:
        if step == warm_up:
            print("under way", flush=True)
        yield step
        step += 1
"""
PLAIN_JOB = """
kept = []
for step in steps():
    kept.append(bytearray(200_000))
"""


def start_job(project, *parts, command=(sys.executable, "train.py"), **options):
    project.write(STEPS, *parts)
    job = project.start(command, **options)
    assert job.stdout.readline() == "under way\n", job.stderr.read()
    return job


def await_words(attaching, *words):
    """Reads what leakline says meanwhile, until all of `words` have come."""
    said = ""
    while not all(word in said for word in words):
        more = read_soon(attaching.stderr)
        assert more, said + attaching.stdout.read()
        said += more
    return said


def attach_until(project, pid, *words, **options):
    """The result of an attachment that gets Ctrl-C once it has said `words`."""
    attaching = project.start_leakline("attach", "--seconds", "200", str(pid), **options)
    await_words(attaching, *words)
    attaching.send_signal(signal.SIGINT)
    return project.finish(attaching)


def assert_ends_well(project, job, stdout=""):
    result = project.finish(job)
    assert (result.status, result.stdout, result.stderr) == (0, stdout, "")
