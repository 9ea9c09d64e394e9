"""What leakline costs besides step time: start-up, memory, disk, pauses, odd programs, and investigations' share."""

import argparse
import json
import os
import statistics
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cgroups

LEAKLINE = [sys.executable, "-m", "leakline", "run", "--html", "report.html", "--json", "report.json"]
ENVIRONMENT = os.environ | {"OMP_NUM_THREADS": "1"}

MILLION_STEPS = """
import torch
model, batch = torch.nn.Linear(8, 8), torch.randn(4, 8)
for step in range(1, 1_000_001):
    model(batch).sum().backward()
    if step in (10_000, 1_000_000):
        print(open("/proc/self/status").read().partition("RssAnon:")[2].split()[0])
"""

# The leak hangs from a library's module, so that only a census of the whole heap finds it.
LARGE_PROCESS = """
import sys, time, torch
from transformers import AutoModel, Trainer
ballast = torch.ones(2 << 30, dtype=torch.uint8)
objects = [[number] for number in range(1000, 1000 + int(sys.argv[1]) // 2)]
model, torch.kept, longest, last = torch.nn.Linear(256, 256), [], 0, time.perf_counter()
for step in range(40):
    torch.kept.append(model(torch.randn(256, 256)).detach())
    now = time.perf_counter()
    longest, last = max(longest, now - last), now
print(longest)
"""

LONG_LIST = """
import time
tokens, kept = [7] * 60_000_000, []
for step in range(40):
    kept.append(bytearray(500_000))
    time.sleep(0.02)
"""

SHORT_CHILDREN = """
import os
index = list(map(list, [()] * 300_000))
for step in range(50):
    if not (pid := os.fork()):
        parts = [bytearray(50_000) for _ in range(20)]
        os._exit(0)
    os.waitpid(pid, 0)
"""

DEEP_RECURSION = """
import sys
sys.setrecursionlimit(100_000)
def descend(depth):
    scratch = bytearray(40_000)
    del scratch
    return descend(depth - 1) + 1 if depth else 0
for step in range(6):
    descend(30_000)
"""

LONG_LEAK = """
import sys, time, torch
model, kept, end = torch.nn.Linear(1024, 1024), [], time.monotonic() + float(sys.argv[1])
while time.monotonic() < end:
    output = model(torch.randn(256, 1024))
    output.sum().backward()
    kept.append(output[:8].detach().clone())
"""


def run(folder: Path, launcher: list[str], source: str, *arguments: str) -> list[str]:
    """The words that the program prints."""
    (folder / "train.py").write_text(source)
    command = [*launcher, "train.py", *arguments]
    done = subprocess.run(command, cwd=folder, env=ENVIRONMENT, capture_output=True, text=True, check=True)
    return done.stdout.split()


def investigations(folder: Path) -> Iterator[dict[str, Any]]:
    """Those of the latest recording. docs/recording.md has the format."""
    for stream in max((folder / ".leakline").glob("2*")).glob("*.lkl"):
        data, at = stream.read_bytes(), 12
        while at < len(data):
            tag, length, _ = struct.unpack_from("<cII", data, at)
            payload, at = data[at + 9 : at + 9 + length], at + 9 + length
            if tag == b"J" and payload.startswith(b'{"investigation"'):
                yield json.loads(payload)["investigation"]


def holder(folder: Path) -> str:
    """The one that the latest report names first."""
    findings = json.loads((folder / "report.json").read_text())["findings"]
    return f"`{findings[0]['holder']}` named" if findings and findings[0]["holder"] else "NO HOLDER"


def start_up(folder: Path) -> None:
    def seconds(launcher: list[str], source: str) -> float:
        start = time.time()
        return float(run(folder, launcher, source + "\nimport time; print(time.time())")[0]) - start

    for what, source, rounds in [("to the first line", "", 21), ("to the end of `import torch`", "import torch", 15)]:
        added = [seconds(LEAKLINE, source) - seconds([sys.executable], source) for _ in range(rounds)]
        low, middle, high = (1000 * figure for figure in statistics.quantiles(added))
        print(f"start-up added {what}: {middle:.0f} ms (quartiles {low:.0f} and {high:.0f}, {rounds} pairs)")


def million_steps(folder: Path) -> None:
    bare, probed = (run(folder, launcher, MILLION_STEPS) for launcher in ([sys.executable], LEAKLINE))
    early, late = ((int(with_it) - int(without)) * 1024 / 1e6 for without, with_it in zip(bare, probed, strict=True))
    print(f"memory added: {early:.1f} MB at step 10,000 and {late:.1f} MB at step 1,000,000")
    largest = max(stream.stat().st_size for stream in folder.rglob("*.lkl"))
    page = (folder / "report.html").stat().st_size
    print(f"a million steps: a recording of {largest / 1e6:.1f} MB, a page of {page / 1e6:.2f} MB")


def pauses(folder: Path) -> None:
    for extra in (0, 1_000_000, 10_000_000):
        (longest,) = run(folder, LEAKLINE, LARGE_PROCESS, str(extra))
        print(f"transformers, 2 GB and {extra:,} more objects: longest step {float(longest):.3f} s, {holder(folder)}")


def long_list(folder: Path) -> None:
    def peak(launcher: list[str], limit: int) -> int:
        with cgroups.limited_to(limit) as cgroup:
            run(folder, cgroup.around(launcher), LONG_LIST)
            return cgroup.peak()

    try:
        bare = peak([sys.executable], 8 << 30)
    except OSError as error:
        print(f"no memory cgroup can be made here, so no peak is measured: {error}")
        return
    for where, limit in [("with room", 8 << 30), ("in a cgroup 5% over the bare peak", bare + bare // 20)]:
        ratio = peak(LEAKLINE, limit) / bare
        print(f"a list of 60 million, {where}: {ratio:.3f} times the bare {bare / 1e6:.0f} MB, {holder(folder)}")


def cliffs(folder: Path, rounds: int = 31) -> None:
    def seconds(launcher: list[str], source: str) -> float:
        start = time.perf_counter()
        run(folder, launcher, source)
        return time.perf_counter() - start

    command = [str(Path(sys.executable).with_name("leakline")), "run"]
    for what, source in [("50 short children", SHORT_CHILDREN), ("a recursion 30,000 deep", DEEP_RECURSION)]:
        pairs = [(seconds([sys.executable], source), seconds(command, source)) for _ in range(rounds)]
        bare, probed = (statistics.median(times) for times in zip(*pairs, strict=True))
        print(f"{what}: {probed:.3f} s, {probed / bare:.2f} times the bare {bare:.3f} s (medians of {rounds})")


def share(folder: Path, seconds: float = 300) -> None:
    # The small survivors would otherwise pin megabytes of freed heap each, and fill the machine before the end.
    run(folder, ["env", "MALLOC_MMAP_THRESHOLD_=131072", *LEAKLINE], LONG_LEAK, str(seconds))
    pauses = [investigation["pause_micros"] / 1e6 for investigation in investigations(folder)]
    print(f"{len(pauses)} investigations took {sum(pauses) / seconds:.2%} of a leaking run of {seconds:g} s")


def main() -> None:
    parts = {part.__name__: part for part in (start_up, million_steps, pauses, long_list, cliffs, share)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    for name in parser.parse_args().parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder))


if __name__ == "__main__":
    main()
