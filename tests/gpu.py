"""Where the CUDA tests run: on a real GPU, or on the stand-in in native/cuda."""

import os
import subprocess
import sys
from pathlib import Path

SOURCES = Path(__file__).resolve().parent / "native/cuda"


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
    compile = ["c++", "-std=c++17", "-O1", "-Wall", "-Werror", "-shared", "-fPIC", *(f"-isystem{it}" for it in includes)]
    with_driver = [folder / "libcuda.so.1", "-Wl,-rpath,$ORIGIN"]
    for name, sources, links in [
        ("libcuda.so.1", ["card.cpp", "driver.cpp"], []),
        ("libcudart-stand-in.so", ["runtime.cpp", "blas.cpp"], with_driver),
        ("libnvidia-ml.so.1", ["nvml.cpp"], with_driver),
    ]:
        output = ["-o", folder / name, f"-Wl,-soname,{name}"]
        subprocess.run([*compile, *(SOURCES / it for it in sources), *links, *output], check=True)


def stand_in_environment(folder, shared_file):
    """`folder` is where it was built. Processes with the same `shared_file` have the same cards."""
    return {
        "LD_PRELOAD": str(folder / "libcudart-stand-in.so"),
        "LD_LIBRARY_PATH": str(folder),
        "STAND_IN_FILE": str(shared_file),
    }
