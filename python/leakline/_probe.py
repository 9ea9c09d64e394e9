"""Starts and ends the probe in this process."""

import atexit
import opcode
import os
import sys

from leakline import _native

# Causes can form a circle.
_MOST_CAUSES = 8
_registered = False


def start(folder: "str | None") -> None:
    """Record in `folder`, or with None where `leakline run` has asked."""
    global _registered
    interpreter = {
        "version": sys.version.split()[0],
        "opcodes": list(opcode.opmap.items()),
        "standard_library": _folder_of(opcode.__file__),
        "own_folder": _folder_of(__file__),
        # multiprocessing starts its children with a text of its own.
        "runs_text": sys.argv[:1] == ["-c"] and "--multiprocessing-fork" not in sys.argv,
    }
    _native.start(interpreter, folder)
    if not _registered:
        _registered = True
        os.register_at_fork(before=_native.before_fork, after_in_child=_native.after_fork)
        atexit.register(_at_exit)


def _folder_of(file: str) -> str:
    """With U+FFFD for each byte that is not UTF-8, as the probe reads the names of files."""
    return os.path.join(os.path.dirname(file), "").translate(dict.fromkeys(range(0xDC80, 0xDD00), 0xFFFD))


def _at_exit() -> None:
    error = cause = getattr(sys, "last_value", None)
    chain: list[dict[str, object]] = []
    while isinstance(cause, BaseException) and len(chain) < _MOST_CAUSES:
        chain.append(_describe(cause))
        cause = cause.__cause__
    _native.finish(None if error is None else type(error).__name__, chain)


def _describe(error: BaseException) -> dict[str, object]:
    frames, entry = [], error.__traceback__
    while entry is not None:
        code = entry.tb_frame.f_code
        frames.append((code.co_filename, max(entry.tb_lineno or 0, 0), code.co_name))
        entry = entry.tb_next
    return {
        "classes": [f"{kind.__module__}.{kind.__name__}" for kind in type(error).__mro__],
        # `str(error)` would run the program's code.
        "message": error.args[0] if error.args and isinstance(error.args[0], str) else "",
        "traceback": frames,
    }
