"""The device path with no GPU: tests/native/device.cpp reports tensors through the real c10 symbols."""

import importlib.util
import shutil
import subprocess
from pathlib import Path

import pytest
from harness import OUTPUT_BYTES, ROOT, TRAINING, assert_finding

MIB = 1 << 20

CARD = """
    import ctypes, types, torch

    library = ctypes.CDLL({path!r})
    library.start(ctypes.c_size_t({free}), {reports})

    def memory_stats(index=0):
        library.figures(figures := (ctypes.c_size_t * 3)())
        allocated, reserved = dict(current=figures[0], peak=figures[2]), dict(current=figures[1])
        return dict(allocated_bytes=dict(all=allocated), reserved_bytes=dict(all=reserved))

    torch.cuda._initialized = True
    # PyTorch itself must not go to the driver.
    torch.cuda.manual_seed_all, torch.cuda.is_available = lambda seed: None, lambda: False
    torch._C._cuda_getDeviceCount = lambda: 1
    torch._C._cuda_getDevice = lambda: 0
    torch._C._cuda_memoryStats = memory_stats
    torch.cuda._get_device_properties = lambda index: types.SimpleNamespace(total_memory={size})
    torch._C._cuda_getMemoryFraction = lambda index: 1.0
"""


@pytest.fixture(scope="module")
def card(tmp_path_factory):
    """Gives the start of a program whose tensors lie on a card of `size` bytes."""
    if shutil.which("c++") is None:
        pytest.skip("no C++ compiler")
    torch = Path(importlib.util.find_spec("torch").origin).parent
    path = str(tmp_path_factory.mktemp("device") / "libdevice.so")
    flags = ["-std=c++20", "-shared", "-fPIC", f"-I{torch}/include", f"-L{torch}/lib", "-lc10"]
    # Wheels before 2.7 use the older ABI for std::string.
    old_abi = b"torchInternalAssertFailEPKcS2_jS2_RKSs" in (torch / "lib/libc10.so").read_bytes()
    flags.append(f"-D_GLIBCXX_USE_CXX11_ABI={int(not old_abi)}")
    subprocess.run(["c++", ROOT / "tests/native/device.cpp", "-o", path, *flags], check=True)
    return lambda size, free=None, reports=True: CARD.format(path=path, size=size, free=free or size, reports=reports)


def test_a_graph_on_the_device_has_its_holder_line_proof_and_forecast(project, card):
    program = """
        losses = []
        while len(losses) < 40:
            losses.append(model(torch.randn(256, 64)).square().mean())
        library.figures(figures := (ctypes.c_size_t * 3)())
        print(*figures)
    """
    result = project.run(card(256 * MIB), TRAINING, program)
    assert_finding(result.top, holder="losses", line="losses.append", rate=6 * OUTPUT_BYTES)
    assert (result.top["kind"], result.top["memory"], len(result.report["findings"])) == ("graph", "cuda:0", 1)
    assert result.top["proven_bytes"] >= 3 * 6 * OUTPUT_BYTES
    assert result.top["forecast"]["limit"] == "cuda:0"
    assert 550 < result.top["forecast"]["steps_left"] < 700
    allocated, reserved, peak = map(int, result.stdout.split())
    (device,) = result.report["devices"]
    assert (device["peak"], device["capacity"]) == (peak, 256 * MIB)
    assert 0.9 * allocated < device["allocated"] <= device["reserved"] <= reserved


def test_a_rising_peak_and_a_costlier_second_step_are_no_leak(project, card):
    program = """
        optimizer = torch.optim.Adam(model.parameters())
        for step in range(40):
            model(torch.randn(64 * (step + 1), 64)).mean().backward()
            optimizer.step()
    """
    project.run(card(1024 * MIB), TRAINING, program).assert_healthy()


def test_running_out_by_a_leak(project, card):
    result = project.run(card(8 * MIB), TRAINING, "kept = []\nwhile True:\n    kept.append(train_step()[0].detach())")
    assert (result.status, result.report["verdict"], len(result.report["findings"])) == (1, "leak", 1)
    assert_finding(result.top, holder="kept", line="kept.append", rate=OUTPUT_BYTES)
    assert result.report["peak"][0]["what"] == "kept by `kept`"


def test_running_out_in_one_step_says_what_filled_the_device(project, card):
    program = """
        optimizer = torch.optim.Adam(model.parameters())
        for rows in [256] * 8 + [24_000]:
            loss = model(torch.randn(rows, 64)).mean()
            loss.backward()
            optimizer.step()
    """
    result = project.run(card(48 * MIB), TRAINING, program)
    assert (result.report["verdict"], result.top["kind"]) == ("out-of-memory", "peak")
    assert "loss = model(" in result.top["location"]["source"]
    filled = {share["what"]: share["bytes"] for share in result.report["peak"]}
    parameters = 4 * (2 * 64 * 256 + 256) + 512
    assert (filled["parameters"], filled["gradients"]) == (parameters, parameters)
    assert 2 * parameters <= filled["optimizer state"] < 2.1 * parameters
    assert filled["activations"] == 24_000 * 256 * 4


def test_failures_that_are_survived_do_not_fill_the_recording_or_hide_the_fatal_one(project, card):
    program = """
        for step in range(2000):
            try:
                torch.ones(50_000_000)
            except RuntimeError:
                torch.ones(1000)
        fatal = torch.ones(60_000_000)
    """
    result = project.run(card(32 * MIB), program)
    assert result.report["verdict"] == "out-of-memory"
    assert "fatal = " in result.top["location"]["source"]
    assert sum(path.stat().st_size for path in project.folder.rglob("*.lkl")) < 300_000


@pytest.mark.parametrize(
    ("size", "program", "kind", "advice"),
    [
        (32 * MIB, "for step in range(99): torch.ones(500_000 + 1000 * step)", "fragmentation", "expandable_segments"),
        (16384 * MIB, "torch.ones(50_000_000)", "native", "nvidia-smi"),
    ],
    ids=["fragmentation", "another process"],
)
def test_running_out_with_memory_to_spare(project, card, size, program, kind, advice):
    result = project.run(card(size, free=32 * MIB), program)
    assert (result.report["verdict"], result.top["kind"], result.top["memory"]) == ("out-of-memory", kind, "cuda:0")
    assert advice in result.top["help"]


def test_an_allocator_that_does_not_report_is_asked_and_its_blind_spots_are_said(project, card):
    program = "kept = []\nfor step in range(60):\n    kept.append(train_step()[0].detach())"
    result = project.run(card(64 * MIB, reports=False), TRAINING, program)
    assert result.top["memory"] == "cuda:0"
    assert 0.9 < result.top["bytes_per_step"] / OUTPUT_BYTES < 1.1
    assert any("memory_stats" in note["text"] for note in result.report["notes"])


def test_cuda_is_never_started(project):
    program = """
        def refuse(*arguments):
            print("asked")
        torch.cuda._lazy_init = torch.cuda.memory_stats = torch.cuda.synchronize = torch.cuda.device_count = refuse
        kept = [train_step()[0].detach() for step in range(20)]
    """
    result = project.run(TRAINING, program)
    assert (result.stdout, result.report["verdict"], result.report["devices"]) == ("", "leak", [])
