"""`leakline live`, in a real terminal and without one."""

import json
import os
import re
import shlex
import signal
import subprocess

import pytest
from harness import LEAKLINE, PLAIN_LEAK, TRAINING, UNTIL_CLOSED, assert_finding, wait_until

pytest.importorskip("pyte")
from terminal import ENTER, LEAVE, Terminal

LIVE = [*LEAKLINE, "live"]
LEAKING = UNTIL_CLOSED.format(work="kept.append(bytearray(1 << 20))")
SOUND = UNTIL_CLOSED.format(work="batch = bytearray(1 << 20)")


def test_the_view_names_a_leak_follows_the_terminals_size_and_ends_with_the_job(project):
    job = project.start_run(TRAINING, UNTIL_CLOSED.format(work="kept.append(train_step()[0].detach().repeat(16, 1))"))
    terminal = Terminal(project, [*LIVE, "--fail-on-leak", "--json", "live.json"])
    answer = "\n leak: host memory grows 1.0 MiB per step"
    text = terminal.wait_for(answer, "MiB/step  kept", "kept.append(train_step()", "╭ main process, host", "leave")
    assert "in about" in text.splitlines()[2], text
    assert re.search(r"› main process +host +\d+ MiB", text), text  # noqa: RUF001
    # The emulator gives a colour of the 256 as its digits.
    assert {"red", "cd0000"} & {cell.fg for cell in terminal.screen.buffer[1].values()}

    terminal.resize(50, 14)
    lines = terminal.wait_for(answer, "MiB/step  kept", "main process ", "leave").splitlines()
    assert (lines[3][0], lines[3][-1]) == ("╭", "╮")
    for columns, rows in [(1, 1), (200, 1), (2, 50), (24, 8)]:
        terminal.resize(columns, rows)
        before = len(terminal.received)
        wait_until(lambda: terminal.read() and b"\x1b[2J" in terminal.received[before:])  # noqa: B023
    terminal.resize(160, 50)
    lines = terminal.wait_for(answer, "╭ main process, host", "leave").splitlines()
    assert (lines[-2][0], lines[-2][-1]) == ("╰", "╯")

    project.finish(job)
    assert terminal.finish() == 1
    terminal.assert_restored()
    assert "held by:" in terminal.after_view()
    assert_finding(json.loads((project.folder / "live.json").read_text())["findings"][0], holder="kept", line="append")


@pytest.mark.parametrize("way", ["q", "\x03", "\x1c", signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1])
def test_every_way_out_restores_the_terminal_and_leaves_the_job_alone(project, way):
    job = project.start_run(SOUND)
    terminal = Terminal(project, LIVE)
    terminal.wait_for("time left")
    assert terminal.modes() != terminal.first_modes
    if isinstance(way, str):
        terminal.type(way)
    else:
        terminal.process.send_signal(way)
    assert terminal.finish() == 0
    terminal.assert_restored()
    assert "inconclusive" in terminal.after_view()
    assert job.poll() is None


def test_an_error_restores_the_terminal_before_it_is_told(project):
    project.start_run(SOUND)
    terminal = Terminal(project, LIVE)
    terminal.wait_for("time left")
    (project.folder / ".leakline").rename(project.folder / "moved")
    assert terminal.finish() == 2
    terminal.assert_restored()
    assert "cannot read .leakline/" in terminal.after_view()


def test_a_terminal_that_is_closed_ends_the_view(project):
    project.start_run(SOUND)
    terminal = Terminal(project, [*LIVE, "--format", "json"], stdout=subprocess.PIPE)
    terminal.wait_for("time left")
    os.close(terminal.master)
    assert "verdict" in json.loads(project.finish(terminal.process, None).stdout)


def test_ctrl_z_gives_the_shell_its_terminal_and_fg_brings_the_view_back(project):
    project.start_run(SOUND)
    script = f"{shlex.join(LIVE)}; echo suspended; read line; fg"
    terminal = Terminal(project, ["sh", "-mc", script])
    terminal.wait_for("time left")
    terminal.type("\x1a")
    terminal.wait_for("suspended")
    terminal.assert_restored()
    terminal.resize(100, 30)
    terminal.type("\n")
    terminal.wait_for("time left", "leave")
    terminal.type("q")
    assert terminal.finish() == 0
    terminal.assert_restored()


def test_the_arrows_choose_the_process_that_is_charted(project):
    project.start_run("import subprocess\nchild = subprocess.Popen(['cat'], stdin=subprocess.PIPE)\n", SOUND)
    terminal = Terminal(project, LIVE)
    terminal.wait_for("healthy so far", "╭ main process, host", "cat (pid")
    terminal.type("\x1b[B")
    terminal.wait_for("╭ cat (pid")
    terminal.type("k")
    terminal.wait_for("╭ main process, host")


def test_a_device_has_a_row_of_its_own_and_is_charted_if_it_leaks(on_gpu):
    on_gpu.start_run("import torch\n", UNTIL_CLOSED.format(work="kept.append(torch.empty(1 << 16, device='cuda'))"))
    Terminal(on_gpu, LIVE).wait_for(
        "leak: cuda:0", "main process  cuda:0", "main process  host", "╭ main process, cuda:0"
    )


def test_names_are_shown_as_text_and_no_color_is_respected(project):
    project.start_run(LEAKING, name="a\x1b]0;title\x07.py")
    terminal = Terminal(project, LIVE, env={"NO_COLOR": "1"})
    terminal.wait_for("leak: host", r"a\x1b]0;title\x07.py:")
    assert terminal.screen.title == ""
    assert {cell.fg for row in terminal.screen.buffer.values() for cell in row.values()} == {"default"}


def test_with_stdout_in_a_pipe_the_view_is_on_stderr_and_the_json_is_clean(project):
    project.start_run(LEAKING)
    terminal = Terminal(project, [*LIVE, "--format", "json"], stdout=subprocess.PIPE)
    terminal.wait_for("leak: host")
    terminal.type("q")
    assert json.loads(project.finish(terminal.process, None).stdout)["verdict"] == "leak"
    terminal.read()
    assert terminal.received.count(ENTER) == terminal.received.count(LEAVE) == 1


def test_a_dumb_terminal_gets_plain_lines(project):
    project.start_run(SOUND)
    terminal = Terminal(project, LIVE, env={"TERM": "dumb"})
    terminal.wait_for("healthy so far", "memory: host")
    terminal.type("\x03")
    assert terminal.finish() == 0
    assert b"\x1b" not in terminal.received


def test_plain_lines_tell_only_of_changes_and_stay_with_their_job(project):
    job = project.start_run(SOUND)
    live = project.start_leakline("live", "--metrics", "live.prom")
    wait_until(lambda: "healthy so far" in live.stderr.readline())
    project.write(PLAIN_LEAK, name="later.py")
    assert project.leakline("run", "later.py").report["verdict"] == "leak"
    project.finish(job)
    result = project.finish(live)
    result.assert_healthy()
    assert "healthy so far" not in result.stderr
    assert 'leakline_watching{name="live"} 0' in (project.folder / "live.prom").read_text()


def test_it_ends_when_the_job_is_killed_along_with_leakline(project):
    job = project.start_run(LEAKING)
    live = project.start_leakline("live")
    wait_until(lambda: "held by kept" in live.stderr.readline())
    os.killpg(job.pid, signal.SIGKILL)
    assert "the recording stops" in project.finish(live).report["ending"]


def test_a_finished_recording_is_reported_and_a_missing_one_is_an_error(project):
    missing = project.leakline("live")
    assert missing.status == 2
    assert "no recording in .leakline" in missing.stderr
    project.run(PLAIN_LEAK)
    result = project.leakline("live")
    assert (result.stderr, result.report) == ("", project.leakline("report").report)
