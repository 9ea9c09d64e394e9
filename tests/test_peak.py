"""What fills the peak."""

import json
import re
import sys

import pytest
from gpu import MIB, ON_GPU, RECORDING
from peaks import HIDDEN, MODEL, PARAMETERS, TRAIN, TRAIN_ON_GPU, assert_figures_agree, part, remedies


def test_a_run_says_when_what_and_where(project):
    result = project.run(MODEL, TRAIN)
    result.assert_healthy()
    report, peak = result.report, result.report["at_peak"]
    assert_figures_agree(report)
    assert (peak["phase"], peak["step"]) in [("forward", 2), ("backward", 2)]
    assert "backward()" in peak["location"]["source"]
    assert (part(report, "parameters"), part(report, "buffers")) == (PARAMETERS, MIB)
    assert part(report, "optimizer state") == pytest.approx(2 * PARAMETERS, abs=1000)
    assert {"layers.0.mlp.1", "layers.5.mlp.0"} <= {
        it["module"] for it in report["peak"] if it["what"] == "activations"
    }
    assert peak["modules"][0]["module"].startswith("layers[*].mlp")
    hidden = next(it for it in peak["tensors"] if it["operator"] == "gelu")
    assert (hidden["shape"], hidden["dtype"], hidden["count"], hidden["bytes"]) == ([2048, 512], "float32", 6, HIDDEN)
    assert "self.mlp(" in hidden["location"]["source"]
    assert part(report, "gradients") == 0
    assert [it["phase"] for it in peak["course"]["phases"]] == ["forward", "backward", "optimizer"]
    savings = [remedy["saves_bytes"] for remedy in report["remedies"]]
    assert savings == sorted(savings, reverse=True)
    assert remedies(report)["checkpointing"]["modules"] == ["layers[*]"]
    assert remedies(report)["half-batch"]["batch"] == 2048
    assert "no-grad" not in remedies(report)
    assert (result.stderr.count("peak:"), "to save" in result.stderr) == (1, False)
    whole = project.leakline("report", "--peak").stdout
    for words in ("optimizer state", "layers[*].mlp", "float32[2048, 512]", "These are estimates", "Halve the batch"):
        assert words in whole


def test_watching_the_first_steps_does_not_scatter_the_heap(project):
    pytest.importorskip("torchvision")
    project.write("""
        import resource, torch, torchvision

        model = torchvision.models.resnet18()
        optimizer = torch.optim.Adam(model.parameters())
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        for step in range(4):
            loss = model(torch.randn(8, 3, 64, 64)).mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)
    """)
    # With these, glibc keeps every tensor in its heap from the start, as it comes to do in a longer run.
    project.environment |= {"MALLOC_MMAP_THRESHOLD_": str(32 * MIB), "MALLOC_TRIM_THRESHOLD_": str(1024 * MIB)}
    bare = [int(project.bare().stdout) for _ in range(3)]
    watched = [int(project.leakline("run", "train.py").stdout) for _ in range(3)]
    assert min(watched) < 1.1 * max(bare)


def test_one_step_with_no_loop_is_enough(project):
    report = project.run(MODEL, "model(torch.randn(2048, 128)).mean().backward()").report
    assert_figures_agree(report)
    assert (report["verdict"], report["steps"], part(report, "parameters")) == ("inconclusive", 0, PARAMETERS)
    assert set(remedies(report)) == {"half-batch", "checkpointing", "mixed-precision"}


def test_the_worst_step_may_come_late(project):
    program = """
        for step in range(60):
            model(torch.randn(2048 if step == 40 else 256, 128)).mean().backward()
    """
    report = project.run(MODEL, program).report
    assert (report["at_peak"]["step"], remedies(report)["half-batch"]["batch"]) == (41, 2048)
    assert "checkpointing" in remedies(report)


def test_a_peak_that_is_first_seen_in_the_backward_pass_has_no_more_gradients_than_weights(project):
    program = """
        class Spike(torch.autograd.Function):
            forward = staticmethod(lambda context, x: x.clone())
            backward = staticmethod(lambda context, gradient: gradient + torch.zeros(step // 9 << 24).sum())

        for step in range(10):
            Spike.apply(model(torch.randn(256, 128))).mean().backward()
    """
    report = project.run(MODEL, program).report
    assert (report["at_peak"]["step"], report["at_peak"]["phase"]) == (10, "backward")
    assert part(report, "gradients") == pytest.approx(PARAMETERS, abs=1000)
    assert part(report, "temporaries") >= 64 * MIB


def test_recomputed_activations_are_activations_and_checkpointing_is_not_offered_again(project):
    setting = "model.run = lambda layer, x: checkpoint(layer, x, use_reentrant=False)\nmodel.head = nn.Identity()"
    report = project.run(MODEL, setting, TRAIN).report
    assert_figures_agree(report)
    assert report["at_peak"]["phase"] == "backward"
    # The six blocks' inputs, and what one block keeps.
    assert 6 * MIB < part(report, "activations") < 8 * MIB + 2 * HIDDEN
    assert "checkpointing" not in remedies(report)


def test_under_autocast_tensors_have_their_type_and_it_is_not_offered_again(project):
    report = project.run(MODEL, "model.forward = torch.autocast('cpu')(model.forward)", TRAIN).report
    hidden = next(it for it in report["at_peak"]["tensors"] if it["operator"] == "gelu")
    assert (hidden["dtype"], hidden["bytes"], part(report, "parameters")) == ("bfloat16", HIDDEN / 2, PARAMETERS)
    assert "mixed-precision" not in remedies(report)


def test_compiled_code_gets_only_the_remedies_that_need_no_operators(project):
    report = project.run(MODEL, "model = torch.compile(model, backend='aot_eager')", TRAIN).report
    assert (part(report, "parameters"), set(remedies(report))) == (PARAMETERS, {"half-batch", "optimizer"})


def test_with_lora_only_the_adapters_have_state_and_gradients(project):
    pytest.importorskip("peft")
    adapt = """
        import peft
        model = peft.get_peft_model(model, peft.LoraConfig(r=16, target_modules=["mlp.0", "mlp.2"]))
    """
    report = project.run(MODEL, adapt, TRAIN).report
    adapters = 4 * 12 * 16 * (128 + 512)
    assert part(report, "parameters") == PARAMETERS + adapters
    assert part(report, "optimizer state") == pytest.approx(2 * adapters, abs=1000)
    assert part(report, "gradients") <= adapters
    assert "optimizer" not in remedies(report)


@pytest.mark.parametrize(
    "loading",
    [
        "model = transformers.AutoModel.from_pretrained('saved')",
        "model.load_state_dict(torch.load('weights.pt', mmap=True), assign=True)",
    ],
)
def test_weights_are_parameters_however_they_were_loaded(project, loading):
    pytest.importorskip("transformers")
    build = """
        import torch, transformers
        config = transformers.BertConfig(hidden_size=128, num_hidden_layers=2, num_attention_heads=2, vocab_size=9000)
        model = transformers.BertModel(config)
    """
    project.write(build, "model.save_pretrained('saved'); torch.save(model.state_dict(), 'weights.pt')", name="save.py")
    assert project.bare("save.py").status == 0
    program = """
        print(sum(parameter.nbytes for parameter in model.parameters()))
        for step in range(2):
            model(torch.randint(1000, (8, 128))).last_hidden_state.mean().backward()
    """
    result = project.run(build, loading, program)
    assert_figures_agree(result.report)
    assert part(result.report, "parameters") == pytest.approx(int(result.stdout), rel=0.01)
    assert part(result.report, "other tensors") < int(result.stdout) / 10
    assert result.report["at_peak"]["modules"][0]["module"].startswith("encoder.layer[*].")


def test_an_optimizers_state_is_that_when_it_was_loaded_too(project):
    resume = """
        optimizer = torch.optim.AdamW(model.parameters())
        for parameter in model.parameters():
            zeros = torch.zeros_like(parameter)
            optimizer.state[parameter] = {"step": torch.tensor(1.0), "exp_avg": zeros, "exp_avg_sq": zeros.clone()}
        model(torch.randn(2048, 128)).mean().backward()
    """
    assert part(project.run(MODEL, resume).report, "optimizer state") == pytest.approx(2 * PARAMETERS, abs=1000)


def test_each_of_two_fsdp_ranks_has_half_of_the_state(project):
    shard = """
        from torch.distributed import fsdp
        from torch.distributed.device_mesh import init_device_mesh

        mesh = init_device_mesh("cpu", (2,))
        for module in [*model.layers, model]:
            fsdp.fully_shard(module, mesh=mesh)
    """
    if not hasattr(pytest.importorskip("torch.distributed.fsdp"), "fully_shard"):
        pytest.skip("this torch has no `fully_shard`")
    project.write(MODEL, shard, TRAIN, "torch.distributed.destroy_process_group()")
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    result = project.leakline("run", "--", sys.executable, *torchrun, "train.py", env={"GLOO_SOCKET_IFNAME": "lo"})
    report = result.report
    assert (result.status, report["at_peak"]["rank"] in (0, 1)) == (0, True), result.stderr
    assert_figures_agree(report)
    assert part(report, "optimizer state") == pytest.approx(PARAMETERS, rel=0.01)
    # Its shards, and the whole of the head and of a block or two that are in use.
    assert PARAMETERS / 2 + 4 * 129 * 2048 <= part(report, "parameters") < 1.1 * PARAMETERS
    assert report["at_peak"]["modules"][0]["module"].startswith("layers[*].mlp")


def test_the_temporaries_of_a_foreach_update_are_not_its_state(project):
    program = """
        import sys
        optimizer = torch.optim.AdamW(model.parameters(), foreach=sys.argv[1] == "foreach")
        for step in range(3):
            model(torch.randn(2, 128)).mean().backward()
            optimizer.step()
            optimizer.zero_grad()
    """
    project.write(MODEL, "model.head = nn.Identity()", program)
    before, after = (project.leakline("run", "train.py", way).report for way in ("foreach", "loop"))
    weights = part(before, "parameters")
    assert before["at_peak"]["phase"] == "optimizer"
    assert [part(before, it) for it in ("optimizer state", "gradients", "temporaries")] == pytest.approx(
        [2 * weights, weights, weights], rel=0.01
    )
    (remedy,) = (it for it in before["remedies"] if "foreach=False" in it["change"])
    saved = before["at_peak"]["tensor_bytes"] - after["at_peak"]["tensor_bytes"]
    assert remedy["saves_bytes"] == pytest.approx(saved, rel=0.15)
    assert "half-batch" not in remedies(before)
    assert not any("foreach" in it["change"] for it in after["remedies"])


@pytest.mark.parametrize("buffer", ["numpy.zeros(2 << 30, numpy.uint8)", "torch.empty(2 << 30, dtype=torch.uint8)"])
def test_a_buffer_that_was_never_written_to_is_in_no_figure(project, buffer):
    report = project.run(MODEL, f"import numpy\nbuffer = {buffer}", TRAIN).report
    assert_figures_agree(report)
    assert report["peak_bytes"] < 2 << 30
    for timeline in report["timelines"]:
        totals = map(sum, zip(*(series["bytes"] for series in timeline["parts"]), strict=True))
        assert max(totals) <= report["peak_bytes"]
    assert part(report, "parameters") == PARAMETERS


def test_the_results_and_the_memory_of_the_steps_in_a_close_up_are_unchanged(on_gpu):
    digest = """
        for step in range(4):
            model.cuda().zero_grad()
            model(torch.randn(2048, 128, device="cuda")).mean().backward()
        torch.manual_seed(0)
        other = Model()
        for step in range(4):
            other(torch.randn(64, 128)).square().mean().backward()
        print(sum(parameter.grad.double().sum().item() for parameter in other.parameters()))
        print(torch.cuda.memory_stats()["allocated_bytes.all.allocated"], torch.cuda.max_memory_allocated())
    """
    result = on_gpu.run(MODEL, digest)
    assert (result.stdout, result.status) == (on_gpu.bare().stdout, 0)
    assert_figures_agree(result.report)
    assert result.report["at_peak"]["tensor_bytes"] == int(result.stdout.split()[-1])


def test_the_roll_leaves_no_object_on_a_parameters_storage(project):
    count = "import gc\nprint(sum(type(it) is torch.UntypedStorage for it in gc.get_objects()))"
    assert project.run(MODEL, TRAIN, count).stdout == project.bare().stdout


def test_running_out_in_the_first_forward_pass_prints_the_short_form(on_stand_in):
    result = on_stand_in.run(ON_GPU, MODEL, TRAIN.replace("2048", "32768"), env={"STAND_IN_MIB": "512"})
    report, peak = result.report, result.report["at_peak"]
    assert (report["verdict"], peak["ran_out"], peak["phase"], peak["step"]) == ("out-of-memory", True, "forward", 1)
    assert_figures_agree(report)
    assert peak["tensor_bytes"] == report["devices"][0]["allocated"]
    assert set(remedies(report)) == {"half-batch", "checkpointing", "mixed-precision"}
    assert remedies(report)["half-batch"].get("largest_batch") is None
    for words in ("layers[*].mlp", "to save:", "`--peak` shows more"):
        assert words in result.stderr


def test_a_snapshot_gives_the_parts_that_a_run_does(on_gpu):
    run = on_gpu.run(ON_GPU, RECORDING, MODEL, TRAIN_ON_GPU).report
    result = on_gpu.leakline("snapshot", "--peak", "snapshot.pickle")
    assert_figures_agree(result.report)
    total = run["at_peak"]["tensor_bytes"]
    assert result.report["peak_bytes"] == pytest.approx(total, rel=0.02)
    for what in ("optimizer state", "activations"):
        assert part(result.report, what, "cuda:0") == pytest.approx(part(run, what, "cuda:0"), abs=total / 50)
    half = remedies(run)["half-batch"]["saves_bytes"]
    assert remedies(result.report)["half-batch"]["saves_bytes"] == pytest.approx(half, rel=0.15)
    assert re.search(r"peak: .* on cuda:0, in the \w+ pass of step", result.stdout)


def test_compare_names_the_part_and_the_module_that_changed(project):
    for name, change in [("before", ""), ("after", "for layer in model.layers: layer.mlp[1] = nn.Identity()")]:
        (project.folder / f"{name}.json").write_text(json.dumps(project.run(MODEL, change, TRAIN).report))
    result = project.leakline("compare", "before.json", "after.json")
    shifts = {it["name"]: it["bytes_before"] - it["bytes_after"] for it in result.report["parts"]}
    assert (shifts["activations"], "parameters" in shifts) == (6 * HIDDEN, False)
    assert [it["name"] for it in result.report["modules"]] == ["model.layers[*].mlp[1] GELU"]
    assert "-24 MiB  model.layers[*].mlp[1]" in result.stdout
