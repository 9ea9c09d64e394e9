"""Run `leakline check` on public repositories, and say what a change to it adds or loses.

    python corpus/ecosystem.py fixes CHECKOUTS --list development
    python corpus/ecosystem.py repositories CHECKOUTS --baseline old-venv/bin/leakline

CHECKOUTS holds a git clone of each repository at `owner/name`. Nothing is downloaded, and none of their code is run.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomllib

LISTS = Path(__file__).resolve().parent / "ecosystem"
LISTS_OF_FIXES = ("development", "held-back", "unseen")
Table = dict[str, Any]


class UnavailableError(Exception):
    """A repository or a commit is not among the checkouts."""


@dataclass(frozen=True, order=True)
class Flag:
    """A finding, or a likely one."""

    path: str
    line: int
    rule: str
    is_likely: bool

    def __str__(self) -> str:
        return f"{self.path}:{self.line} {self.rule}{' (likely)' if self.is_likely else ''}"


def entries(name: str, table: str) -> list[Table]:
    return tomllib.loads((LISTS / f"{name}.toml").read_text())[table]


def export(checkouts: Path, repository: str, commit: str, sources: Path) -> Path:
    """The Python files of one commit, in a folder under `sources`. The clone is only read."""
    folder = sources / repository / commit.replace("^", "-parent")
    if folder.is_dir():
        return folder
    clone = checkouts / repository
    if not clone.is_dir():
        raise UnavailableError(f"there is no {clone}")
    archive = subprocess.run(["git", "-C", clone, "archive", commit, "*.py"], capture_output=True, check=False)
    if archive.returncode != 0:
        raise UnavailableError(archive.stderr.decode(errors="replace").strip())
    partial = folder.with_suffix(".partial")
    # The search for imported modules stops at a `.git`.
    (partial / ".git").mkdir(parents=True, exist_ok=True)
    subprocess.run(["tar", "--extract", "--directory", partial], input=archive.stdout, check=True)
    return partial.rename(folder)


def flags(leakline: str, folder: Path, path: str = ".") -> set[Flag]:
    command = [leakline, "check", "--format", "json", path]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    # A file that cannot be parsed gives an error and a report, and counts as a miss.
    if not result.stdout:
        sys.exit(f"{leakline} failed in {folder}: {result.stderr.strip()}")
    report = json.loads(result.stdout)
    return {
        Flag(finding["location"]["file"], finding["location"]["line"], finding["rule"], is_likely=key == "likely")
        for key in ("findings", "likely")
        for finding in report.get(key, [])
    }


def show_change(before: set[Flag], after: set[Flag]) -> None:
    for flag in sorted(before ^ after):
        print(f"  {'+' if flag in after else '-'} {flag}")


def score_fixes(args: argparse.Namespace, sources: Path) -> int:
    """Checks the one file that each commit mends, as it was before. Returns how many commits were unavailable."""
    fixes = entries(args.list, "fix")
    certain = likely = unavailable = 0
    for fix in fixes:
        name = f"{fix['repository']}@{fix['commit'][:9]}"
        try:
            folder = export(args.checkouts, fix["repository"], fix["commit"] + "^", sources)
        except UnavailableError as error:
            print(f"skipped {name}: {error}")
            unavailable += 1
            continue
        found = flags(args.leakline, folder, fix["path"])
        right = [flag for flag in found if flag.path == fix["path"] and flag.line in fix["lines"]]
        outcome = "missed" if not right else "likely" if all(flag.is_likely for flag in right) else "found"
        certain += outcome == "found"
        likely += outcome == "likely"
        print(f"{outcome:7} {name} {fix['path']} ({fix['kind']})")
        if args.baseline:
            show_change(flags(args.baseline, folder, fix["path"]), found)
    print(f"flagged {certain + likely} of {len(fixes) - unavailable}: {certain} as findings, {likely} as likely")
    return unavailable


def score_repositories(args: argparse.Namespace, sources: Path) -> int:
    """Checks whole repositories and sorts the flags by their labels. Returns how many were unavailable."""
    counts = {(is_likely, label): 0 for is_likely in (False, True) for label in ("true", "false", "unlabelled")}
    lines = unavailable = 0
    for entry in entries(args.list, "repository"):
        try:
            folder = export(args.checkouts, entry["name"], entry["commit"], sources)
        except UnavailableError as error:
            print(f"skipped {entry['name']}: {error}")
            unavailable += 1
            continue
        lines += sum(file.read_bytes().count(b"\n") for file in folder.rglob("*.py") if file.is_file())
        found = flags(args.leakline, folder)
        labels = {place: label for label in ("true", "false") for place in entry.get(label, [])}
        print(entry["name"])
        for flag in sorted(found):
            label = labels.get(f"{flag.path}:{flag.line}", "unlabelled")
            counts[flag.is_likely, label] += 1
            if label != "true" and not args.baseline:
                print(f"  {label}: {flag}")
        if args.baseline:
            show_change(flags(args.baseline, folder), found)
    for is_likely, heading in ((False, "findings"), (True, "likely")):
        parts = ", ".join(f"{count} {label}" for (kind, label), count in counts.items() if kind == is_likely)
        print(f"{heading} in {lines:,} lines: {parts}")
    return unavailable


def program(name: str) -> str:
    found = shutil.which(name)
    if found is None:
        raise argparse.ArgumentTypeError(f"{name} is not a program")
    return str(Path(found).absolute())


def main() -> None:
    common = argparse.ArgumentParser(add_help=False)
    common.add_argument("checkouts", type=Path)
    common.add_argument("--leakline", type=program, default="leakline", help="the build to score")
    common.add_argument("--baseline", type=program, help="another build; prints what was added (+) and lost (-)")
    common.add_argument("--sources", type=Path, help="keep the exported files here, to read them or to save time")
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)
    fixes = commands.add_parser("fixes", parents=[common], help="commits that fixed a leak")
    fixes.add_argument("--list", choices=LISTS_OF_FIXES, default=LISTS_OF_FIXES[0])
    fixes.set_defaults(score=score_fixes)
    repositories = commands.add_parser("repositories", parents=[common], help="training code, for false findings")
    repositories.add_argument("--list", default="repositories", help="another list in corpus/ecosystem")
    repositories.set_defaults(score=score_repositories)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        unavailable = args.score(args, args.sources or Path(scratch))
    if unavailable:
        sys.exit(f"the totals leave out {unavailable} that the checkouts lack")


if __name__ == "__main__":
    main()
