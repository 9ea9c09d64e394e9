"""Where the CUDA tests run: on a real GPU, or on the stand-in in native/cuda."""

import os
import subprocess
import sys
from pathlib import Path

from harness import build_library

SOURCES = Path(__file__).resolve().parent / "native/cuda"
MIB = 1 << 20

ON_GPU = "import torch; torch.set_default_device('cuda')\n"
# For programs that fill a card of any size: `part(0.5)` is how many floats take half of it.
PARTS = """
SIZE = torch.cuda.mem_get_info()[1]

def part(share):
    return int(share * SIZE) // 4
"""
RECORDING = """
import atexit
torch.cuda.memory._record_memory_history(stacks="python")
atexit.register(torch.cuda.memory._dump_snapshot, "snapshot.pickle")
"""


def is_real():
    return os.path.exists("/dev/nvidiactl")


def headers(python=sys.executable):
    """The folders of CUDA's headers that were installed with torch. None for a build of torch without CUDA."""
    ask = "import sysconfig; print(sysconfig.get_path('purelib'))"
    packages = Path(subprocess.check_output([python, "-c", ask], text=True).strip())
    runtime = next(packages.glob("nvidia/*/include/driver_types.h"), None)
    # NVIDIA's wheel lacks the `crt` folder that its headers include, and Triton's has it.
    return runtime and [runtime.parent, packages / "triton/backends/nvidia/include"]


def build_stand_in(folder, includes):
    compile = [
        "c++",
        "-std=c++17",
        "-O1",
        "-Wall",
        "-Werror",
        "-shared",
        "-fPIC",
        *(f"-isystem{it}" for it in includes),
    ]
    with_driver = [folder / "libcuda.so.1", "-Wl,-rpath,$ORIGIN"]
    for name, sources, links in [
        ("libcuda.so.1", ["card.cpp", "driver.cpp"], []),
        ("libcudart-stand-in.so", ["runtime.cpp", "blas.cpp"], with_driver),
        ("libnvidia-ml.so.1", ["nvml.cpp"], with_driver),
    ]:
        output = ["-o", folder / name, f"-Wl,-soname,{name}"]
        subprocess.run([*compile, *(SOURCES / it for it in sources), *links, *output], check=True)


def build_engine(project):
    """Installs the package `engine`, which allocates as CuPy does, and returns the environment that finds it."""
    packages = project.folder / "site-packages"
    source = """
        import ctypes, os

        _native = ctypes.CDLL(os.path.join(os.path.dirname(__file__), "libengine.so"))
        _native.engine_allocate.restype = ctypes.c_void_p

        def allocate(size):
            address = _native.engine_allocate(ctypes.c_size_t(size))
            if address is None:
                raise RuntimeError("CUDA_ERROR_OUT_OF_MEMORY")
            return address

        def free(address):
            assert _native.engine_free(ctypes.c_void_p(address)) == 0
    """
    folder = project.write(source, name="site-packages/engine/__init__.py").parent
    build_library(SOURCES / "engine.c", folder / "libengine.so", "-ldl")
    return {"PYTHONPATH": str(packages)}


def start_neighbour(project, share):
    """Starts another process that has that share of the card until the test ends."""
    hold = f"held = torch.empty(part({share})); print('ready', flush=True); input()"
    neighbour = project.start([sys.executable, "-c", ON_GPU + PARTS + hold])
    assert neighbour.stdout.readline() == "ready\n"
    return neighbour


def stand_in_environment(folder, shared_file):
    """`folder` is where it was built. Processes with the same `shared_file` have the same cards."""
    return {
        "LD_PRELOAD": str(folder / "libcudart-stand-in.so"),
        "LD_LIBRARY_PATH": str(folder),
        "STAND_IN_FILE": str(shared_file),
    }
