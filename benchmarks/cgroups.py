"""A real memory cgroup, made under the caller's own."""

import contextlib
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Cgroup:
    folder: Path
    peak_file: str

    def around(self, command: list[str]) -> list[str]:
        """`command`, to be started inside the cgroup."""
        return ["sh", "-c", 'echo $$ > "$0" && exec "$@"', str(self.folder / "cgroup.procs"), *command]

    def peak(self) -> int:
        return int((self.folder / self.peak_file).read_text())


@contextlib.contextmanager
def limited_to(limit: int) -> Iterator[Cgroup]:
    """Raises OSError where the caller may not make one."""
    own = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    if "memory" in own:
        parent = Path(f"/sys/fs/cgroup/memory{own['memory']}")
        limit_file, peak_file = "memory.limit_in_bytes", "memory.max_usage_in_bytes"
    else:
        parent, limit_file, peak_file = Path(f"/sys/fs/cgroup{own.get('', '')}"), "memory.max", "memory.peak"
    folder = parent / f"leakline-{os.getpid()}-{time.monotonic_ns()}"
    folder.mkdir()
    try:
        # A folder that is no cgroup has no such file.
        with (folder / limit_file).open("r+") as file:
            file.write(str(limit))
        yield Cgroup(folder, peak_file)
    finally:
        folder.rmdir()
