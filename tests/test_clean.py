"""`leakline clean`, and what `leakline run` says of a folder that has grown large."""

import os
import signal
import time

import pytest
from harness import LEAKLINE, PLAIN_LEAK, UNTIL_CLOSED

DAY = 24 * 3600


def clean(project, *arguments):
    return project.finish(project.start([*LEAKLINE, "clean", *arguments]))


def recordings(project):
    return sorted((project.folder / ".leakline").glob("2*"))


def make_old(recording, days):
    for file in recording.iterdir():
        os.utime(file, (time.time() - days * DAY,) * 2, follow_symlinks=False)


def record(project, *ages_in_days):
    for days in ages_in_days:
        project.run(PLAIN_LEAK)
        make_old(recordings(project)[-1], days)
    return recordings(project)


def test_it_lists_and_deletes_only_what_it_is_asked_to(project):
    assert "no recordings" in clean(project).stderr
    oldest, middle, latest = record(project, 30, 10, 3)
    listing = project.finish(project.start([*LEAKLINE, "clean"]), "yes\n")
    age, unit, size, _, path = listing.stdout.splitlines()[1].split()
    assert (age, unit, path) == ("30", "days", f".leakline/{oldest.name}")
    assert float(size) > 0
    assert (listing.status, recordings(project)) == (0, [oldest, middle, latest])
    clean(project, "--yes", "--older-than", "14d")
    assert recordings(project) == [middle, latest]
    clean(project, "--yes", "--keep", "1")
    assert recordings(project) == [latest]
    assert "deleted 1 recording" in clean(project, "--yes").stderr
    assert os.listdir(project.folder / ".leakline") == [".gitignore"]


@pytest.mark.parametrize(("answer", "left"), [("y", 0), ("", 1), ("no", 1)])
def test_at_a_terminal_it_asks(project, answer, left):
    pytest.importorskip("pyte")
    from terminal import Terminal

    record(project, 0)
    terminal = Terminal(project, [*LEAKLINE, "clean"])
    terminal.wait_for("delete 1 recording", "[y/N]")
    terminal.type(answer + "\n")
    assert (terminal.finish(), len(recordings(project))) == (0, left)


def test_a_running_job_is_kept_even_if_it_is_stopped_and_silent_and_a_killed_one_is_not(project):
    job = project.start_run(UNTIL_CLOSED.format(work="pass"))
    (recording,) = recordings(project)
    assert "may still be running" in clean(project, "--yes").stdout
    os.killpg(job.pid, signal.SIGSTOP)
    make_old(recording, 2 / (24 * 60))
    assert "may still be running" in clean(project, "--yes").stdout
    os.killpg(job.pid, signal.SIGKILL)
    project.finish(job)
    clean(project, "--yes")
    assert recordings(project) == []


def test_a_child_that_outlives_the_command_keeps_its_recording(project):
    project.write(UNTIL_CLOSED.format(work="pass"), name="daemon.py")
    project.write("""
        import subprocess, sys
        subprocess.Popen([sys.executable, "daemon.py"], stdout=subprocess.PIPE).stdout.readline()
    """)
    job = project.start([*LEAKLINE, "run", "train.py"])
    job.wait()
    assert "may still be running" in clean(project, "--yes").stdout
    assert len(recordings(project)) == 1
    project.finish(job)


def test_other_files_renamed_recordings_and_all_behind_links_stay(project):
    shared, renamed, linked = record(project, 3, 2, 1)
    baseline = renamed.rename(renamed.with_name("baseline"))
    outside = linked.rename(project.folder / "outside")
    linked.symlink_to(outside)
    (shared / "link.lkl").symlink_to(next(outside.glob("*.lkl")))
    (shared / "folder").symlink_to(outside)
    (shared / "notes.lkl").write_text("mine")
    before = sorted([*baseline.iterdir(), *outside.iterdir()])
    assert clean(project, "--yes").status == 0
    assert sorted(os.listdir(shared)) == [".gitignore", "folder", "link.lkl", "notes.lkl"]
    assert sorted([*baseline.iterdir(), *linked.resolve().iterdir()]) == before


@pytest.mark.parametrize("name", ["link", "link/"])
def test_a_folder_that_is_a_link_is_only_listed(project, name):
    before = record(project, 1)
    (project.folder / "link").symlink_to(".leakline")
    result = clean(project, "--yes", name)
    assert (result.status, recordings(project)) == (2, before)
    assert "is a link" in result.stderr


@pytest.mark.parametrize("arguments", [["missing"], ["--older-than", "soon"], ["--keep", "many"]])
def test_bad_input_is_named(project, arguments):
    result = clean(project, *arguments)
    assert result.status == 2
    assert arguments[-1] in result.stderr


def test_run_says_in_one_line_when_the_folder_has_grown_large(project):
    (earlier,) = record(project, 1)
    assert "leakline clean" not in project.run(PLAIN_LEAK).stderr
    os.truncate(next(earlier.glob("*.lkl")), 1 << 30)
    said = [line for line in project.run(PLAIN_LEAK).stderr.splitlines() if "leakline clean" in line]
    assert said == ["leakline: earlier recordings in .leakline come to 1.0 GiB or more; `leakline clean` lists them"]
