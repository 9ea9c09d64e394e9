"""Starts the probe in every Python process under `leakline run`, and then steps aside.

Any Python may import this, so it keeps to what Python 2.7 can run, and has its types in comments.
"""

import os
import sys

_BOOT = os.path.dirname(os.path.abspath(__file__))


def _attach():  # type: () -> None
    if sys.version_info[:2] < (3, 10) or sys.implementation.name != "cpython":
        raise RuntimeError("it needs CPython 3.10 or newer")
    if "t" in sys.abiflags:
        raise RuntimeError("it does not support free-threaded builds of Python")
    # These are always loaded. Their public home, `importlib`, would bring a dozen modules into every process.
    from _frozen_importlib import module_from_spec
    from _frozen_importlib_external import PathFinder

    # By its path, since this may be another environment than the one that leakline is installed in.
    spec = PathFinder.find_spec("leakline", [os.path.dirname(os.path.dirname(_BOOT))])
    if spec is None or spec.loader is None:
        raise RuntimeError("its package is missing")
    package = sys.modules["leakline"] = module_from_spec(spec)
    spec.loader.exec_module(package)
    if "LEAKLINE_TRIAL" in os.environ:
        from leakline import _trial

        _trial.prepare(os.environ["LEAKLINE_TRIAL"])
    from leakline import _probe

    _probe.start(None)


def _is_rays_own():  # type: () -> bool
    """Its agents and monitors run none of the user's code, and the script that sets up a worker only starts another."""
    script = (getattr(sys, "argv", None) or [""])[0]
    return "-packages/ray/" in script and not script.endswith("/default_worker.py")


def _leave_note(line):  # type: (str) -> None
    """`leakline run` prints it afterwards. This process's stderr may be a pipe that the program reads."""
    import json

    folder = json.loads(os.environ["LEAKLINE_SETTINGS"])["folder"]
    folder = bytes(bytearray(folder)) if isinstance(folder, list) else folder.encode("utf-8")
    notes = os.open(folder + b"/unfollowed.txt", os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
    try:
        os.write(notes, line if isinstance(line, bytes) else line.encode("utf-8", "replace"))
    finally:
        os.close(notes)


def _run_the_users_own():  # type: () -> None
    ours = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        # Python 2 has the name only in the message.
        if getattr(error, "name", str(error).rpartition(" ")[2]) != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", ours)


# Not `abspath`, which fails on a relative entry if the working folder has been deleted.
sys.path[:] = [entry for entry in sys.path if os.path.normpath(entry) != _BOOT]
if "LEAKLINE_SETTINGS" in os.environ and not _is_rays_own():
    try:
        _attach()
    except Exception as error:
        _line = "cannot follow " + sys.executable + ": " + str(error) + "\n"
        try:
            _leave_note(_line)
        except Exception:
            if sys.stderr is not None:
                sys.stderr.write("leakline: " + _line)
_run_the_users_own()
