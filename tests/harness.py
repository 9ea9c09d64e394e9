"""Runs programs in real child processes, with leakline and without."""

import json
import os
import platform
import select
import signal
import subprocess
import sys
import textwrap
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
LEAKLINE = [sys.executable, "-m", "leakline"]
# Only a guard against a hang: no test judges speed. Under emulation everything takes longer.
PATIENCE = int(os.environ.get("LEAKLINE_TEST_PATIENCE", "240"))
PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
SYSTEM_CALLS = {
    "x86_64": {"clone": 56, "ptrace": 101, "rt_sigaction": 13},
    "aarch64": {"clone": 220, "ptrace": 117, "rt_sigaction": 134},
}.get(platform.machine(), {})

# A model and its step, for programs that differ only in what they keep.
TRAINING = """
import torch
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 64))

def train_step():
    batch = torch.randn(256, 64)
    output = model(batch)
    loss = (output - batch).square().mean()
    model.zero_grad()
    loss.backward()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter -= 0.1 * parameter.grad
    return output, loss
"""
OUTPUT_BYTES = 256 * 64 * 4

# A layer for models whose modules matter.
BLOCK = """
import torch
from torch import nn

class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(128)
        self.mlp = nn.Sequential(nn.Linear(128, 512), nn.GELU(), nn.Linear(512, 128))

    def forward(self, x):
        return x + self.mlp(self.norm(x))
"""

# For tests that are not about tensors, and need not wait for `import torch`.
PLAIN_LEAK = """
kept = []
for step in range(40):
    kept.append(bytearray(200_000))
"""

# Does `work` at each step, until its input is closed.
UNTIL_CLOSED = """
import select, sys
kept = []
print(flush=True)
while not select.select([sys.stdin], [], [], 0.03)[0]:
    {work}
"""


@dataclass
class Result:
    status: int
    stdout: str
    stderr: str
    report: dict | None

    @property
    def top(self):
        assert self.report["verdict"] in ("leak", "out-of-memory"), self.stderr
        return self.report["findings"][0]

    def assert_healthy(self):
        assert (self.status, self.report["verdict"], self.report["findings"]) == (0, "healthy", []), self.stderr


def assert_finding(finding, *, holder, line, rate=None):
    """`line` is a part of the text of the line that must be blamed."""
    assert holder in finding["holder"], finding
    assert line in finding["location"]["source"], finding
    assert rate is None or 1 / 1.5 <= finding["bytes_per_step"] / rate <= 1.5, finding


def build_library(source, library, *flags):
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source, *flags], check=True)


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return value


def read_soon(pipe):
    """What a running process writes next."""
    assert select.select([pipe], [], [], PATIENCE)[0], "nothing was written"
    return os.read(pipe.fileno(), 4096).decode()


class Project:
    """A folder with a program in it."""

    def __init__(self, folder):
        self.folder = folder
        self.environment = os.environ | {"OMP_NUM_THREADS": "1"}
        self.started = []

    def close(self):
        """A test that fails must not leave a leaking program behind."""
        for process in self.started:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()

    def write(self, *parts, name="train.py"):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(textwrap.dedent(part) for part in parts))
        return path

    def start(self, command, env=None, **options):
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
        environment = self.environment | (env or {})
        process = subprocess.Popen(
            command, cwd=self.folder, env=environment, text=True, start_new_session=True, **streams
        )
        self.started.append(process)
        return process

    def finish(self, process, stdin=""):
        stdout, stderr = process.communicate(stdin, PATIENCE)
        path = self.folder / "report.json"
        report = json.loads(path.read_text()) if path.exists() else None
        path.unlink(missing_ok=True)
        return Result(process.returncode, stdout, stderr, report)

    def start_leakline(self, subcommand, *arguments, **options):
        return self.start([*LEAKLINE, subcommand, "--json", "report.json", *arguments], **options)

    def leakline(self, subcommand, *arguments, stdin="", **options):
        """Run a subcommand, and collect its JSON report."""
        return self.finish(self.start_leakline(subcommand, *arguments, **options), stdin)

    def run(self, *parts, options=(), **more):
        """Write train.py from `parts`, and run it under leakline."""
        self.write(*parts)
        return self.leakline("run", *options, "train.py", **more)

    def start_run(self, *parts, options=(), name="train.py"):
        """Start a program that has UNTIL_CLOSED under leakline, and return once it is about to take its first step."""
        self.write(*parts, name=name)
        process = self.start([*LEAKLINE, "run", *options, name])
        process.stdout.readline()
        return process

    def bare(self, *arguments, stdin="", **options):
        """Run Python without leakline; by default, train.py."""
        return self.finish(self.start([sys.executable, *(arguments or ["train.py"])], **options), stdin)
