"""Keeps the versions and checksums of Rust crates in `Cargo.pins`, and makes `Cargo.lock` from them.

A lock file names a registry beside each crate, and the repository names none. `Cargo.pins` is the lock file without
those lines. Cargo takes such a crate for a local one that has gone, and forgets its version, so they must be put back.
"""

import argparse
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PINS, LOCK = ROOT / "Cargo.pins", ROOT / "Cargo.lock"
HEADER = "# `make pins` writes this file, and tools/pins.py makes Cargo.lock from it.\n"
# Only a crate from the registry has a checksum.
CRATE = re.compile(r'^name = "(.+)"\nversion = "(.+)"\n(?:source = .+\n)?checksum = "(.+)"$', re.MULTILINE)


def lock() -> None:
    """Make Cargo.lock from the pins, unless it has just those crates already."""
    if not LOCK.exists() or _differences():
        source = f'\nsource = "{_registry()}"'
        LOCK.write_text(_body(PINS).replace("\nchecksum = ", source + "\nchecksum = "), "utf-8")


def save() -> None:
    """Pin what Cargo.lock has now."""
    PINS.write_text(HEADER + re.sub(r'(?m)^source = "registry\+.+\n', "", _body(LOCK)), "utf-8")


def check() -> None:
    """Fail if the manifests need other crates than the pinned ones."""
    lock()
    _cargo("update", "--workspace", "--quiet")
    if differences := _differences():
        sys.exit(f"Cargo.pins is out of date for {', '.join(differences)}: run `make pins UPDATE=--workspace`")


def _differences() -> list[str]:
    pinned, locked = (set(CRATE.findall(_body(file))) for file in (PINS, LOCK))
    return sorted({name for name, _, _ in pinned ^ locked})


def _body(file: Path) -> str:
    return re.sub(r"(?m)^#.*\n", "", file.read_text("utf-8"))


def _registry() -> str:
    """Cargo's own name for its default registry. Without `--no-deps`, asking would choose versions."""
    packages = json.loads(_cargo("metadata", "--no-deps", "--format-version=1"))["packages"]
    sources: list[str] = [needed["source"] or "" for package in packages for needed in package["dependencies"]]
    return next(source for source in sources if source.startswith("registry+"))


def _cargo(*words: str) -> bytes:
    cargo = shutil.which("cargo") or sys.exit("building leakline needs Rust, and `cargo` is not on the PATH")
    return subprocess.run([cargo, *words], cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout


if __name__ == "__main__":
    actions = {"lock": lock, "save": save, "check": check}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=actions)
    actions[parser.parse_args().action]()
