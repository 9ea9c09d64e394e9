"""`leakline run` as a command: the program keeps its own streams, arguments, signals and status."""

import os
import pty
import signal
import stat
import subprocess
import sys

import pytest
from harness import LEAKLINE, PLAIN_LEAK, assert_finding, read_soon, wait_until

FOREVER = """
import itertools, pathlib, time
kept = []
for step in itertools.count():
    kept.append(bytearray(200_000))
    if step == 30:
        pathlib.Path("ready").touch()
    time.sleep(0.01)
"""


def start_when_ready(project, *parts, **options):
    project.write(*parts)
    process = project.start_leakline("run", "train.py", **options)
    wait_until((project.folder / "ready").exists)
    return process


def test_the_program_has_its_own_arguments_streams_and_status(project):
    project.write("""
        import sys
        print(sys.argv, sys.path[0], __name__, sys.stdin.read())
        print("its own error", file=sys.stderr)
        sys.exit(7)
    """)
    arguments = ["train.py", "--json", "theirs", "--steps", "-m", "--", "a b"]
    bare, result = project.bare(*arguments, stdin="typed"), project.leakline("run", *arguments, stdin="typed")
    assert (result.status, result.stdout) == (7, bare.stdout)
    assert result.stderr.startswith("its own error\n")
    assert "status 7" in result.report["ending"]


def test_a_module_is_run_as_python_would(project):
    project.write("", name="pkg/__init__.py")
    project.write(PLAIN_LEAK, "import sys; print(__spec__.name, sys.argv[1:])", name="pkg/train.py")
    result = project.leakline("run", "-m", "pkg.train", "--epochs", "2")
    assert result.stdout == "pkg.train ['--epochs', '2']\n"
    assert result.top["location"]["file"] == "pkg/train.py"


def test_a_program_without_torch_is_diagnosed(project):
    result = project.run(PLAIN_LEAK)
    assert_finding(result.top, holder="kept", line="kept.append", rate=200_000)
    assert (result.status, result.stdout, result.report["steps"]) == (0, "", 40)
    assert "kept.append(bytearray(200_000))" in result.stderr


@pytest.mark.parametrize(
    ("loop", "is_forecast"),
    [
        ("while True:", True),
        ("for step in range(10**12):", True),
        ("for step in range(100):", False),
        ("for step, name in enumerate(['a'] * 100):", False),
        ("with contextlib.nullcontext():\n for epoch in range(9):\n  for step in iter(range(10)):", False),
    ],
)
def test_a_loop_whose_length_is_known_is_not_forecast_past_its_end(project, loop, is_forecast):
    body = "\n   batch = bytearray(200_000)\n   kept.append(batch)\n   count += 1"
    result = project.run(f"import contextlib\nkept, count = [], 0\n{loop}{body}", options=["--steps", "40"])
    assert_finding(result.top, holder="kept", line="kept.append", rate=200_000)
    assert (result.top["forecast"] is not None and result.top["forecast"]["steps_left"] > 0) == is_forecast
    assert result.report["timelines"][0]["stops_short"] != is_forecast


@pytest.mark.parametrize(("program", "status"), [(PLAIN_LEAK, 1), ("for _ in range(40): bytearray(200_000)", 0)])
def test_fail_on_leak(project, program, status):
    assert project.run(program, options=["--fail-on-leak"]).status == status


def test_a_healthy_run_gets_a_few_lines_with_its_peak(project):
    result = project.run("for _ in range(40): batch = bytearray(200_000)")
    result.assert_healthy()
    assert "peak" in result.stderr
    assert len(result.stderr.strip().splitlines()) <= 3


@pytest.mark.parametrize(
    ("program", "words"), [(PLAIN_LEAK.replace("40", "3"), "too short"), ("print(1)", "no loop")], ids=["3", "0"]
)
def test_a_run_too_short_to_judge_says_so(project, program, words):
    result = project.run(program)
    assert (result.report["verdict"], result.report["findings"]) == ("inconclusive", [])
    assert words in result.stderr


def test_steps_stops_the_program_and_lets_it_clean_up(project):
    result = project.run("import atexit; atexit.register(print, 'cleaned up')", FOREVER, options=["--steps", "20"])
    assert (result.status, result.stdout, result.report["steps"]) == (0, "cleaned up\n", 20)
    assert_finding(result.top, holder="kept", line="kept.append")


def test_an_exception_keeps_its_traceback_and_gets_a_report(project):
    result = project.run(PLAIN_LEAK, "raise KeyError('private text')")
    assert result.status == 1
    assert result.stderr.startswith(project.bare().stderr)
    assert "raised KeyError" in result.report["ending"]
    assert result.top["holder"] == "kept"


def test_a_syntax_error_is_pythons_to_tell(project):
    result = project.run("def broken(:\n")
    assert result.status == 1
    assert result.stderr.startswith(project.bare().stderr)
    assert result.report["verdict"] == "inconclusive"


@pytest.mark.parametrize("arguments", [["absent.py"], ["--", "absent-command"], ["--html", "no/such/page", "x.py"]])
def test_what_cannot_be_run_is_refused_by_name(project, arguments):
    project.write("print('ran')", name="x.py")
    result = project.leakline("run", *arguments)
    assert (result.status, result.stdout) == (2, "")
    assert any(word in result.stderr for word in arguments if len(word) > 6)


def test_an_unwritable_folder_does_not_keep_the_program_from_running(project):
    project.write("", name="a-file")
    result = project.run(PLAIN_LEAK, "print('ran')", options=["-o", "a-file/in"], env={"TMPDIR": str(project.folder)})
    assert (result.status, result.stdout, result.top["holder"]) == (0, "ran\n", "kept")
    assert "cannot write in a-file/in" in result.stderr


@pytest.mark.parametrize("send", [os.killpg, os.kill], ids=["from the terminal", "to leakline alone"])
def test_ctrl_c_ends_the_program_and_gets_a_report(project, send):
    process = start_when_ready(project, FOREVER)
    send(process.pid, signal.SIGINT)
    result = project.finish(process)
    assert result.status == -signal.SIGINT
    assert "interrupted" in result.report["ending"]
    assert_finding(result.top, holder="kept", line="kept.append")


@pytest.mark.parametrize("send", [os.killpg, os.kill], ids=["to the group", "to leakline alone"])
def test_a_signal_reaches_the_programs_handler_once(project, send):
    handlers = """
        import os, signal, sys
        signal.signal(signal.SIGUSR1, lambda *_: os.write(1, b"checkpoint "))
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(3))
    """
    process = start_when_ready(project, handlers, FOREVER)
    send(process.pid, signal.SIGUSR1)
    assert read_soon(process.stdout) == "checkpoint "
    os.kill(process.pid, signal.SIGTERM)
    result = project.finish(process)
    assert (result.status, result.stdout) == (3, "")


def test_signals_that_come_together_are_not_doubled(project):
    handlers = """
        import os, signal, sys
        for number in (signal.SIGHUP, signal.SIGTERM):
            signal.signal(number, lambda *_: os.write(1, b"x"))
        signal.signal(signal.SIGALRM, lambda *_: os.write(1, b"alone"))
        signal.signal(signal.SIGUSR1, lambda *_: sys.exit(3))
    """
    process = start_when_ready(project, handlers, FOREVER)
    # Stopped, leakline learns of both at once, however busy the machine is.
    os.kill(process.pid, signal.SIGSTOP)
    os.waitpid(process.pid, os.WUNTRACED)
    for number in (signal.SIGTERM, signal.SIGHUP):
        os.killpg(process.pid, number)
        assert read_soon(process.stdout) == "x"
    os.kill(process.pid, signal.SIGCONT)
    os.kill(process.pid, signal.SIGALRM)
    assert read_soon(process.stdout) == "alone"
    os.kill(process.pid, signal.SIGUSR1)
    result = project.finish(process)
    assert (result.status, result.stdout) == (3, "")


def test_the_early_warning_comes_while_the_program_runs(project):
    project.write(FOREVER.replace("200_000", "2_000_000").replace("0.01", "0.01 if step < 40 else 0.5"))
    process = project.start_leakline("run", "train.py")
    line = wait_until(lambda: read_soon(process.stderr).strip())
    assert process.poll() is None
    process.terminate()
    assert "kept" in line
    assert "train.py:5" in line
    assert project.finish(process).status == -signal.SIGTERM


def test_loading_data_gets_no_early_warning(project):
    result = project.run("""
        import time
        import torch
        data = []
        for _ in range(200):
            data.append(torch.ones(250_000))
            time.sleep(0.02)
        model = torch.nn.Linear(8, 8)
        for step in range(100):
            model(data[step][:8]).sum().backward()
    """)
    assert result.report["verdict"] == "healthy"
    assert "data" not in result.stderr.partition("healthy")[0]


@pytest.mark.parametrize(("env", "coloured"), [({"NO_COLOR": ""}, True), ({"NO_COLOR": "1"}, False)])
def test_colour_is_only_for_a_terminal_that_wants_it(project, env, coloured):
    assert "\x1b" not in project.run(PLAIN_LEAK).stderr
    ours, theirs = pty.openpty()
    project.finish(project.start([*LEAKLINE, "report"], stdout=theirs, env=env | {"TERM": "xterm"}))
    assert (b"\x1b[" in os.read(ours, 4096)) == coloured


def test_the_recording_is_private_ignored_by_git_and_free_of_data(project):
    subprocess.run(["git", "init", "-q"], cwd=project.folder, check=True)
    secret = "hunter2-" * 4
    program = "import os\nkept = []\nfor _ in range(40):\n    kept.append(os.environ['TOKEN'].encode() * 9000)\n"
    assert project.run(program, env={"TOKEN": secret}).top["holder"] == "kept"
    paths = [project.folder / ".leakline", *(project.folder / ".leakline").rglob("*")]
    streams = [path for path in paths if path.suffix == ".lkl"]
    assert len(streams) == 2
    assert all(stat.S_IMODE(path.stat().st_mode) & 0o077 == 0 for path in paths if path.name != ".gitignore")
    assert not any(secret.encode() in path.read_bytes() for path in streams)
    assert subprocess.check_output(["git", "status", "--short"], cwd=project.folder) == b"?? train.py\n"


def test_report_takes_the_latest_recording_or_the_one_named(project):
    assert "leakline run" in project.leakline("report").stderr
    first = project.run(PLAIN_LEAK).report
    (recording,) = (path for path in (project.folder / ".leakline").iterdir() if path.is_dir())
    project.write("for _ in range(40): bytearray(200_000)", name="other.py")
    project.leakline("run", "other.py")
    assert project.leakline("report").report["verdict"] == "healthy"
    assert project.leakline("report", recording).report == first


def test_a_comment_silences_a_finding(project):
    result = project.run(PLAIN_LEAK.replace("200_000))", "200_000))  # leakline: ignore"))
    result.assert_healthy()
    assert "Ignored" in result.report["notes"][0]["text"]


def test_a_python_that_cannot_be_followed_still_runs(project):
    project.write(PLAIN_LEAK, "print('ran')")
    result = project.leakline("run", "--", sys.executable, "-I", "train.py")
    assert (result.status, result.stdout, result.report["verdict"]) == (0, "ran\n", "inconclusive")
    assert "`-I`" in result.report["notes"][0]["text"]
