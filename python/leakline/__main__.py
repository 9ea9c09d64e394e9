"""The `leakline` command. Its start and its end are added to the program's time, so it imports next to nothing."""

import _signal  # type: ignore[import-not-found]  # `signal` would load `enum`, `functools` and `collections`.
import os
import sys

from leakline import _native


def main() -> None:
    # Python's own handler would wait for bytecode that never runs while the extension is at work.
    if _signal.getsignal(_signal.SIGINT) is _signal.default_int_handler:
        _signal.signal(_signal.SIGINT, _signal.SIG_DFL)
    status = _native.main(sys.argv, sys.executable, os.path.join(os.path.dirname(__file__), "_boot"))
    # Exit handlers from a `sitecustomize`, and the prompt that PYTHONINSPECT asks for, are meant for the program.
    os._exit(status)


if __name__ == "__main__":
    main()
