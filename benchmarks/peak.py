"""Sets leakline's account of the peak beside PyTorch's own, and each predicted saving beside the measured one."""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

PROGRAM = Path(__file__).with_name("peak_program.py")
MODELS = ["resnet18", "gpt2", "t5", "unet"]
WORK = ["sgd", "adamw", "evaluate"]
# As MemTracker names them.
PARTS = {"parameters": "Parameter", "gradients": "Gradient", "optimizer state": "Optstate"}
PART_ERROR, SAVING_ERROR = 0.01, 0.15
MIB = 1 << 20


@dataclass
class Row:
    what: str
    stated: int
    measured: int
    error: float
    most_error: float

    @property
    def holds(self) -> bool:
        return abs(self.error) <= self.most_error


def compare(options: list[str], environment: Mapping[str, str], *, remedies: bool = True) -> Iterator[Row]:
    """`options` are the program's."""

    def run(*command: str | Path) -> str:
        done = subprocess.run([sys.executable, *command], env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    with tempfile.TemporaryDirectory() as folder:
        run("-m", "leakline", "run", "-o", folder, "--json", Path(folder, "report.json"), PROGRAM, *options)
        report = json.loads(Path(folder, "report.json").read_text())
    truth = json.loads(run(PROGRAM, *options, "--measure"))
    total, peak = truth["Total"], report["at_peak"]
    stated = {part["what"]: part["bytes"] for part in peak["parts"]} | {"all tensors": peak["tensor_bytes"]}
    for what, name in (PARTS | {"all tensors": "Total"}).items():
        if name in truth:
            # MemTracker counts an optimizer's temporaries as its state.
            in_update = peak["phase"] == "optimizer" and what == "optimizer state"
            amount = stated.get(what, 0) + (stated.get("temporaries", 0) if in_update else 0)
            yield Row(what, amount, truth[name], (amount - truth[name]) / total, PART_ERROR)
    for remedy in report["remedies"] if remedies else []:
        name = "no-foreach" if "foreach" in remedy["change"] else remedy["name"]
        blocks = re.match(r"(?:Checkpoint each (\w+))?", remedy["change"])[1] or ""
        saved = total - json.loads(run(PROGRAM, *options, "--measure", "--remedy", name, "--blocks", blocks))["Total"]
        yield Row(name, remedy["saves_bytes"], saved, remedy["saves_bytes"] / max(saved, 1) - 1, SAVING_ERROR)


def environment_for(device: str, folder: Path) -> dict[str, str]:
    """Without a GPU, `cuda` is the stand-in that the tests use."""
    sys.path.insert(0, str(PROGRAM.parent.parent / "tests"))
    import gpu

    if device == "cpu" or gpu.is_real():
        return dict(os.environ)
    gpu.build_stand_in(folder, gpu.headers())
    return os.environ | gpu.stand_in_environment(folder, folder / "cards")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--work", nargs="+", choices=WORK, default=WORK)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--size", default="2", help="how many times the smallest batch")
    arguments = parser.parse_args()
    misses = 0
    print("| Model | Work | Figure | leakline, MiB | Measured, MiB | Off by |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        environment = environment_for(arguments.device, Path(folder))
        for model, work in ((model, work) for model in arguments.models for work in arguments.work):
            for row in compare([model, work, "--device", arguments.device, "--size", arguments.size], environment):
                figures = f"{row.stated / MIB:.1f} | {row.measured / MIB:.1f} | {row.error:+.1%}"
                print(f"| {model} | {work} | {row.what} | {figures}{'' if row.holds else ' (a miss)'} |", flush=True)
                misses += not row.holds
    sys.exit(misses > 0)


if __name__ == "__main__":
    main()
