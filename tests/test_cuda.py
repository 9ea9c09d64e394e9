"""Leaks in PyTorch's own memory on a GPU, and pinned for one. They run on a real GPU, or else on the stand-in."""

import gpu
import pytest
from gpu import MIB, ON_GPU, RECORDING
from harness import OUTPUT_BYTES, TRAINING, assert_finding

LEAK = """
    kept = []
    for step in range(40):
        kept.append(run().detach().float().clone())
"""
WAYS = {
    "plain": "run = lambda: train_step()[0]",
    "autocast": "run = torch.autocast('cuda')(lambda: model(torch.randn(256, 64)))",
    "compile": "model = torch.compile(model, backend='aot_eager'); run = lambda: train_step()[0]",
    "streams": "torch.cuda.set_stream(torch.cuda.Stream()); run = lambda: train_step()[0]",
    "graphs": "torch.cuda.make_graphed_callables(model, (torch.randn(256, 64),)); run = lambda: train_step()[0]",
    "pinned": "run = lambda: model(torch.randn(256, 64, device='cpu').pin_memory().cuda(non_blocking=True))",
}
WAYS_THAT_NEED_KERNELS = {
    "inductor": "model = torch.compile(model); run = lambda: train_step()[0]",
    "cudnn": "torch.backends.cudnn.benchmark = True\n"
    "model = nn.Sequential(nn.Unflatten(1, (1, 8, 8)), nn.Conv2d(1, 16, 3, padding=1), nn.BatchNorm2d(16),"
    " nn.Conv2d(16, 1, 1), nn.Flatten()); run = lambda: train_step()[0]",
}
ALLOCATORS = {
    "caching": {},
    "expandable": {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"},
    "async": {"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"},
    "uncached": {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"},
}


def assert_proven(result, memory="cuda:0", rate=OUTPUT_BYTES):
    assert_finding(result.top, holder="kept", line="kept.append")
    assert (result.status, result.top["memory"], len(result.report["findings"])) == (0, memory, 1), result.stderr
    assert result.top["bytes_per_step"] == pytest.approx(rate, rel=0.02)
    assert (result.top["proven_bytes"] or 0) >= 3 * rate, result.top["proof"]


@pytest.mark.parametrize("allocator", ["caching", "expandable"])
@pytest.mark.parametrize("way", WAYS)
def test_a_leak_is_named_and_proven(on_gpu, way, allocator):
    assert_proven(on_gpu.run(ON_GPU, TRAINING, WAYS[way], LEAK, env=ALLOCATORS[allocator]))


@pytest.mark.skipif(not gpu.is_real(), reason="the stand-in runs neither cuDNN nor Triton")
@pytest.mark.parametrize("way", WAYS_THAT_NEED_KERNELS)
def test_a_leak_is_named_and_proven_with_real_kernels(on_gpu, way):
    assert_proven(on_gpu.run(ON_GPU, TRAINING, WAYS_THAT_NEED_KERNELS[way], LEAK))


@pytest.mark.parametrize("allocator", ["async", "uncached"])
def test_an_allocator_that_reports_nothing_has_its_line_proof_and_forecast_too(on_gpu, allocator):
    program = """
        kept = []
        while len(kept) < 40:
            kept.append(train_step()[0].detach())
        print(torch.cuda.get_device_properties(0).total_memory)
    """
    result = on_gpu.run(ON_GPU, TRAINING, program, env=ALLOCATORS[allocator])
    assert_proven(result)
    assert "output = model(batch)" in result.top["allocated_at"]["source"]
    size, forecast = int(result.stdout), result.top["forecast"]
    assert (forecast["limit_bytes"], result.report["devices"][0]["capacity"]) == (size, size)
    assert 0.8 < forecast["steps_left"] * OUTPUT_BYTES / size < 1
    assert result.report["notes"] == []


@pytest.mark.parametrize("allocator", ALLOCATORS)
def test_a_rising_peak_pinned_batches_and_a_costlier_second_step_are_no_leak(on_gpu, allocator):
    program = """
        optimizer = torch.optim.Adam(model.parameters(), fused=True)
        for step in range(40):
            model(torch.randn(64 * (step + 1), 64, device="cpu").pin_memory().cuda(non_blocking=True)).mean().backward()
            optimizer.step()
    """
    on_gpu.run(ON_GPU, TRAINING, program, env=ALLOCATORS[allocator]).assert_healthy()


def test_device_bytes_are_pytorchs_own_and_its_history_and_peak_are_left_alone(on_gpu):
    program = """
        import leakline
        torch.cuda.memory._record_memory_history()
        kept = []
        for step in range(20):
            kept.append(train_step()[0].detach() if step < 10 else None)
            leakline.step()
        events = len(torch.cuda.memory._snapshot()["device_traces"][0])
        print(torch.cuda.memory_allocated(), torch.cuda.max_memory_allocated(), events)
    """
    result = on_gpu.run(ON_GPU, TRAINING, program)
    assert result.stdout == on_gpu.bare().stdout
    (device,) = result.report["devices"]
    assert [device["allocated"], device["peak"]] == [int(word) for word in result.stdout.split()[:2]]


def test_a_graph_has_its_holder_line_and_proof(on_gpu):
    program = """
        kept = []
        for step in range(40):
            kept.append(model(torch.randn(256, 64)).square().mean())
            if step in (9, 39):
                print(torch.cuda.memory_allocated())
    """
    result = on_gpu.run(ON_GPU, TRAINING, program)
    earlier, later = map(int, result.stdout.split())
    assert_proven(result, rate=(later - earlier) / 30)
    assert result.top["kind"] == "graph"


def test_the_nodes_of_a_graph_on_the_host_are_not_in_the_devices_rate(on_gpu):
    program = """
        for step in range(40):
            model(torch.randn(64, 64)).square().mean().backward(create_graph=True)
            if step in (9, 39):
                print(torch.cuda.memory_allocated())
    """
    result = on_gpu.run(ON_GPU, TRAINING, program)
    earlier, later = map(int, result.stdout.split())
    assert result.top["bytes_per_step"] == pytest.approx((later - earlier) / 30, rel=0.005)


def test_a_holder_on_two_devices_is_one_finding_with_the_rate_of_each(on_stand_in):
    program = """
        kept = []
        for step in range(40):
            output = train_step()[0].detach()
            kept.append((output, torch.cat([output] * 3).to("cuda:1")))
    """
    result = on_stand_in.run(ON_GPU, TRAINING, program, env={"STAND_IN_CARDS": "2"})
    assert_proven(result, "cuda:1", 3 * OUTPUT_BYTES)
    assert "also gains 64 KiB a step in cuda:0" in result.top["why"]


def test_what_one_line_keeps_on_the_device_and_on_the_host_is_not_added_up(on_gpu):
    program = """
        outputs, frames = [], []
        for step in range(40):
            output = train_step()[0].detach()
            outputs.append(output); frames.append(bytearray(1 << 20))
    """
    result = on_gpu.run(ON_GPU, TRAINING, program)
    assert_finding(result.top, holder="frames", line="frames.append", rate=MIB)
    assert result.top["memory"] == "host"
    assert "also gains 64 KiB a step in cuda:0" in result.top["why"]


@pytest.mark.parametrize("registers", ["False", "True"])
def test_pinned_memory_is_its_own_and_counts_against_the_hosts_limits(on_gpu, registers):
    program = """
        kept = []
        while len(kept) < 40:
            output = model(torch.randn(12_288, 64))
            output.mean().backward()
            kept.append(output.detach().to("cpu", non_blocking=True))
        print(kept[0].is_pinned())
    """
    settings = {"PYTORCH_CUDA_ALLOC_CONF": f"pinned_use_cuda_host_register:{registers}"}
    result = on_gpu.run(ON_GPU, TRAINING, program, env=settings)
    # The allocator rounds each 3 MiB up.
    assert_proven(result, "pinned", 4 * MIB)
    assert result.stdout == "True\n"
    assert result.top["forecast"]["limit"] in ("RAM", "the cgroup's memory limit")
    assert "non_blocking=True" in result.top["why"]


def test_a_loaders_pinned_batches_are_no_leak_until_they_are_kept(on_gpu):
    program = """
        import sys
        data = torch.utils.data.TensorDataset(torch.randn(256 * 40, 64))
        model.cuda()
        kept = []
        for (batch,) in torch.utils.data.DataLoader(data, 256, num_workers=1, pin_memory=True):
            model(batch.cuda(non_blocking=True)).mean().backward()
            if sys.argv[1:]:
                kept.append(batch)
    """
    on_gpu.run(TRAINING, program).assert_healthy()
    assert_proven(on_gpu.leakline("run", "train.py", "keep"), "pinned")


def test_the_forecast_goes_by_the_programs_own_limit_whoever_else_has_the_card(on_stand_in):
    program = """
        torch.cuda.set_per_process_memory_fraction(0.25)
        print(hasattr(torch._C, "_cuda_getMemoryFraction"))
        kept = []
        while len(kept) < 40:
            kept.append(model(torch.randn(4096, 64)).detach())
    """
    gpu.start_neighbour(on_stand_in, share=0.49)
    result = on_stand_in.run(ON_GPU, TRAINING, program)
    if result.stdout == "False\n":
        pytest.xfail("this PyTorch does not tell the limit")
    assert result.top["forecast"]["limit_bytes"] == 256 * MIB
    assert 170 < result.top["forecast"]["steps_left"] < 216


def test_loops_on_the_autograd_thread_are_no_steps(on_gpu):
    program = """
        from torch.utils.checkpoint import checkpoint

        def stage(batch):
            for _ in range(3):
                batch = model(batch)
            return batch

        class Stages(nn.Module):
            def forward(self, batch):
                for _ in range(8):
                    batch = checkpoint(stage, batch, use_reentrant=True)
                return batch

        stages, kept = Stages(), []
        for step in range(60):
            output = stages(torch.randn(256, 64, requires_grad=True))
            output.square().mean().backward()
            kept.append(output.detach())
            print(step)
    """
    result = on_gpu.run(ON_GPU, TRAINING, program, options=["--steps", "30"])
    assert (result.report["steps"], result.stdout.split()[-1]) == (30, "29")
    assert_proven(result)


def test_what_a_python_backward_method_makes_are_gradients(on_gpu):
    program = """
        class Scale(torch.autograd.Function):
            @staticmethod
            def forward(context, batch, weight):
                return batch.clone()

            @staticmethod
            def backward(context, gradient):
                return None, gradient.new_ones(1 << 22)

        holder = nn.Linear(1, 1)
        holder.table = nn.Parameter(torch.empty(1 << 22))
        for step in range(8):
            Scale.apply(model(torch.randn(256, 64)), holder.table).mean().backward()
    """
    result = on_gpu.run(ON_GPU, TRAINING, RECORDING, program)
    result.assert_healthy()
    for report in (result.report, on_gpu.leakline("snapshot", "snapshot.pickle").report):
        assert sum(it["bytes"] for it in report["peak"] if it["what"].startswith("gradients")) >= 16 * MIB


def test_a_forked_child_has_no_device_of_its_own(on_gpu):
    program = """
        import multiprocessing
        on_device = nn.Linear(64, 64).cuda()

        def act():
            for step in range(100):
                model(torch.randn(2048, 64))

        actor = multiprocessing.get_context("fork").Process(target=act)
        actor.start()
        actor.join()
        for step in range(20):
            on_device(torch.randn(256, 64).cuda()).mean().backward()
        print(actor.exitcode)
    """
    result = on_gpu.run(TRAINING, program)
    result.assert_healthy()
    assert (result.stdout, [it["name"] for it in result.report["devices"]]) == ("0\n", ["cuda:0"])
    assert result.report["notes"] == []


def test_cuda_is_never_started(on_gpu):
    program = """
        kept = [model(torch.randn(256, 64)).detach() for step in range(20)]
        print(torch.cuda.is_initialized(), torch._C._cuda_hasPrimaryContext(0))
    """
    result = on_gpu.run(TRAINING, program)
    assert (result.stdout, result.report["verdict"], result.report["devices"]) == ("False False\n", "leak", [])


def test_a_device_that_is_started_and_not_used_is_no_blind_spot(on_gpu):
    result = on_gpu.run(TRAINING, "torch.cuda.init()\nfor step in range(20):\n    model(torch.randn(256, 64))")
    result.assert_healthy()
    assert (result.report["devices"], result.report["notes"]) == ([], [])


def test_a_patch_is_verified_in_a_program_that_captures_a_graph(on_gpu):
    program = """
        torch.cuda.make_graphed_callables(model, (torch.randn(256, 64),))
        head, losses = nn.Linear(64, 64), []
        for step in range(30):
            with torch.no_grad():
                features = model(torch.randn(256, 64))
            loss = head(features).square().mean()
            losses.append(loss)
    """
    assert on_gpu.run(ON_GPU, TRAINING, program).top["kind"] == "graph"
    fixed = on_gpu.bare("-m", "leakline", "fix", "--verify", "--yes")
    assert fixed.status == 0 and "verified" in fixed.stdout + fixed.stderr, fixed.stderr


def test_losses_that_differ_only_by_rounding_pass_on_a_device(on_gpu):
    # The patch makes the rounding differ, and the two runs without it agree by chance.
    program = """
        on_device, bias = torch.zeros(1, device="cuda"), 0.0
        losses = []
        for step in range(30):
            loss = model(torch.randn(256, 64)).square().mean() * (1 + bias)
            loss.backward(retain_graph=True)
            losses.append(loss)
            bias = 1e-6 * (getattr(losses[-1], "grad_fn", None) is None)
    """
    assert on_gpu.run(TRAINING, program).top["kind"] == "graph"
    fixed = on_gpu.bare("-m", "leakline", "fix", "--verify", "--yes")
    assert fixed.status == 0 and "but for rounding" in fixed.stdout + fixed.stderr, fixed.stdout + fixed.stderr


def test_a_while_loop_that_starts_the_device_in_its_first_turn_is_seen_to_turn(on_gpu):
    result = on_gpu.run("""
        import torch
        kept = []
        while str(len(kept)).zfill(4) != "0100":
            kept.append(torch.empty(1 << 16, device="cuda"))
    """)
    assert 90 <= result.report["steps"] <= 100
