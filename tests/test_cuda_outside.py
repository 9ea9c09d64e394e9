"""Device memory that does not come from PyTorch's allocator, and what NVML says of a card."""

import sys

import gpu
import pytest
from gpu import MIB, ON_GPU, build_engine
from harness import TRAINING, assert_finding, build_library

RUNTIME = """
    import ctypes
    paths = [line.split()[-1] for line in open("/proc/self/maps") if "libcudart" in line]
    runtime = ctypes.CDLL(min(paths, key=lambda path: "stand-in" not in path))
"""


def assert_native(result, line, memory="cuda:0"):
    top = result.top
    assert (top["kind"], top["memory"], len(result.report["findings"])) == ("native", memory, 1), result.stderr
    assert line in top["location"]["source"]
    assert top["bytes_per_step"] == pytest.approx(8 * MIB, rel=0.02)


@pytest.mark.parametrize(("call", "memory"), [("cudaMalloc", "cuda:0"), ("cudaHostAlloc", "pinned")])
def test_a_raw_call_has_its_rate_and_its_line(on_gpu, call, memory):
    program = f"""
        count = 0
        while (count := count + 1) < 40:
            train_step()
            runtime.{call}(ctypes.byref(ctypes.c_void_p()), ctypes.c_size_t(8 << 20), 0)
    """
    result = on_gpu.run(ON_GPU, TRAINING, RUNTIME, program)
    assert_native(result, call, memory)
    assert result.top["forecast"]["steps_left"] > 40


def test_a_library_with_its_own_runtime_is_named_and_is_no_leak_once_it_frees(on_gpu):
    program = """
        import sys, engine
        for step in range(40):
            train_step()
            buffer = engine.allocate(8 << 20)
            if sys.argv[1:]:
                engine.free(buffer)
    """
    settings = build_engine(on_gpu)
    result = on_gpu.run(ON_GPU, TRAINING, program, env=settings)
    assert_native(result, "engine.allocate")
    assert result.top["library"]["name"] == "engine"
    assert_finding(result.top, holder="libengine.so", line="engine.allocate")
    on_gpu.leakline("run", "train.py", "free", env=settings).assert_healthy()


def test_a_library_is_charged_to_its_own_device(on_stand_in):
    program = """
        import engine
        for step in range(40):
            train_step()
            with torch.cuda.device(1):
                engine.allocate(8 << 20)
    """
    result = on_stand_in.run(ON_GPU, TRAINING, program, env=build_engine(on_stand_in) | {"STAND_IN_CARDS": "2"})
    assert_native(result, "engine.allocate", "cuda:1")


def test_other_look_ups_still_start_from_their_caller(project):
    source = """
        #define _GNU_SOURCE
        #include <dlfcn.h>
        int cudaMalloc(void) { return 1; }
        int has_next(void) { return dlsym(RTLD_NEXT, "cudaMalloc") != 0; }
        int finds_own(void) { return dlsym(RTLD_DEFAULT, "has_next") == has_next; }
    """
    build_library(project.write(source, name="plugin.c"), project.folder / "plugin.so")
    program = """
        import ctypes
        plugin = ctypes.CDLL("./plugin.so")
        for _ in range(9):
            print(plugin.has_next(), plugin.finds_own())
    """
    assert project.run(program).stdout == project.bare().stdout == "0 1\n" * 9


LOADING_CODE = """
    import ctypes, time
    driver = ctypes.CDLL("libcuda.so.1")
    for step in range(60):
        train_step()
        driver.cuModuleLoad(ctypes.byref(ctypes.c_void_p()))
        time.sleep(0.1)
"""


@pytest.mark.parametrize("in_container", [False, True])
def test_growth_that_no_call_accounts_for_is_seen_by_nvml(on_stand_in, in_container):
    settings = {"STAND_IN_CONTAINER": str(int(in_container))}
    top = on_stand_in.run(ON_GPU, TRAINING, LOADING_CODE, env=settings).top
    assert (top["kind"], top["memory"], top["location"]) == ("native", "cuda:0", None)
    assert top["bytes_per_step"] == pytest.approx(8 * MIB, rel=0.1)
    assert ("whole card" in top["why"]) == in_container


GROWING = """
import ctypes, time
driver = ctypes.CDLL("libcuda.so.1")
print("ready", flush=True)
while True:
    driver.cuMemAlloc_v2(ctypes.byref(ctypes.c_void_p()), ctypes.c_size_t(8 << 20))
    time.sleep(0.05)
"""


def start(project, program=GROWING):
    process = project.start([sys.executable, "-c", program])
    assert process.stdout.readline() == "ready\n"
    return process


def watch(project, process):
    return project.leakline("watch", "--seconds", "4", str(process.pid))


@pytest.mark.parametrize(
    ("settings", "name", "words"),
    [
        ({}, "cuda:0", "cuda:0 grows"),
        ({"STAND_IN_CONTAINER": "1"}, "cuda:0", "whole card"),
        ({"STAND_IN_CARDS": "4", "CUDA_VISIBLE_DEVICES": "3,1"}, "cuda:0", "GPU 3 in nvidia-smi"),
        ({"STAND_IN_MIG": "1"}, "cuda:0", "cuda:0 grows"),
    ],
    ids=["plain", "container", "visible devices", "MIG"],
)
def test_watch_sees_a_card_grow(on_stand_in, settings, name, words):
    on_stand_in.environment |= settings | {"STAND_IN_MIB": "81920"}
    top = watch(on_stand_in, start(on_stand_in)).top
    assert top["memory"] == name and words in top["title"] + top["why"]
    assert ("whole card" in top["why"]) == ("STAND_IN_CONTAINER" in settings)


def test_another_process_that_grows_is_not_held_against_the_job(on_stand_in):
    on_stand_in.environment["STAND_IN_MIB"] = "81920"
    start(on_stand_in)
    watch(on_stand_in, start(on_stand_in, "print('ready', flush=True); input()")).assert_healthy()
    program = "import time\nfor step in range(40):\n    train_step()\n    time.sleep(0.1)"
    on_stand_in.run(ON_GPU, TRAINING, program).assert_healthy()


@pytest.mark.skipif(not gpu.is_real(), reason="CuPy needs the real driver")
def test_cupy_is_named(on_gpu):
    pytest.importorskip("cupy")
    program = """
        import cupy
        kept = []
        for step in range(40):
            train_step()
            kept.append(cupy.empty(8 << 20, "uint8"))
    """
    result = on_gpu.run(ON_GPU, TRAINING, program)
    assert_native(result, "cupy.empty")
    assert "cupy" in result.top["library"]["name"]
