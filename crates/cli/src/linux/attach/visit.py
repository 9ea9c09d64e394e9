"""What `leakline attach` runs in the job, in a thread of its own. It leaves no name in the job's modules."""

# These are always loaded, and nothing of the job's can stand in their place.
import _imp
import posix
import sys
from _frozen_importlib import ModuleSpec


def visit(library: bytes, request: bytes, answers: bytes, ticket: int, collected: int) -> None:
    resume_collecting = _imp.create_builtin(ModuleSpec("gc", None)).enable if collected else bool
    try:
        # Releases that cannot attach have their probe in this module.
        if getattr(sys.modules.get("leakline._native"), "is_running", bool)():
            raise RuntimeError("an earlier release of leakline is recording it already")
        path = library.decode(sys.getfilesystemencoding(), "surrogateescape")
        probe = _imp.create_dynamic(ModuleSpec("leakline._probe", None, origin=path))
        _imp.exec_dynamic(probe)
        probe.__file__ = path
        probe.visit(request.decode(), resume_collecting)
    except Exception as error:
        resume_collecting()
        file = posix.open(answers, posix.O_WRONLY | posix.O_APPEND)
        try:
            posix.write(file, f"{ticket} {' '.join(str(error).split()) or repr(error)}\n".encode(errors="replace"))
        finally:
            posix.close(file)
