"""Run leakline on programs whose answer is known, say what it got wrong, and perhaps keep the recordings.

    python corpus/score.py corpus/cases tests/field
    python corpus/score.py corpus/faults --times 10 --keep corpus/recordings/faults.tar.xz

Activate the environment that holds leakline, torch and the cases' `needs` first. README.md says what counts as right.
"""

import argparse
import fnmatch
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import archive
import tomllib

SCRIPT = "train.py"
VARIANTS = ("leaky", "fixed", "healthy")
RELEASES = Path(__file__).resolve().parent.parent / "target" / "releases"
PATIENCE_SECONDS = 300
RATE_TOLERANCE = 1.5
# Where a case lists the rate of each finding, they must be told apart.
CLOSE_TOLERANCE = 1.1
PROVEN_STEPS = 3
Table = dict[str, Any]


@dataclass
class Trial:
    """One run of one of a case's programs."""

    case: Path
    variant: str
    answer: Table
    name: str
    # The program's file in `case`, and the releases that it needs on its path.
    script: str
    pins: list[str]


@dataclass
class Outcome:
    faults: list[str]
    is_proven: bool
    streams: dict[str, bytes]


def trials(case: Path, times: int) -> list[Trial]:
    answer = {"verdict": "leak"} | tomllib.loads((case / "case.toml").read_text())
    answer["lines"] = [line.replace("leaky.py", SCRIPT) for line in answer.get("lines", [])]
    sound = {"verdict": "healthy", "command": answer.get("command")}
    needs = [need for need in answer.get("needs", []) if "==" in need]
    scripts = {variant: "driver.py" if variant in answer else f"{variant}.py" for variant in VARIANTS}
    return [
        Trial(
            case,
            variant,
            sound if variant == "fixed" else answer,
            f"{case.name}.{variant}.{turn}",
            script,
            answer.get(variant, needs),
        )
        for variant, script in scripts.items()
        if (case / script).exists()
        for turn in range(times)
    ]


def installed(pins: list[str]) -> Path:
    """The folder that has exactly these releases. It is kept for later runs."""
    folder = RELEASES / hashlib.sha256(" ".join(pins).encode()).hexdigest()[:16]
    if pins and not folder.exists():
        install = ["uv", "pip", "install", "--quiet", "--no-deps", "--python", sys.executable, "--target"]
        subprocess.run([*install, folder.with_suffix(".part"), *pins], check=True)
        folder.with_suffix(".part").rename(folder)
    return folder


def prepare(trial: Trial, folder: Path) -> None:
    """Copy the program under a neutral name, without its answer."""
    skipped = shutil.ignore_patterns(*(f"{name}.py" for name in (*VARIANTS, "driver")), "case.toml", "__pycache__")
    shutil.copytree(trial.case, folder, ignore=skipped)
    shutil.copyfile(trial.case / trial.script, folder / SCRIPT)
    for twin in list(folder.rglob("fixed_*.py")):
        (twin.with_name(twin.name.removeprefix("fixed_")) if trial.variant == "fixed" else twin).unlink()


def is_near(rate: int | None, expected: int, tolerance: float) -> bool:
    return 1 / tolerance <= (rate or 0) / expected <= tolerance


def faults(report: Table, answer: Table) -> list[str]:
    findings = report["findings"]
    places = [f"/{it['location']['file']}:{it['location']['line']}" if it["location"] else "" for it in findings]
    if report["verdict"] != answer["verdict"]:
        return [f"{report['verdict']}: {report['summary']} {[it['holder'] for it in findings]}"]
    text = json.dumps([findings, report["notes"], report["summary"]])
    wrong = [f"says {words!r}" for words in answer.get("never_says", []) if words in text]
    wrong += [f"does not say {words!r}" for words in answer.get("says", []) if words not in text]
    if not findings:
        return wrong
    top, rates = findings[0], [it["bytes_per_step"] for it in findings]
    if answer["lines"] and not any(places[0].endswith(f"/{line}") for line in answer["lines"]):
        wrong.append(f"blames {Path(places[0]).name}, not {' or '.join(answer['lines'])}")
    if not re.search(answer.get("holder", ""), top["holder"] or ""):
        wrong.append(f"holder {top['holder']!r} lacks {answer['holder']!r}")
    if len(findings) != answer.get("findings", len(findings)):
        wrong.append(f"findings {[it['holder'] for it in findings]}")
    if answer.get("bytes_per_step") and not is_near(rates[0], answer["bytes_per_step"], RATE_TOLERANCE):
        wrong.append(f"rate {rates[0]}, not {answer['bytes_per_step']}")
    if not all(is_near(*pair, CLOSE_TOLERANCE) for pair in zip(rates, answer.get("rates", []), strict=False)):
        wrong.append(f"rates {rates}")
    return wrong


def run(trial: Trial) -> Outcome:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) / "project"
        prepare(trial, folder)
        leakline = [sys.executable, "-m", "leakline", "run", "--json", "report.json"]
        path = {"PYTHONPATH": str(installed(trial.pins))} if trial.pins else {}
        env = os.environ | {"OMP_NUM_THREADS": "1"} | path
        ended = subprocess.run(
            ["timeout", "--signal=KILL", str(PATIENCE_SECONDS), *leakline, *(trial.answer.get("command") or [SCRIPT])],
            cwd=folder,
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            check=False,
        )
        if ended.returncode != 0:
            return Outcome([f"exit {ended.returncode}: {ended.stderr[-200:]!r}"], False, {})
        report = json.loads((folder / "report.json").read_text())
        wrong = faults(report, trial.answer)
        proven = next((it["proven_bytes"] or 0 for it in report["findings"]), 0)
        is_proven = not wrong and proven > PROVEN_STEPS * trial.answer.get("bytes_per_step", 0)
        return Outcome(wrong, is_proven, archive.neutral_streams(folder, env.get("PYTHONPATH", "")))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folders", nargs="+", type=Path, help="folders of cases")
    parser.add_argument("--only", nargs="+", default=["*"], metavar="PATTERN", help="the runs to make, by name")
    parser.add_argument("--times", type=int, default=1, help="how often to run each program")
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--keep", type=Path, metavar="ARCHIVE", help="store the recordings with their answers")
    args = parser.parse_args()
    cases = [path.parent for folder in args.folders for path in sorted(folder.glob("*/case.toml"))]
    planned = [trial for case in cases for trial in trials(case, args.times)]
    planned = [trial for trial in planned if any(fnmatch.fnmatch(trial.name, pattern) for pattern in args.only)]
    for trial in planned:
        installed(trial.pins)
    leaking: list[Outcome] = []
    sound: list[Outcome] = []
    files: dict[str, bytes] = {}
    with ThreadPoolExecutor(args.jobs) as pool:
        for trial, outcome in zip(planned, pool.map(run, planned), strict=True):
            (leaking if trial.variant == "leaky" else sound).append(outcome)
            if outcome.faults:
                print(f"WRONG {trial.name}: {'; '.join(outcome.faults)}", flush=True)
            kept = outcome.streams | {"answer.json": json.dumps(trial.answer).encode()}
            files |= {f"{trial.name}/{name}": content for name, content in kept.items()}
    if args.keep:
        archive.write(args.keep, files)
    named, left_alone = (sum(not it.faults for it in outcomes) for outcomes in (leaking, sound))
    print(
        f"named {named} of {len(leaking)} leaks ({sum(it.is_proven for it in leaking)} proven), "
        f"left {left_alone} of {len(sound)} sound programs alone"
    )
    return int(named + left_alone < len(planned))


if __name__ == "__main__":
    sys.exit(main())
