"""Cargo.pins, and the lock file that is made from it."""

import json
import shutil
import subprocess
import sys

import pytest
from harness import ROOT

pytestmark = pytest.mark.skipif(shutil.which("cargo") is None, reason="it needs Rust")

VENDORED = '[source.crates-io]\nreplace-with = "here"\n[source.here]\ndirectory = "vendor"\n'


def publish(workspace, name, version):
    """Puts a crate in a folder that stands in for the registry."""
    folder = workspace / "vendor" / f"{name}-{version}"
    folder.mkdir(parents=True)
    (folder / "Cargo.toml").write_text(f'[package]\nname = "{name}"\nversion = "{version}"\n[lib]\npath = "a.rs"\n')
    (folder / ".cargo-checksum.json").write_text(json.dumps({"files": {}, "package": version.replace(".", "")}))


@pytest.fixture
def workspace(tmp_path):
    """A crate with no lock file, whose one dependency has had a release since it was pinned."""
    shutil.copytree(ROOT / "tools", tmp_path / "tools")
    manifest = '[package]\nname = "a"\nedition = "2024"\n[lib]\npath = "a.rs"\n[dependencies]\nused = "1"\n'
    (tmp_path / "Cargo.toml").write_text(manifest)
    (tmp_path / ".cargo").mkdir()
    (tmp_path / ".cargo/config.toml").write_text(VENDORED)
    publish(tmp_path, "used", "1.0.0")
    subprocess.run(["cargo", "generate-lockfile", "--quiet"], cwd=tmp_path, check=True)
    assert pins(tmp_path, "save").returncode == 0
    (tmp_path / "Cargo.lock").unlink()
    publish(tmp_path, "used", "1.0.1")
    return tmp_path


def pins(workspace, action):
    return subprocess.run([sys.executable, workspace / "tools/pins.py", action], capture_output=True, text=True)


def chosen(workspace):
    return subprocess.check_output(["cargo", "tree", "--quiet", "--locked"], cwd=workspace, text=True)


def test_the_pins_overrule_what_cargo_chose_without_them(workspace):
    subprocess.run(["cargo", "generate-lockfile", "--quiet"], cwd=workspace, check=True)
    assert "used v1.0.1" in chosen(workspace)
    assert pins(workspace, "lock").returncode == 0
    assert "used v1.0.0" in chosen(workspace)


def test_a_dependency_that_is_not_pinned_is_noticed(workspace):
    assert pins(workspace, "check").returncode == 0
    publish(workspace, "added", "2.0.0")
    with open(workspace / "Cargo.toml", "a") as manifest:
        manifest.write('added = "2"\n')
    result = pins(workspace, "check")
    assert (result.returncode, "out of date for added:" in result.stderr) == (1, True)


def test_the_pins_name_no_host():
    assert "://" not in (ROOT / "Cargo.pins").read_text()
