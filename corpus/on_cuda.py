"""Run the cases that use `cuda` where there is one, with it and without, and say where leakline's answers differ.

    python corpus/on_cuda.py corpus/cases

A case must give the same verdict, holder and line on both. A rate on the device must be within 2% of what
`torch.cuda.memory_allocated()` gives in a run without leakline. It uses a real GPU if there is one, and otherwise the
stand-in in tests/native/cuda.
"""

import argparse
import ast
import fnmatch
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from score import PATIENCE_SECONDS, SCRIPT, Table, Trial, prepare, trials

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent / "tests"))

import gpu  # noqa: E402

TOLERANCE = 0.02
SETTINGS = {
    "plain": {"CASE_DEVICE": "cuda:0"},
    "second-device": {"CASE_DEVICE": "cuda:1"},
    "expandable": {"CASE_DEVICE": "cuda:0", "PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"},
}


@dataclass
class Comparison:
    setting: str
    # "same", "different", or "not run" if the program fails without leakline too.
    outcome: str
    detail: str = ""
    rate_error: float | None = None


def run(folder: Path, command: list[str], env: dict[str, str]) -> str | None:
    """Returns the program's last error, if it failed."""
    ended = subprocess.run(
        ["timeout", "--signal=KILL", str(PATIENCE_SECONDS), sys.executable, *command],
        cwd=folder,
        env=os.environ | {"OMP_NUM_THREADS": "1"} | env,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        check=False,
    )
    errors = re.findall(r"^[\w.]*Error: .*", ended.stderr, re.MULTILINE)
    return (errors or [f"exit {ended.returncode}"])[-1][:120] if ended.returncode else None


def diagnose(folder: Path, env: dict[str, str]) -> Table | str:
    failure = run(folder, ["-m", "leakline", "run", "--json", "report.json", SCRIPT], env)
    return failure or json.loads((folder / "report.json").read_text())


def answer(report: Table) -> tuple[object, ...]:
    top = next(iter(report["findings"]), {})
    location = top.get("location") or {}
    return report["verdict"], top.get("holder"), location.get("file"), location.get("line")


def is_tie(one: Table, other: Table) -> bool:
    """Whether each names a holder that the other says grows with its own. Chance picks between two of one size."""
    tops = [report["findings"][0] for report in (one, other) if report["findings"]]
    are_alike = len(tops) == 2 and one["verdict"] == other["verdict"]
    return are_alike and all(f"`{a['holder']}` grows with it" in b["why"] for a, b in (tops, tops[::-1]))


def pytorchs_rate(folder: Path, report: Table, env: dict[str, str]) -> float:
    """The slope of the allocated bytes since the growth began. For garbage, that of the longest climb."""
    file, head = report["step_loop"]["file"], report["step_loop"]["line"]
    nodes = ast.walk(ast.parse((folder / file).read_text()))
    loop = next(node for node in nodes if isinstance(node, ast.For | ast.While) and node.lineno == head)
    (folder / "allocated.txt").write_text("")
    run(folder, [SCRIPT], env | {"CASE_LOOP": f"{file}:{head}:{loop.body[0].lineno}"})
    readings = [int(line) for line in (folder / "allocated.txt").read_text().split()]
    top = report["findings"][0]
    climbs: list[list[int]] = [[]]
    for reading in readings[max(1, top["since_step"] - (report["steps"] - len(readings))) :]:
        if report["cleared"]["gc_collect_helps"] and climbs[-1] and reading < climbs[-1][-1] - top["bytes_per_step"]:
            climbs.append([])
        climbs[-1].append(reading)
    longest = max(climbs, key=len)
    return statistics.linear_regression(range(len(longest)), longest).slope


def compare(folder: Path, on_cpu: Table, setting: str, env: dict[str, str]) -> Comparison:
    report = diagnose(folder, env)
    if isinstance(report, str):
        return Comparison(setting, "not run" if run(folder, [SCRIPT], env) else "different", report)
    if answer(report) != answer(on_cpu) and not is_tie(report, on_cpu):
        return Comparison(setting, "different", f"{answer(report)}, and on the CPU {answer(on_cpu)}")
    rate = sum(it["bytes_per_step"] or 0 for it in report["findings"] if it["memory"] == env["CASE_DEVICE"])
    if rate == 0:
        return Comparison(setting, "same")
    expected = pytorchs_rate(folder, report, env)
    error = abs(rate / expected - 1)
    if error > TOLERANCE:
        return Comparison(setting, "different", f"rate {rate}, and by PyTorch {expected:.0f}", error)
    return Comparison(setting, "same", rate_error=error)


def compare_all(trial: Trial, settings: list[str], stand_in: Path | None) -> list[Comparison]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) / "project"
        prepare(trial, folder)
        on_cpu = diagnose(folder, {"CUDA_VISIBLE_DEVICES": ""})
        if isinstance(on_cpu, str):
            return [Comparison(setting, "not run", on_cpu) for setting in settings]
        env = {"PYTHONPATH": str(HERE / "cuda")}
        if stand_in:
            env |= gpu.stand_in_environment(stand_in, Path(scratch) / "cards")
            env |= {"STAND_IN_MIB": "16384", "STAND_IN_CARDS": "2"}
        return [compare(folder, on_cpu, setting, env | SETTINGS[setting]) for setting in settings]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folders", nargs="+", type=Path, help="folders of cases")
    parser.add_argument("--only", nargs="+", default=["*"], metavar="PATTERN", help="the runs to make, by name")
    parser.add_argument("--settings", nargs="+", choices=SETTINGS, default=list(SETTINGS))
    parser.add_argument("--jobs", type=int, default=2)
    args = parser.parse_args()
    cases = [path.parent for folder in args.folders for path in sorted(folder.glob("*/case.toml"))]
    planned = [trial for case in cases for trial in trials(case, 1)]
    planned = [trial for trial in planned if any(fnmatch.fnmatch(trial.name, pattern) for pattern in args.only)]
    planned = [trial for trial in planned if "cuda" in (trial.case / trial.script).read_text()]
    results: list[Comparison] = []
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(args.jobs) as pool:
        stand_in = None if gpu.is_real() else Path(scratch)
        if stand_in:
            gpu.build_stand_in(stand_in, gpu.headers())
        compared = pool.map(lambda trial: compare_all(trial, args.settings, stand_in), planned)
        for trial, comparisons in zip(planned, compared, strict=True):
            results += comparisons
            for it in comparisons:
                if it.outcome != "same":
                    print(f"{it.outcome.upper()} {trial.name}, {it.setting}: {it.detail}", flush=True)
    for setting in args.settings:
        own = [it for it in results if it.setting == setting]
        counts, errors = Counter(it.outcome for it in own), [it.rate_error for it in own if it.rate_error is not None]
        print(
            f"{setting}: {counts['same']} the same, {counts['different']} different, {counts['not run']} not run; "
            f"{len(errors)} rates on the device, off by {max(errors, default=0):.1%} at most"
        )
    return int(any(it.outcome == "different" for it in results))


if __name__ == "__main__":
    sys.exit(main())
