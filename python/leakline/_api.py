"""The Python API."""

import contextlib
import linecache
import os
import shutil
import sys
import tempfile
import threading
from collections.abc import Iterator

from leakline import _native
from leakline._results import Holder, Report

if sys.platform == "linux":
    from leakline import _probe
else:
    from leakline import _no_probe as _probe


class _Users:
    """Runs the probe while anything here needs it, unless `leakline run` already does."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.count = 0
        self.folder: str | None = None
        self.pid = 0

    @contextlib.contextmanager
    def probing(self) -> Iterator[None]:
        with self.lock:
            if not _probe.is_running():
                self._start()
            self.count += 1
        try:
            yield
        finally:
            with self.lock:
                self.count -= 1
                if self.count == 0 and self.folder is not None and self.pid == os.getpid():
                    _probe.finish()
                    shutil.rmtree(self.folder, ignore_errors=True)
                    self.folder = None

    def _start(self) -> None:
        folder = self.folder or tempfile.mkdtemp(prefix="leakline-")
        try:
            _probe.start(folder)
        except RuntimeError:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        self.folder, self.pid = folder, os.getpid()


_users = _Users()


def _cells() -> dict[str, tuple[str, list[str]]]:
    """Each notebook cell's name and lines, by the file name that its code was compiled under."""
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    counts = getattr(getattr(shell, "compile", None), "_filename_map", {})
    return {file: (f"In[{count}]", linecache.getlines(file)) for file, count in counts.items()}


class Watch:
    """Watches the code in a `with` block. Made by `watch()`."""

    def __init__(self) -> None:
        self._exits = contextlib.ExitStack()
        self._start: int | None = None
        self._report: Report | None = None
        self._failure = "the report is ready when the `with` block has ended"

    @property
    def report(self) -> Report:
        """The diagnosis, once the block has ended."""
        if self._report is None:
            raise RuntimeError(self._failure)
        return self._report

    def __enter__(self) -> "Watch":
        try:
            self._exits.enter_context(_users.probing())
            self._start = _probe.open_window()
        except (OSError, RuntimeError) as error:
            self._fail(error)
        return self

    def __exit__(self, *exception: object) -> None:
        with self._exits:
            start, self._start = self._start, None
            try:
                self._report = None
                if start is not None:
                    self._report = Report(_native.diagnose(_probe.close_window(), start, _cells()))
            except RuntimeError as error:
                self._fail(error)

    def _fail(self, error: Exception) -> None:
        """The watched code goes on whatever happens to leakline."""
        self._failure = f"leakline could not watch this block: {error}"
        print(self._failure, file=sys.stderr)


def watch() -> Watch:
    """Diagnose the loop in a block: `with leakline.watch() as w: ...`, and then `w.report`."""
    return Watch()


def step() -> None:
    """Mark the end of a step, in place of the loop that leakline would pick. Does nothing unless it is watching."""
    _probe.step()


def holders(count: int = 10) -> list[Holder]:
    """The variables that hold the most memory now, largest first."""
    with _users.probing():
        return [Holder(*fields) for fields in _probe.holders(count)]


def why(target: object) -> list[Holder]:
    """The paths that keep `target` alive; for a tensor, also the views and graphs that keep its storage."""
    with _users.probing():
        return [Holder(*fields) for fields in _probe.why(id(target))]
