"""A rerun for `leakline fix --verify`: patched sources stand in for the user's, generators are seeded, and results are
noted."""

import importlib.machinery
import importlib.util
import io
import os
import random
import struct
import sys
import threading
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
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
    rank = os.environ.get("RANK", "0")
    seeds = random.Random(rank)
    random.seed(rank)

    def with_torch(torch: Any) -> None:
        torch.manual_seed(seeds.getrandbits(32))
        if rank == "0":
            _note_results(torch, folder)

    def with_numpy(generators: Any) -> None:
        # Every generator that is made without a seed, the global one too, gets its entropy here.
        generators.randbits = seeds.getrandbits

    sys.meta_path.insert(0, _AfterImport({"torch": with_torch, "numpy.random.bit_generator": with_numpy}))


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


class _AfterImport:
    """Calls back once a module has been imported, by its name."""

    def __init__(self, then: Mapping[str, Callable[[Any], None]]) -> None:
        self.then = then

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: object = None
    ) -> importlib.machinery.ModuleSpec | None:
        spec = importlib.machinery.PathFinder.find_spec(name, path) if name in self.then else None
        if spec is not None:
            loader: Any = spec.loader
            execute = loader.exec_module
            loader.exec_module = lambda module: (execute(module), self.then[name](module))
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
        # Reading a value waits for the device, and that would end the capture of a graph with an error.
        if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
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
