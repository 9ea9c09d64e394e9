"""Each cause of running out of a GPU's memory, as a live run and a snapshot tell it."""

import pytest
from gpu import ON_GPU, PARTS, RECORDING, build_engine, start_neighbour
from harness import TRAINING, assert_finding

WARM = "for step in range(8):\n    train_step()\n"
CAUSES = {
    "step": (WARM + "first = torch.empty(part(0.6))\nrefused = torch.empty(part(0.6))", "peak", "one step is too big"),
    "model": (
        "refused = nn.Sequential(*[nn.Linear(SIZE // 64 // 1024, 1024) for _ in range(40)])",
        "peak",
        "the model is too big",
    ),
    "fragmentation": (
        """
        torch.empty(part(0.8))
        left, pin, right = torch.empty(part(0.35)), torch.empty(part(0.05)), torch.empty(part(0.35))
        del left, right
        refused = torch.empty(part(0.5))
        """,
        "fragmentation",
        "is fragmented",
    ),
    "private pool": (
        WARM
        + """
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    result = torch.empty(part(0.6))[:10].clone()
refused = torch.empty(part(0.5))
""",
        "fragmentation",
        "private pool of a CUDA graph",
    ),
}


def assert_ran_out(result, kind, words, line="refused = "):
    top = result.top
    assert (result.report["verdict"], top["kind"], top["memory"]) == ("out-of-memory", kind, "cuda:0"), result.stderr
    assert words in top["title"]
    assert line in top["location"]["source"]


@pytest.mark.parametrize("cause", CAUSES)
def test_a_run_and_its_snapshot_give_the_same_cause(on_gpu, cause):
    program, kind, words = CAUSES[cause]
    # A snapshot cannot tell a small card from one that others have filled.
    result = on_gpu.run(ON_GPU, TRAINING, PARTS, RECORDING, program, env={"STAND_IN_MIB": "16384"})
    assert_ran_out(result, kind, words)
    assert (result.status, len(result.report["findings"])) == (1, 1)
    from_snapshot = on_gpu.leakline("snapshot", "snapshot.pickle").top
    assert (from_snapshot["kind"], from_snapshot["help"]) == (kind, result.top["help"])
    assert from_snapshot["location"]["line"] == result.top["location"]["line"]


@pytest.mark.parametrize(
    "settings",
    [
        {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"},
        {"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"},
        {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"},
    ],
    ids=["expandable", "async", "uncached"],
)
def test_a_step_that_is_too_big_for_any_allocator(on_gpu, settings):
    program, kind, words = CAUSES["step"]
    assert_ran_out(on_gpu.run(ON_GPU, TRAINING, PARTS, program, env=settings), kind, words)


def test_weights_that_are_put_in_place_one_by_one_are_a_model_too(on_gpu):
    program = """
        weights = {}
        for layer in range(40):
            refused = weights[layer] = nn.Parameter(torch.empty(part(1 / 20)))
    """
    result = on_gpu.run(ON_GPU, "from torch import nn", PARTS, program)
    assert_ran_out(result, "peak", "the model is too big")
    assert len(result.report["findings"]) == 1


def test_a_leak(on_gpu):
    program = "kept = []\nwhile True:\n    train_step()\n    kept.append(torch.empty(part(1 / 30)))"
    result = on_gpu.run(ON_GPU, TRAINING, PARTS, program)
    assert (result.status, result.report["verdict"], len(result.report["findings"])) == (1, "leak", 1)
    assert_finding(result.top, holder="kept", line="kept.append")
    assert (result.report["peak"][0]["what"], result.top["forecast"]["steps_left"]) == ("kept by `kept`", 0)


def test_a_small_leak_does_not_take_the_blame_for_a_huge_request(on_gpu):
    program = """
        kept = [train_step()[0].detach() for step in range(30)]
        first = torch.empty(part(0.6))
        refused = torch.empty(part(0.6))
    """
    result = on_gpu.run(ON_GPU, TRAINING, PARTS, program)
    assert_ran_out(result, "peak", "one step is too big")
    assert [it["kind"] for it in result.report["findings"]] == ["peak", "tensor"]


def test_one_step_too_big_says_what_filled_the_device(on_gpu):
    program = """
        optimizer = torch.optim.Adam(model.parameters(), fused=True)
        for rows in [256] * 8 + [SIZE // 2048]:
            refused = model(torch.randn(rows, 64)).mean()
            refused.backward()
            optimizer.step()
        """
    # cuBLAS keeps a workspace in PyTorch's allocator, of a size that differs between releases and cards.
    result = on_gpu.run(ON_GPU, TRAINING, PARTS, "print(SIZE)", program, env={"CUBLAS_WORKSPACE_CONFIG": ":16:8"})
    assert_ran_out(result, "peak", "one step is too big")
    filled = {}
    for share in result.report["peak"]:
        filled[share["what"]] = max(share["bytes"], filled.get(share["what"], 0))
    parameters = 4 * (2 * 64 * 256 + 256) + 512
    assert filled["parameters"] == parameters <= filled["gradients"]
    assert 2 * parameters <= filled["optimizer state"] < 2.1 * parameters
    assert filled["activations"] == pytest.approx(int(result.stdout) / 2, rel=0.01)


@pytest.mark.parametrize("failure", ["refused = torch.empty(part(0.5))", "refused = torch.cuda.check_error(2)"])
def test_another_process_is_named(on_gpu, failure):
    neighbour = start_neighbour(on_gpu, share=0.7)
    result = on_gpu.run(ON_GPU, TRAINING, PARTS, WARM, failure)
    assert_ran_out(result, "native", "another process or library")
    assert f"Process {neighbour.pid} " in result.top["why"] or "could not be named" in result.top["why"]
    assert f"Process {neighbour.pid} " in result.top["why"] or "STAND_IN_FILE" not in on_gpu.environment


def test_another_library_is_named(on_gpu):
    program = "import engine\nengine.allocate(int(0.7 * SIZE))\nrefused = torch.empty(part(0.5))"
    result = on_gpu.run(ON_GPU, TRAINING, PARTS, WARM, program, env=build_engine(on_gpu))
    assert_ran_out(result, "native", "another process or library")
    assert "In this process, engine had" in result.top["why"]


def test_a_library_that_finds_the_card_full_of_pytorchs_cache(on_gpu):
    program = "import engine\ntorch.empty(part(0.8))\nrefused = engine.allocate(int(0.5 * SIZE))"
    result = on_gpu.run(ON_GPU, TRAINING, PARTS, WARM, program, env=build_engine(on_gpu))
    assert_ran_out(result, "fragmentation", "whose cache had")
    assert "empty_cache" in result.top["help"]


def test_an_error_that_no_allocation_explains_is_the_devices_and_not_an_earlier_failure(on_gpu):
    program = """
        try:
            torch.empty(part(2))
        except torch.cuda.OutOfMemoryError:
            pass
        refused = torch.cuda.check_error(2)
    """
    result = on_gpu.run(ON_GPU, TRAINING, PARTS, WARM, program)
    assert_ran_out(result, "native", "ran out outside PyTorch's allocator")


def test_the_hosts_error_is_not_put_down_to_a_failure_that_was_survived(on_gpu):
    program = "try:\n    torch.empty(part(2))\nexcept RuntimeError:\n    torch.empty(1 << 50, device='cpu')"
    result = on_gpu.run(ON_GPU, TRAINING, PARTS, WARM, program)
    assert (result.report["verdict"], result.top["memory"]) == ("out-of-memory", "host")


def test_pinned_memory_that_runs_out_is_the_hosts(on_gpu):
    result = on_gpu.run(ON_GPU, TRAINING, WARM, "torch.empty(1 << 46, device='cpu', pin_memory=True)")
    assert (result.report["verdict"], result.top["memory"]) == ("out-of-memory", "host")


def test_data_that_fills_the_device_after_the_model_is_built_is_no_model(on_gpu):
    program = """
        layers = [nn.Linear(SIZE // 64 // 1024, 1024) for _ in range(9)]
        kept = []
        while True:
            kept.append(torch.empty(part(1 / 80)))
    """
    assert_finding(on_gpu.run(ON_GPU, TRAINING, PARTS, program).top, holder="kept", line="kept.append")


def test_the_programs_own_limit_is_not_taken_for_another_process(on_gpu):
    program = "torch.cuda.set_per_process_memory_fraction(0.25)\nrefused = torch.empty(part(0.3))"
    result = on_gpu.run(ON_GPU, TRAINING, PARTS, WARM, program)
    assert_ran_out(result, "peak", "one step is too big")
    assert "limit" in result.top["why"]


def test_failures_that_are_survived_do_not_fill_the_recording_or_hide_the_fatal_one(on_gpu):
    program = """
        for step in range(2000):
            try:
                torch.empty(part(2))
            except RuntimeError:
                torch.ones(1000)
        refused = torch.empty(part(3))
    """
    assert_ran_out(on_gpu.run(ON_GPU, PARTS, program), "peak", "one step is too big")
    assert sum(path.stat().st_size for path in on_gpu.folder.rglob("*.lkl")) < 300_000
