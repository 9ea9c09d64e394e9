"""Step time under leakline and under memray, over the bare run's.

The three runs of a round are alive together and take turns of about a tenth of a second, so that a machine whose speed
drifts slows all of them alike. Between its turns a run is stopped, with its workers.
Every step is counted, with the investigations that fall in it.
"""

import argparse
import os
import signal
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

WORKLOAD = str(Path(__file__).with_name("workload.py"))
STEPS_IN_TURN = {"mlp": 200, "resnet18": 1, "transformer": 1, "loader": 4}
STEPS_IN_TURN_ON_DEVICE = 20
# glibc moves these thresholds as a run goes, so two runs of one program may differ in their page faults.
STEADY_HEAP = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(1 << 30)}
ENVIRONMENT = os.environ | STEADY_HEAP | {"OMP_NUM_THREADS": "1"}
TOOLS = {
    "bare": [],
    "leakline": ["-m", "leakline", "run"],
    "memray": ["-m", "memray", "run", "--quiet", "--force", "--output", "memray.bin"],
}


def one_turn(run: subprocess.Popen) -> float:
    os.killpg(run.pid, signal.SIGCONT)
    run.stdin.write(b"\n")
    seconds = float(run.stdout.readline())
    os.killpg(run.pid, signal.SIGSTOP)
    return seconds


def one_round(tools: list[str], workload: list[str], seconds: float) -> dict[str, float]:
    """Each tool's time for the steps that take the bare run `seconds`."""
    with tempfile.TemporaryDirectory() as folder:
        runs = {
            tool: subprocess.Popen(
                [sys.executable, *TOOLS[tool], WORKLOAD, *workload],
                cwd=folder,
                env=ENVIRONMENT,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                bufsize=0,
                start_new_session=True,
            )
            for tool in tools
        }
        for tool, run in runs.items():
            if run.stdout.readline() != b"ready\n":
                sys.exit(f"the workload did not start under {tool}")
            os.killpg(run.pid, signal.SIGSTOP)
        totals = dict.fromkeys(tools, 0.0)
        try:
            while totals["bare"] < seconds:
                for tool in tools:
                    totals[tool] += one_turn(runs[tool])
                tools = tools[1:] + tools[:1]
        finally:
            for run in runs.values():
                os.killpg(run.pid, signal.SIGCONT)
                run.communicate()
    return totals


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(STEPS_IN_TURN), help="workloads")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=20, help="of the bare run's steps in a round")
    parser.add_argument("--tools", nargs="+", choices=list(TOOLS)[1:], default=list(TOOLS)[1:])
    parser.add_argument("--only", choices=["healthy", "leaking"])
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    print(f"step time over bare: median (least to most) of {arguments.rounds} rounds of {arguments.seconds:g} s")
    for name in arguments.names:
        for health in [arguments.only] if arguments.only else ["healthy", "leaking"]:
            steps = STEPS_IN_TURN[name] if arguments.device == "cpu" else STEPS_IN_TURN_ON_DEVICE
            workload = [name, str(steps), "--device", arguments.device, *["--leak"] * (health == "leaking")]
            tools = ["bare", *arguments.tools]
            rounds = [one_round(tools, workload, arguments.seconds) for _ in range(arguments.rounds)]
            line = f"{name:12} {health:8}"
            for tool in arguments.tools:
                ratios = [totals[tool] / totals["bare"] for totals in rounds]
                line += f"  {tool} {statistics.median(ratios):.3f} ({min(ratios):.3f} to {max(ratios):.3f})"
            print(line, flush=True)


if __name__ == "__main__":
    main()
