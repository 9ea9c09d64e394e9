"""The programs in tests/field: each leak is named with its holder, line and rate, and each sound one left alone."""

import importlib.metadata
import os
import re
import shutil
import sys

import pytest
from harness import ROOT

tomllib = pytest.importorskip("tomllib")

CASES = {path.parent.name: tomllib.loads(path.read_text()) for path in sorted(ROOT.glob("tests/field/*/case.toml"))}
LEAKING = [name for name, case in CASES.items() if case["verdict"] == "leak"]


def run(project, name, variant):
    for package in CASES[name]["needs"]:
        if not list(importlib.metadata.distributions(name=package)):
            pytest.skip(f"{package} is not installed")
    shutil.copytree(ROOT / "tests/field" / name, project.folder, dirs_exist_ok=True)
    return project.leakline("run", f"{variant}.py")


@pytest.mark.parametrize("name", LEAKING)
def test_the_leak_is_named(project, name):
    case, result = CASES[name], run(project, name, "leaky")
    location = result.top["location"]
    assert f"{os.path.basename(location['file'])}:{location['line']}" in case["lines"], result.stderr
    # Since Python 3.14 a StringIO's text is in no object, so it has no holder.
    if sys.version_info < (3, 14) or name != "log-handler-writes-to-string-buffer":
        assert re.search(case["holder"], result.top["holder"]), result.stderr
    assert 1 / 1.5 <= result.top["bytes_per_step"] / case["bytes_per_step"] <= 1.5, result.stderr


# A library takes long to import, and has a sound program of its own.
@pytest.mark.parametrize("name", [name for name in CASES if name not in LEAKING or not CASES[name]["needs"]])
def test_the_sound_program_is_left_alone(project, name):
    run(project, name, "fixed" if name in LEAKING else "healthy").assert_healthy()
