"""Accelerators other than CUDA's: tests/native/device.cpp reports tensors through the real c10 symbols."""

import importlib.util
import shutil
import subprocess
from pathlib import Path

import pytest
from gpu import MIB, ON_GPU
from harness import OUTPUT_BYTES, ROOT, TRAINING, assert_finding, build_library

KINDS = {"hip": 6, "xpu": 12, "privateuseone": 20}
CARD = """
    import ctypes, types, torch

    library = ctypes.CDLL({path!r})
    library.start({kind}, ctypes.c_size_t({size}), {reports})
"""
XPU = """
    torch.xpu._initialized = True
    # PyTorch itself must not go to the driver.
    torch.xpu.manual_seed_all, torch.xpu._is_in_bad_fork = lambda seed: None, lambda: True
    torch._C._xpu_getDeviceCount = lambda: 1
    torch.xpu._get_device_properties = lambda index: types.SimpleNamespace(total_memory=64 << 20)
"""
STATISTICS = """
    def memory_stats(index):
        library.figures(figures := (ctypes.c_size_t * 3)())
        allocated, reserved = dict(current=figures[0], peak=figures[2]), dict(current=figures[1])
        return dict(allocated_bytes=dict(all=allocated), reserved_bytes=dict(all=reserved))

    torch._C._xpu_memoryStats = memory_stats
"""
LEAK = "kept = []\nwhile len(kept) < 60:\n    kept.append(train_step()[0].detach())"


@pytest.fixture(scope="module")
def card(tmp_path_factory):
    """Gives the start of a program whose tensors lie on a card of that `kind`, with `size` bytes."""
    if shutil.which("c++") is None:
        pytest.skip("no C++ compiler")
    torch = Path(importlib.util.find_spec("torch").origin).parent
    path = str(tmp_path_factory.mktemp("device") / "libdevice.so")
    flags = ["-std=c++20", "-shared", "-fPIC", f"-I{torch}/include", f"-L{torch}/lib", "-lc10"]
    # Wheels before 2.7 use the older ABI for std::string.
    old_abi = b"torchInternalAssertFailEPKcS2_jS2_RKSs" in (torch / "lib/libc10.so").read_bytes()
    flags.append(f"-D_GLIBCXX_USE_CXX11_ABI={int(not old_abi)}")
    subprocess.run(["c++", ROOT / "tests/native/device.cpp", "-o", path, *flags], check=True)
    return lambda kind, size=64 * MIB, reports=True: CARD.format(
        path=path, kind=KINDS[kind], size=size, reports=reports
    )


@pytest.mark.parametrize(
    ("kind", "setup", "name"),
    [
        ("hip", "", "hip:0"),
        ("xpu", XPU, "xpu:0"),
        ("privateuseone", "torch._C._rename_privateuse1_backend('npu')", "npu:0"),
    ],
    ids=["ROCm", "XPU", "plugged in"],
)
def test_a_leak_is_counted_proven_and_named_by_its_type(project, card, kind, setup, name):
    program = "kept = []\nwhile len(kept) < 60:\n    kept.append(model(torch.randn(256, 64)).detach())"
    result = project.run(card(kind), TRAINING, setup, "\n", program)
    assert_finding(result.top, holder="kept", line="kept.append", rate=OUTPUT_BYTES)
    assert (result.top["memory"], [device["name"] for device in result.report["devices"]]) == (name, [name])
    assert result.top["proven_bytes"] >= 3 * OUTPUT_BYTES


def test_running_out(project, card):
    result = project.run(card("xpu"), XPU, "first = torch.ones(10 << 20)\nrefused = torch.ones(10 << 20)")
    assert (result.report["verdict"], result.top["kind"], result.top["memory"]) == ("out-of-memory", "peak", "xpu:0")
    assert "refused = " in result.top["location"]["source"]


def test_an_allocator_that_does_not_report_is_asked_and_its_blind_spots_are_said(project, card):
    result = project.run(card("xpu", reports=False), XPU, STATISTICS, TRAINING, LEAK)
    assert (result.top["memory"], result.top["forecast"]["limit"]) == ("xpu:0", "xpu:0")
    assert 0.9 < result.top["bytes_per_step"] / OUTPUT_BYTES < 1.1
    assert any("memory_stats" in note["text"] for note in result.report["notes"])


def assert_unseen(result):
    assert (result.status, result.report["verdict"]) == (0, "inconclusive"), result.stderr
    assert any("cannot count" in note["text"] for note in result.report["notes"])


def test_a_device_that_cannot_be_seen_is_not_called_healthy(project, card):
    assert_unseen(project.run(card("xpu", reports=False), XPU, TRAINING, "for step in range(20):\n    train_step()"))


def test_nor_is_one_with_an_allocator_that_was_plugged_in(on_stand_in):
    source = """
        #include <stddef.h>
        static char* next = (char*)0x600000000000;
        void* take(size_t bytes) { return next += 1 << 24; }
        void give(void) {}
    """
    build_library(on_stand_in.write(source, name="pool.c"), on_stand_in.folder / "pool.so")
    plug = "torch.cuda.change_current_allocator(torch.cuda.CUDAPluggableAllocator('./pool.so', 'take', 'give'))"
    assert_unseen(on_stand_in.run(ON_GPU, plug, TRAINING, "for step in range(20):\n    train_step()"))
