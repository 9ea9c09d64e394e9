"""`--json` and `--html` replace a report, and nothing that the user would miss."""

import json
import os
import shutil
import sys

import pytest
from harness import LEAKLINE, PLAIN_LEAK, ROOT

NOTEBOOK = json.dumps({"cells": [], "metadata": {}, "nbformat": 4})


def command(project, *arguments, **options):
    return project.finish(project.start([*LEAKLINE, *arguments], **options))


def files(project):
    return {path: path.read_bytes() for path in project.folder.rglob("*") if path.is_file()}


def assert_refused(project, *arguments, words, **options):
    before = files(project)
    result = command(project, *arguments, **options)
    assert (result.status, result.stdout) == (2, ""), result.stderr
    assert words in result.stderr
    assert files(project) == before


def test_no_command_replaces_a_source_file(project):
    project.run(PLAIN_LEAK)
    project.write("print('a week of work')", name="a.py")
    shutil.copy(max((ROOT / "crates/snapshot/tests/data").glob("*.xz")), project.folder / "snapshot.xz")
    for name, *rest in [
        ["run", "train.py"],
        ["report"],
        ["watch", str(os.getpid())],
        ["snapshot", "snapshot.xz"],
        ["check", "train.py"],
        ["fix"],
        ["compare", ".leakline", ".leakline"],
    ]:
        for option in ("--json", "--html"):
            assert_refused(project, name, option, "a.py", *rest, words=f"{option} would replace a.py")


@pytest.mark.parametrize(
    ("name", "content", "kind"),
    [
        ("__init__.py", b"", "a source file"),
        ("job", b"#!/bin/sh\n", "a script"),
        ("a.ipynb", b"{}", "a notebook"),
        ("notebook.json", NOTEBOOK.encode(), "a notebook"),
        ("cfg.yaml", b"rate: 1", "a configuration file"),
        ("stream", b"LEAKLINE\1\0\0\0", "a recording"),
        ("rank0.json", b'{"segments": []}', "a memory snapshot"),
        ("model.pt", b"PK\3\4\0\0", "a binary file"),
    ],
)
def test_a_file_is_known_by_its_name_or_content_and_through_links(project, name, content, kind):
    project.write("pass")
    (project.folder / name).write_bytes(content)
    (project.folder / "link.json").symlink_to(name)
    for spelling in (name, "link.json"):
        assert_refused(project, "check", "--json", spelling, "train.py", words=f"{spelling}, which is {kind}")


def test_a_source_file_is_not_replaced_through_a_hard_link(project):
    os.link(project.write("pass", name="a.py"), project.folder / "out.json")
    assert_refused(project, "check", "--json", "out.json", words="hard link")


def test_the_commands_own_inputs_are_refused(project):
    project.write("pass")
    settings = project.write('{"rate": 1}', name="cfg.json")
    (project.folder / "link.json").symlink_to("cfg.json")
    for argument in ("cfg.json", "--config=./cfg.json", "link.json"):
        assert_refused(project, "run", "--json", "cfg.json", "train.py", argument, words="inputs")
    with settings.open() as stdin:
        assert_refused(project, "run", "--json", "cfg.json", "train.py", words="inputs", stdin=stdin)
    job = project.start([sys.executable, "-c", "print(flush=True); input()", "cfg.json"])
    job.stdout.readline()
    assert_refused(project, "watch", "--json", "cfg.json", str(job.pid), words="inputs")
    command(project, "check", "--json", "before.json")
    assert_refused(project, "compare", "--json", "before.json", "before.json", "before.json", words="inputs")


def test_a_forgotten_name_does_not_cost_the_script(project):
    project.write("print('ran')")
    project.write("rate: 1", name="cfg.yaml")
    assert_refused(project, "run", "--json", "train.py", "cfg.yaml", words="as in `--json report.json`")


@pytest.mark.parametrize("other", ["x", "./x", "link"])
def test_json_and_html_cannot_share_a_file(project, other):
    project.write("pass")
    (project.folder / "link").symlink_to("x")
    assert_refused(project, "check", "--json", "x", "--html", other, words="both name")


def test_what_the_program_wrote_is_not_replaced(project):
    project.write("open('results.json', 'w').write('[0.93]')")
    result = command(project, "run", "--json", "results.json", "--html", "page.html", "train.py")
    assert (result.status, (project.folder / "results.json").read_text()) == (2, "[0.93]")
    assert "results.json was written to while leakline ran" in result.stderr
    assert (project.folder / "page.html").exists()


@pytest.mark.parametrize("name", ["out.json", "out.yaml"])
def test_an_earlier_report_and_an_empty_file_are_replaced(project, name):
    project.write("pass")
    page = project.write("", name="page.html")
    for count, summary in enumerate(["no findings in 1 file", "no findings in 2 files"]):
        assert command(project, "check", "--json", name, "--html", "page.html").status == 0
        assert json.loads((project.folder / name).read_text())["summary"] == summary
        assert summary in page.read_text().lower()
        # As a backup by `cp -l` does.
        os.link(page, project.folder / f"backup{count}.html")
        project.write("pass", name="other.py")


def test_a_report_goes_to_stdout_after_what_the_program_printed(project):
    project.write(PLAIN_LEAK, "print('its own')")
    arguments = ["run", "--json", "/dev/stdout", "train.py"]
    log = project.write("earlier\n", name="log")
    with log.open("a") as stdout:
        assert command(project, *arguments, stdout=stdout).status == 0
    for text, start in [(command(project, *arguments).stdout, "its own\n"), (log.read_text(), "earlier\nits own\n")]:
        assert text.startswith(start)
        assert json.loads(text.removeprefix(start))["verdict"] == "leak"


def test_a_report_goes_to_a_fifo_or_an_inherited_pipe(project):
    project.write(PLAIN_LEAK)
    os.mkfifo(project.folder / "fifo")
    reader = project.start(["cat", "fifo"])
    assert command(project, "run", "--json", "fifo", "--html", "/dev/null", "train.py").status == 0
    assert json.loads(project.finish(reader).stdout)["verdict"] == "leak"
    reader = project.start(["cat"])
    pipe = reader.stdin.fileno()
    assert command(project, "run", "--json", f"/dev/fd/{pipe}", "train.py", pass_fds=[pipe]).status == 0
    assert json.loads(project.finish(reader).stdout)["verdict"] == "leak"


def test_a_full_disk_behind_stdout_is_an_error_and_a_reader_that_left_is_not(project):
    project.write("pass")
    with open("/dev/full", "w") as full:
        result = project.leakline("check", "--format", "sarif", stdout=full)
    assert (result.status, result.report["verdict"]) == (2, "healthy")
    assert "cannot write to stdout" in result.stderr
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "w") as pipe:
        assert project.leakline("check", stdout=pipe).status == 0
