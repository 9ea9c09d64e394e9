"""Starts and ends the probe in this process."""

import atexit
import opcode
import os
import sys

from leakline import _native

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
    error = getattr(sys, "last_value", None)
    kinds = [kind.__name__ for kind in type(error).__mro__]
    message = error.args[0] if isinstance(error, RuntimeError) and error.args else None
    said_so = isinstance(message, str) and any(words in message for words in ("out of memory", "can't allocate memory"))
    _native.finish(
        None if error is None else kinds[0], said_so or "MemoryError" in kinds or "OutOfMemoryError" in kinds
    )
