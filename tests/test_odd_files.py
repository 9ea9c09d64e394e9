"""`check`, `fix` and `report` on files with odd names, encodings and contents."""

import json
import os
import subprocess

import pytest
from harness import LEAKLINE, PATIENCE, PLAIN_LEAK, TRAINING

KEPT_LOSSES = """
import torch
model = torch.nn.Linear(4, 4)
losses = []
for step in range(60):
    loss = model(torch.randn(4)).sum()  # café
    loss.backward()
    losses.append(loss)
print(sum(losses))
"""
ODD = os.fsdecode(b"caf\xe9")


@pytest.mark.parametrize("name", ["train.py", "a b.py", f"{ODD}/{ODD}.py", 'tab\t".py'], ids=ascii)
@pytest.mark.parametrize(
    "source",
    [
        f"# coding: latin-1{KEPT_LOSSES}".encode("latin-1"),
        KEPT_LOSSES.replace("\n", "\r\n").encode("utf-8-sig"),
        KEPT_LOSSES.replace("# café", "# \f café").rstrip().encode(),
    ],
    ids=["Latin-1", "a mark and CRLF", "a form feed and no last line end"],
)
def test_git_applies_the_diff_as_write_would(project, name, source):
    path = project.write("", name=name)
    path.write_bytes(source)
    diff = subprocess.run([*LEAKLINE, "fix", name], cwd=project.folder, capture_output=True, timeout=PATIENCE).stdout
    subprocess.run(["git", "init", "-q"], cwd=project.folder, check=True)
    subprocess.run(["git", "apply", "--whitespace=nowarn"], cwd=project.folder, input=diff, check=True)
    applied = path.read_bytes()
    path.write_bytes(source)
    assert project.leakline("fix", "--write", name, errors="replace").report["written"]
    assert source != applied == path.read_bytes()


def test_write_keeps_a_hard_link(project):
    path, other = project.write(KEPT_LOSSES), project.folder / "other.py"
    os.link(path, other)
    assert project.leakline("fix", "--write", ".").status == 0
    assert path.samefile(other)
    assert other.read_text().count("losses.append(loss.") == 1
    assert sorted(os.listdir(project.folder)) == ["other.py", "train.py"]


@pytest.mark.skipif(os.getuid() != 0, reason="only root can make a file of another user's")
def test_write_does_not_take_a_file_from_its_owner(project):
    path = project.write(KEPT_LOSSES)
    os.chown(path, 12345, 12345)
    unable_to_give_files_away = ["setpriv", "--bounding-set=-chown", "--inh-caps=-chown"]
    assert project.finish(project.start([*unable_to_give_files_away, *LEAKLINE, "fix", "--write", "."])).status == 0
    assert (path.stat().st_uid, "losses.append(loss." in path.read_text()) == (12345, True)


def test_a_run_under_odd_names_is_verified_and_patched(project):
    project.folder /= ODD
    program = """
        import sys
        assert sys.argv[1] == sys.argv[0][:-3]
        losses = []
        for step in range(60):
            loss = model(torch.randn(256, 64)).square().mean()
            loss.backward(retain_graph=True)
            losses.append(loss)
    """
    path = project.write(TRAINING, program, name=f"{ODD}.py")
    assert project.leakline("run", path.name, ODD).top["holder"] == "losses"
    result = project.leakline("fix", "--verify", "--yes", "--write")
    assert result.report["verified"], result.stderr
    assert "losses.append(loss." in path.read_text()


@pytest.mark.parametrize("subcommand", ["check", "fix"])
def test_it_is_an_error_if_no_file_could_be_checked(project, subcommand):
    assert project.leakline(subcommand, ".").status == 2
    project.write("def broken(:")
    result = project.leakline(subcommand, ".")
    assert result.status == 2
    assert "train.py was not checked" in result.stderr
    project.write("pass", name="sound.py")
    assert project.leakline(subcommand, ".").status == 0


def test_a_hook_may_pass_only_files_that_are_excluded(project):
    project.write(KEPT_LOSSES)
    project.write('[tool.leakline]\nexclude = ["train.py"]', name="pyproject.toml")
    assert project.leakline("check", "train.py").status == 0


@pytest.mark.parametrize("form", ["text", "markdown", "json", "sarif", "github"])
def test_escape_codes_in_a_name_are_never_printed_raw(project, form):
    project.write(KEPT_LOSSES, name="red\x1b[31m\a\n::error::/train.py")
    project.write("def broken(:", name="red\x1b[31m/broken.py")
    result = project.leakline("check", "--format", form)
    assert (result.status, "train.py" in result.stdout) == (1, True)
    assert not any(raw in result.stdout + result.stderr for raw in ["\x1b", "\a", "\n::error::"])


def test_a_notebook_may_hold_what_python_writes_and_json_forbids(project):
    outputs = [{"data": {"application/json": [float("nan"), float("inf"), -float("inf"), "\ud83d"]}}]
    cell = {"cell_type": "code", "source": KEPT_LOSSES + "NaN = 'Infinity'", "outputs": outputs}
    metadata = {"widgets": {"value": float("nan"), "cut off": "\ud83d"}}
    project.write(json.dumps({"cells": [cell], "metadata": metadata, "nbformat": 4}), name="a.ipynb")
    assert project.leakline("check").top["holder"] == "losses"


def test_a_gigabyte_of_zeros_at_a_recordings_end_takes_no_memory(project):
    project.run(PLAIN_LEAK)
    os.truncate(max(project.folder.rglob("*.lkl"), key=os.path.getsize), 1 << 30)
    result = project.finish(project.start(["prlimit", f"--data={200 << 20}", *LEAKLINE, "report"]))
    assert result.status == 0, result.stderr
    assert "cut off or damaged" in result.stdout
    assert "kept" in result.stdout
