"""The `leakline` command. Its start and its end are added to the program's time, so it imports next to nothing."""

import _signal  # type: ignore[import-not-found]  # `signal` would load `enum`, `functools` and `collections`.
import os
import sys

from leakline import _native


def _with_wildcards_expanded(words: list[str]) -> list[str]:
    """The shells of Windows leave that to each program."""
    import glob

    # Brackets are common in names, and no wildcard there.
    return [name for word in words for name in sorted(glob.glob(word.replace("[", "[[]"))) or [word]]


def main() -> None:
    # Python's own handler would wait for bytecode that never runs while the extension is at work.
    if _signal.getsignal(_signal.SIGINT) is _signal.default_int_handler:
        _signal.signal(_signal.SIGINT, _signal.SIG_DFL)
    words = _with_wildcards_expanded(sys.argv) if sys.platform == "win32" else sys.argv
    status = _native.main(words, sys.executable, os.path.join(os.path.dirname(__file__), "_boot"))
    # Exit handlers from a `sitecustomize`, and the prompt that PYTHONINSPECT asks for, are meant for the program.
    os._exit(status)


if __name__ == "__main__":
    main()
