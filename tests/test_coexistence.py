"""Other tools, and unusual objects, work under leakline as they do without it, and the leak is still found."""

import os
import sys

import pytest
from harness import OUTPUT_BYTES, PLAIN_LEAK, TRAINING, assert_finding

LEAK = """
kept = []

def train():
    for step in range(30):
        output, loss = train_step()
        kept.append(output.detach())
    print(loss.item())
"""


def same_and_found(project, *parts, rate=OUTPUT_BYTES, **options):
    project.write(*parts)
    bare, result = project.bare(**options), project.leakline("run", "train.py", **options)
    assert bare.status == 0, bare.stderr
    assert (result.status, result.stdout) == (0, bare.stdout), result.stderr
    assert_finding(result.top, holder="kept", line="kept.append", rate=rate)
    assert len(result.report["findings"]) == 1
    return result


def test_a_debugger_stops_where_it_would(project):
    commands = "break 9, step % 10 == 7\n" + "continue\np step\n" * 4 + "continue\n"
    program = "import pdb\nkept = []\n\ndef train():\n    pdb.set_trace()\n    for step in range(40):\n"
    result = same_and_found(
        project,
        program,
        "        kept.append(bytearray(200_000))\n\n        step += 0\ntrain()",
        rate=200_000,
        stdin=commands,
    )
    assert all(f"(Pdb) {step}\n" in result.stdout for step in (7, 17, 27, 37))


def test_coverage_sees_every_line(project):
    pytest.importorskip("coverage")
    project.write(PLAIN_LEAK + "".join(f"    if step == {step}:\n        print(step)\n" for step in range(40)))
    result = project.leakline("run", "--", sys.executable, "-m", "coverage", "run", "train.py")
    assert_finding(result.top, holder="kept", line="kept.append", rate=200_000)
    assert project.bare("-m", "coverage", "report", "--format=total").stdout == "100\n"


def test_a_trace_function_gets_every_event(project):
    tracing = """
        import collections, sys
        events = collections.Counter()

        def trace(frame, event, value):
            events[event, frame.f_lineno] += frame.f_code is train.__code__
            return trace

        def train():
            for step in range(40):
                kept.append(bytearray(200_000))
                assert sys.gettrace() is trace

        kept = []
        sys.settrace(trace)
        train()
        sys.settrace(None)
        print(+events)
    """
    same_and_found(project, tracing, rate=200_000)


def test_the_profiler_sees_the_same_operators_and_memory(project):
    profiled = """
        schedule = torch.profiler.schedule(wait=30, warmup=1, active=6, repeat=1)
        kept = []
        with torch.profiler.profile(schedule=schedule, profile_memory=True, with_stack=True) as profiler:
            for step in range(80):
                kept.append(train_step()[0].detach())
                profiler.step()
        operators = [event for event in profiler.key_averages() if event.key.startswith("aten::")]
        print(sorted((event.key, event.count, event.self_cpu_memory_usage > 100_000) for event in operators))
    """
    same_and_found(project, TRAINING, profiled)


def test_compile_gets_no_new_graph_break_or_recompile(project):
    compiled = """
        graphs = []
        model = torch.compile(model, backend=lambda graph, inputs: graphs.append(graph) or graph, fullgraph=True)
        train()
        print(len(graphs), sorted(torch._dynamo.utils.counters["frames"].items()))
    """
    result = same_and_found(project, TRAINING, LEAK, compiled)
    assert result.report["steps"] == 30


@pytest.mark.parametrize("reentrant", [True, False])
def test_checkpointing_recomputes_no_more_often(project, reentrant):
    checkpointed = f"""
        from torch.utils.checkpoint import checkpoint
        calls, inner, waiting = [0], model.forward, []

        def counted(batch):
            calls[0] += 1
            return inner(batch)

        model.forward = lambda batch: checkpoint(counted, batch.requires_grad_(), use_reentrant={reentrant})
        waiting.append(model(torch.randn(256, 64)))
        train()
        waiting.pop().sum().backward()
        print(calls)
    """
    same_and_found(project, TRAINING, LEAK, checkpointed)


def test_fully_sharded_ranks_train_to_the_same_loss(project):
    project.write(
        TRAINING,
        LEAK,
        """
        import sys
        import torch.distributed as dist
        from torch.distributed.device_mesh import init_device_mesh

        dist.init_process_group("gloo")
        try:
            from torch.distributed.fsdp import fully_shard
        except ImportError:
            sys.exit(print("too old"))
        fully_shard(model, mesh=init_device_mesh("cpu", (2,)))
        train()
        dist.destroy_process_group()
        """,
    )
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    bare = project.bare(*torchrun, "train.py")
    if "too old" in bare.stdout:
        pytest.skip("this torch shards only on a GPU")
    result = project.leakline("run", "--", sys.executable, *torchrun, "train.py")
    assert (result.status, sorted(result.stdout)) == (0, sorted(bare.stdout)), result.stderr
    assert_finding(result.top, holder="kept", line="kept.append", rate=OUTPUT_BYTES)
    assert result.top["ranks"] == [0, 1]


def test_odd_tensors_are_sized_without_running_their_code(project):
    odd = """
        calls = []

        class Logged(torch.Tensor):
            @classmethod
            def __torch_function__(cls, function, types, args=(), kwargs=None):
                calls.append(function)
                return super().__torch_function__(function, types, args, kwargs)

        class Wrapper(torch.Tensor):
            @staticmethod
            def __new__(cls):
                return torch.Tensor._make_wrapper_subclass(cls, (4, 4), dispatch_sizes_strides_policy="sizes")

            @classmethod
            def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
                calls.append(function)
                raise RuntimeError("not to be asked")

        weight = torch.ones(4, 4, requires_grad=True)
        view = (weight * 2)[0]
        with torch.no_grad():
            stale = weight[1]
            weight.add_(1)
        others = [
            Wrapper(), torch.eye(4).to_sparse(), torch.eye(4).to_sparse_csr(), torch.empty(1 << 30, device="meta"),
            torch.nested.nested_tensor([torch.ones(2), torch.ones(3)]), torch.eye(4).to_mkldnn(), view, stale,
            nn.LazyLinear(4), torch.empty(0),
        ]
        kept = []
        for step in range(30):
            kept.append(train_step()[0].detach().as_subclass(Logged))
        print(len(calls))
    """
    assert same_and_found(project, TRAINING, odd).top["proven_bytes"] > 3 * OUTPUT_BYTES


def test_no_method_of_the_programs_objects_is_run(project):
    hostile = """
        import os

        def refuse(*arguments):
            os._exit(9)

        names = "__getattr__ __getattribute__ __len__ __repr__ __str__ __iter__ __eq__ __bool__ __sizeof__ __index__"
        traps = dict.fromkeys(names.split(), refuse) | {"__hash__": object.__hash__, "__class__": property(refuse)}
        Meta = type("Meta", (type,), {"__repr__": refuse, "__getattr__": refuse})
        Thing, Items, Table, Text = (Meta("Odd", (base,), traps) for base in (object, list, dict, str))
        kept, others = Items(), [Table(a=Thing()), {Thing(): Text("x"), Text("y"): 1}]
        for step in range(40):
            thing = Thing()
            thing.data = bytearray(200_000)
            list.append(kept, thing)  # kept.append
        print("done")
    """
    assert same_and_found(project, hostile, rate=200_000).top["proven_bytes"] > 3 * 200_000


@pytest.mark.parametrize(
    ("pretence", "words"),
    [
        ("sys.abiflags = 't'", "free-threaded"),
        ("sys.version_info = Version(3, 99)", "3.99 is not supported"),
        (f"sys.version_info = Version(3, {10 if sys.version_info.minor > 10 else 12})", "lays out its frames"),
    ],
    ids=["free-threaded", "unknown version", "another layout"],
)
def test_an_interpreter_that_is_not_as_expected_is_left_alone(project, pretence, words):
    # A `.pth` file is read before leakline starts.
    folder = f"user/lib/python3.{sys.version_info.minor}/site-packages"
    version = "Version = __import__('collections').namedtuple('Version', 'major minor')"
    project.write(f"import sys; {version}; {pretence}\n", name=f"{folder}/pretend.pth")
    project.write(PLAIN_LEAK, "print('done')")
    base = os.path.realpath(sys.executable)
    result = project.leakline("run", "--", "env", f"PYTHONUSERBASE={project.folder}/user", base, "train.py")
    assert (result.status, result.stdout, result.report["verdict"]) == (0, "done\n", "inconclusive")
    assert result.stderr.count(words) == 1
