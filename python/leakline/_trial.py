"""A rerun for `leakline fix --verify`: patched sources stand in for the user's, and results are noted."""

import importlib.machinery
import importlib.util
import io
import os
import struct
import sys
import threading
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any

_RUN_MAIN = "import leakline._trial; leakline._trial.run_main()"
_patches: dict[str, str] = {}


def prepare(folder: str) -> None:
    with open(os.path.join(folder, "patches"), "rb") as file:
        for number, path in enumerate(file.read().split(b"\0")[:-1]):
            _patches[os.fsdecode(path)] = os.path.join(folder, str(number))
    if os.path.realpath(sys.argv[0]) in _patches:
        # The interpreter reads its script by itself, past every hook.
        options = sys.orig_argv[: len(sys.orig_argv) - len(sys.argv)]
        os.execv(sys.executable, [*options, "-c", _RUN_MAIN, *sys.argv])
    _substitute_sources()
    if os.environ.get("RANK", "0") == "0":
        sys.meta_path.insert(0, _AfterTorch(lambda torch: _note_results(torch, folder)))


def _compiled(path: str) -> types.CodeType:
    with open(_patches[os.path.realpath(path)], "rb") as file:
        return compile(file.read(), path, "exec", dont_inherit=True)


def run_main() -> None:
    del sys.argv[0]
    path, main = os.path.abspath(sys.argv[0]), sys.modules["__main__"]
    sys.path[0] = os.path.dirname(os.path.realpath(path))
    del main.leakline
    main.__file__ = path
    exec(_compiled(path), vars(main))


def _substitute_sources() -> None:
    loader: Any = importlib.machinery.SourceFileLoader
    get_code, open_code = loader.get_code, io.open_code

    # Going round the bytecode cache keeps the patch out of the user's __pycache__.
    def get_patched_code(self: Any, name: str) -> Any:
        return _compiled(self.path) if os.path.realpath(self.path) in _patches else get_code(self, name)

    loader.get_code = get_patched_code
    # A spawned worker reads the main script through this.
    io.open_code = lambda path: open_code(_patches.get(os.path.realpath(path), path))


class _AfterTorch:
    """Calls back once `import torch` has finished."""

    def __init__(self, then: Callable[[Any], None]) -> None:
        self.then = then

    def find_spec(self, name: str, path: object = None, target: object = None) -> importlib.machinery.ModuleSpec | None:
        spec = importlib.machinery.PathFinder.find_spec(name) if name == "torch" else None
        if spec is not None:
            loader: Any = spec.loader
            execute = loader.exec_module
            loader.exec_module = lambda module: (execute(module), self.then(module))
        return spec


def _note_results(torch: Any, folder: str) -> None:
    """Append each loss, and a digest of each outermost module's output, to a file as it comes."""

    def tensors(value: object) -> Iterator[Any]:
        if isinstance(value, torch.Tensor):
            yield value
        elif isinstance(value, Mapping | list | tuple):
            for item in value.values() if isinstance(value, Mapping) else value:
                yield from tensors(item)

    def note(name: str, value: object) -> None:
        if torch.utils.data.get_worker_info() is not None or torch.compiler.is_compiling():
            return
        try:
            numbers = [digest(tensor.detach()) for tensor in tensors(value)]
        except RuntimeError:
            return  # A meta tensor, or one inside `vmap`, has no values.
        with open(os.path.join(folder, name), "ab") as file:
            file.write(struct.pack(f"<{len(numbers)}d", *numbers))

    def digest(tensor: Any) -> float:
        return float(tensor if tensor.numel() == 1 else tensor.abs().sum(dtype=torch.float32))

    def noting(function: Callable[..., Any], keyword: str) -> Callable[..., Any]:
        def call(*arguments: Any, **keywords: Any) -> Any:
            note("losses", arguments[0] if arguments else keywords.get(keyword))
            return function(*arguments, **keywords)

        return call

    torch.autograd.backward = noting(torch.autograd.backward, "tensors")
    torch.autograd.grad = noting(torch.autograd.grad, "outputs")
    inside = threading.local()

    def enter(module: object, inputs: object) -> None:
        inside.depth = getattr(inside, "depth", 0) + 1

    def leave(module: object, inputs: object, output: object) -> None:
        inside.depth -= 1
        if inside.depth == 0:
            note("outputs", output)

    torch.nn.modules.module.register_module_forward_pre_hook(enter)
    torch.nn.modules.module.register_module_forward_hook(leave, always_call=True)
