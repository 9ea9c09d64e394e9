"""What works on every system, and what the others say of the rest.

It needs only pytest. On macOS and Windows, run it alone, with `--noconftest`.
"""

import json
import os
import shutil
import socket
import struct
import subprocess
import sys
import zlib

import pytest
from harness import LEAKLINE, PATIENCE, ROOT

IS_LINUX = sys.platform == "linux"
RECORDING = ROOT / "crates/diagnose/tests/data/format-5"
SNAPSHOTS = ROOT / "crates/snapshot/tests/data"
# What that recording was made from.
PROGRAM = (ROOT / "examples/skip_connections.py").read_text()
# On Linux, this makes the package take the other systems' path.
WITHOUT_A_PROBE = "import sys, pytest\nif sys.platform == 'linux': sys.platform = 'freebsd'\n"

elsewhere_only = pytest.mark.skipif(IS_LINUX, reason="Linux has the probe")


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(*command):
    return subprocess.run(command, input="", capture_output=True, encoding="utf-8", timeout=PATIENCE)


def leakline(*words):
    return run(*LEAKLINE, *words)


def report(*words):
    result = leakline(*words, "--format", "json")
    assert result.stdout, result.stderr
    return json.loads(result.stdout)


def write_program(path, newline="\n"):
    path.parent.mkdir(exist_ok=True)
    path.write_text(PROGRAM, newline=newline)
    return path


def copy_recording(folder, **changes):
    """The stored recording, with other fields in its launch."""
    shutil.copytree(RECORDING, folder)
    stream = (folder / "launch.lkl").read_bytes()
    start, frame = 12, struct.Struct("<cII")
    payload = start + frame.size
    end = payload + frame.unpack_from(stream, start)[1]
    launch = json.dumps({"launch": json.loads(stream[payload:end])["launch"] | changes}).encode()
    head = stream[:start] + frame.pack(b"J", len(launch), zlib.crc32(launch)) + launch
    (folder / "launch.lkl").write_bytes(head + stream[end:])
    return head


def test_check_names_a_file_from_the_current_folder(tmp_path):
    write_program(tmp_path / "src/train.py")
    assert [it["location"]["file"] for it in report("check")["findings"]] == ["src/train.py"]
    assert '"uri": "src/train.py"' in leakline("check", "--format", "sarif").stdout
    assert "--- a/src/train.py\n" in leakline("fix", "src").stdout


def test_check_names_a_file_outside_the_current_folder_in_full(tmp_path, monkeypatch):
    path = write_program(tmp_path / "src/train.py").resolve()
    os.mkdir("other")
    monkeypatch.chdir("other")
    assert report("check", "../src")["findings"][0]["location"]["file"] == path.as_posix()
    assert f'"uri": "{path.as_uri()}"' in leakline("check", path, "--format", "sarif").stdout
    assert "wrote" in leakline("fix", "--write", path).stderr


def test_check_leaves_out_what_is_excluded_or_ignored(tmp_path):
    for folder in ("old", "generated", "src"):
        write_program(tmp_path / folder / "train.py")
    (tmp_path / "pyproject.toml").write_text("[tool.leakline]\nexclude = ['old/*.py']")
    (tmp_path / ".gitignore").write_text("/generated\n")
    assert report("check")["summary"] == "1 finding in 1 file"


def test_fix_keeps_line_ends_and_hard_links(tmp_path):
    path = write_program(tmp_path / "train.py", newline="\r\n")
    os.link(path, "other.py")
    assert leakline("fix", "--write", ".").stderr.count("wrote") == 1
    assert path.samefile("other.py")
    assert path.read_bytes().count(b"\n") == path.read_bytes().count(b"\r\n")
    assert leakline("check").returncode == 0
    assert sorted(os.listdir()) == ["other.py", "train.py"]


def test_a_recording_from_another_machine_is_reported_on(tmp_path):
    found = report("report", RECORDING, "--html", "report.html")["findings"][0]
    assert (found["holder"], found["location"]["line"]) == ("main() -> model.encoder.skips", 16)
    assert "encoder.skips" in (tmp_path / "report.html").read_text("utf-8")
    assert "encoder.skips" in leakline("compare", RECORDING, RECORDING).stdout


def test_a_recording_from_another_machine_patches_the_sources_here(tmp_path):
    write_program(tmp_path / "train.py")
    assert leakline("check").returncode == 1
    assert "wrote train.py" in leakline("fix", "--recording", RECORDING, "--write").stderr
    assert leakline("check").returncode == 0


def test_a_recording_from_another_machine_patches_no_other_program(tmp_path):
    (tmp_path / "train.py").write_text("\n" + PROGRAM)
    result = leakline("fix", "--recording", RECORDING, "--write")
    assert (result.returncode, "has changed since the run" in result.stderr) == (2, True)


def test_a_recording_from_another_machine_is_not_run_again(tmp_path):
    write_program(tmp_path / "train.py")
    result = leakline("fix", "--recording", RECORDING, "--verify", "--yes", "--write")
    assert ("it ran in /project, which is not here" if IS_LINUX else "needs Linux") in result.stderr
    assert (result.returncode, (tmp_path / "train.py").read_text()) == (2, PROGRAM)


def test_a_command_line_that_is_not_text_is_read(tmp_path):
    exact = {"command": [{"Unix": list(b"caf\xe9.py")}], "directory": {"Unix": list(b"/project")}}
    copy_recording(tmp_path / "odd", exact=exact)
    assert report("report", "odd") == report("report", RECORDING)


@elsewhere_only
def test_a_recordings_pid_is_not_taken_for_a_process_here(tmp_path):
    folder = tmp_path / ".leakline/2027-01-02T07-35-10.051Z-host-1"
    unfinished = copy_recording(folder, host=socket.gethostname(), pid=os.getpid())
    (folder / "launch.lkl").write_bytes(unfinished)
    assert "may still be running" in leakline("clean", "--yes").stdout
    for stream in folder.iterdir():
        os.utime(stream, (1e9, 1e9))
    assert "deleted 1 recording" in leakline("clean", "--yes").stderr


def test_a_snapshot_is_read():
    assert report("snapshot", SNAPSHOTS / "kept-activations.pickle.xz")["verdict"] == "leak"


@pytest.mark.skipif(sys.platform != "win32", reason="other shells expand wildcards themselves")
def test_wildcards_are_expanded(tmp_path):
    for name in ("a[1].py", "b.py"):
        write_program(tmp_path / name)
    assert report("check", "*.py")["summary"] == "2 findings in 2 files"
    assert report("check", "a[1].py")["summary"] == "1 finding in 1 file"


def test_a_report_replaces_neither_an_input_nor_its_twin(tmp_path):
    (tmp_path / "input.txt").write_text("x = 1")
    assert "one of this command's inputs" in leakline("check", "input.txt", "--json", "./input.txt").stderr
    assert "both name" in leakline("check", "input.txt", "--json", "report", "--html", "./report").stderr
    assert os.listdir() == ["input.txt"]


def test_rules_are_explained_and_commands_completed():
    assert "growing-module-state" in leakline("explain").stdout
    assert "snapshot" in leakline("completions", "powershell").stdout


@elsewhere_only
@pytest.mark.parametrize("line", ["run", "run --steps 5 -- torchrun a.py", "attach 1", "live", "watch --seconds 3 1"])
def test_a_command_that_needs_linux_says_so(line):
    result = leakline(*line.split())
    assert (result.returncode, result.stdout) == (2, "")
    assert f"`leakline {line.split()[0]}` needs Linux" in result.stderr


def test_without_a_probe_a_watched_block_runs_and_has_no_report():
    program = "import leakline\nwith leakline.watch() as w:\n    leakline.step()\n    print('ran')\nw.report"
    result = run(sys.executable, "-c", WITHOUT_A_PROBE + program)
    assert result.stdout == "ran\n"
    assert result.stderr.splitlines()[-1].startswith("RuntimeError: leakline could not watch this block")
    assert "needs Linux" in result.stderr


@pytest.mark.parametrize("call", ["holders()", "why(sys)"])
def test_without_a_probe_a_question_raises(call):
    result = run(sys.executable, "-c", f"{WITHOUT_A_PROBE}import leakline; leakline.{call}")
    assert "RuntimeError: looking into a running program needs Linux" in result.stderr


def test_without_a_probe_only_the_tests_that_need_it_are_skipped(tmp_path):
    tests = "def test_other(): pass\ndef test_leak(assert_no_leak): assert_no_leak(list)"
    (tmp_path / "test_two.py").write_text(tests)
    result = run(sys.executable, "-c", f"{WITHOUT_A_PROBE}pytest.main(['-rs'])")
    assert "1 passed, 1 skipped" in result.stdout
    assert "needs Linux" in result.stdout
