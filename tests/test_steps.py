"""Steps are found with no help, in loops of every shape."""

import pytest
from harness import OUTPUT_BYTES, TRAINING, assert_finding

# Each keeps one output in each of its 24 steps.
SHAPES = {
    "no optimizer": """
        for epoch in range(3):
            for batch in range(8):
                kept.append(train_step()[0].detach())
    """,
    "two optimizers, accumulation and validation": """
        optimizers = [torch.optim.SGD(layer.parameters(), 0.1) for layer in (model[0], model[2])]
        for step in range(24):
            for part in range(4):
                output = model(torch.randn(256, 64))
                output.mean().backward()
            for optimizer in optimizers:
                optimizer.step()
                optimizer.zero_grad()
            kept.append(output.detach())
            if step % 8 == 7:
                with torch.no_grad():
                    for part in range(5):
                        model(torch.randn(256, 64))
    """,
    "inference in a while loop": """
        while len(kept) < 24:
            with torch.inference_mode():
                kept.append(model(torch.randn(256, 64)))
    """,
    "two lists of layers that are zipped": """
        class Pairs(nn.Module):
            def __init__(self):
                super().__init__()
                self.first = nn.ReLU()
                self.norms, self.layers = nn.ModuleList([nn.LayerNorm(64)]), nn.ModuleList([model])

            def forward(self, x):
                x = self.first(x)
                for norm, layer in zip(self.norms, self.layers):
                    x = layer(norm(x))
                return x

        pairs = Pairs()
        for step in range(24):
            kept.append(pairs(torch.randn(256, 64)).detach())
    """,
    "a loop in a thread": """
        import threading

        def work():
            for step in range(24):
                kept.append(train_step()[0].detach())

        threading.Thread(target=work).start()
    """,
    "a coroutine that waits in each turn": """
        import asyncio

        async def other():
            torch.ones(4)

        async def serve():
            for request in range(24):
                batch = torch.randn(256, 64)
                await asyncio.create_task(other())
                kept.append(model(batch).detach())

        asyncio.run(serve())
    """,
    "steps marked by hand": """
        import leakline

        for part in range(72):
            output, _ = train_step()
            if part % 3 == 2:
                kept.append(output.detach())
                leakline.step()
    """,
}


@pytest.mark.parametrize("shape", SHAPES)
def test_a_step_is_one_turn_of_the_batch_loop(project, shape):
    result = project.run(TRAINING, "kept = []\n", SHAPES[shape])
    assert_finding(result.top, holder="kept", line="kept.append", rate=OUTPUT_BYTES)
    assert result.report["steps"] == 24
    assert len(result.report["findings"]) == 1


def test_a_leak_may_start_late_or_come_once_an_epoch_and_two_are_two_findings(project):
    program = """
        late, snapshots = [], []
        for epoch in range(10):
            for batch in range(20):
                output, _ = train_step()
                if epoch >= 7:
                    late.append(output.detach().repeat(4, 1))
            snapshots.append(torch.zeros(20, 256, 64))
    """
    late, each_epoch = project.run(TRAINING, program).report["findings"]
    assert_finding(late, holder="late", line="late.append", rate=4 * OUTPUT_BYTES)
    assert_finding(each_epoch, holder="snapshots", line="snapshots.append", rate=OUTPUT_BYTES)
    assert late["since_step"] >= 130


def test_steps_stops_a_training_loop(project):
    result = project.run(TRAINING, "for step in range(10**6):\n    train_step(); print(step)", options=["--steps", "9"])
    result.assert_healthy()
    assert result.stdout.split() == [str(step) for step in range(9)]


def test_a_call_of_generate_is_one_step(project):
    pytest.importorskip("transformers")
    result = project.run("""
        import torch
        from transformers import GPT2Config, GPT2LMHeadModel

        model = GPT2LMHeadModel(GPT2Config(n_layer=1, n_embd=32, n_head=2, vocab_size=4096, eos_token_id=None)).eval()
        options = dict(max_new_tokens=8, pad_token_id=0, return_dict_in_generate=True, output_scores=True)
        answers = []
        for request in range(20):
            answers.append(model.generate(torch.randint(4096, (1, 4)), **options).scores)
    """)
    assert_finding(result.top, holder="answers", line="answers.append", rate=8 * 4096 * 4)
    assert result.report["steps"] == 20


WORK = """
kept = []

def work(number):
    batch = bytearray(100_000)
    kept.append(bytearray(200_000))
"""
WITHOUT_A_LOOP = {
    "map": "list(map(work, range(60)))",
    "a recursion": "def go(n):\n    work(n)\n    n < 59 and go(n + 1)\ngo(0)",
    "a pool": "import concurrent.futures\nlist(concurrent.futures.ThreadPoolExecutor(1).map(work, range(60)))",
    "a parser's handler": """
        import xml.sax

        class Handler(xml.sax.ContentHandler):
            def startElement(self, tag, attributes):
                if tag == "entry":
                    work(0)

        xml.sax.parseString(b"<feed>" + b"<entry><title>A</title></entry>" * 60 + b"</feed>", Handler())
    """,
}


@pytest.mark.parametrize("caller", WITHOUT_A_LOOP)
def test_with_no_loop_of_the_users_a_step_is_a_call_of_their_function(project, caller):
    result = project.run(WORK, WITHOUT_A_LOOP[caller])
    assert_finding(result.top, holder="kept", line="kept.append", rate=200_000)


def test_the_loops_in_a_package_outside_site_packages_are_not_the_users(project):
    project.write("", name="deps/slow-1.0.dist-info/METADATA")
    project.write("tables = [bytearray(100_000) for _ in range(200)]", name="deps/slow/__init__.py")
    program = "import slow\nfor step in range(100):\n    batch = bytearray(100_000)\n    print(step)"
    result = project.run(program, options=["--steps", "40"], env={"PYTHONPATH": str(project.folder / "deps")})
    result.assert_healthy()
    assert len(result.stdout.split()) in (40, 41)


@pytest.mark.parametrize("small_objects", range(0, 40, 3))
def test_a_turn_that_shows_only_inside_a_short_inner_loop_is_the_outer_loops(project, small_objects):
    program = f"""
    def handle(number):
        batch = bytearray(100_000)
        labels = {"[" + "object(), " * small_objects + "]"}
        kept.append(bytearray(200_000))

    def run(handlers):
        for step in range(200):
            for handler in handlers:
                handler(step)

    kept = []
    run((abs, handle))
    """
    result = project.run(program)
    assert result.report["steps"] in range(195, 201)
    assert_finding(result.top, holder="kept", line="kept.append", rate=200_000)


def test_loading_data_leaves_time_to_investigate_the_fast_steps_that_follow(project):
    program = """
    records = [[number] for number in range(500_000)]
    torch.kept = []
    for step in range(40):
        torch.kept.append(model(torch.randn(256, 64)).detach())
    """
    result = project.run(TRAINING, program)
    assert_finding(result.top, holder="torch.kept", line="torch.kept.append", rate=256 * 64 * 4)


def test_turns_are_counted_once_though_native_code_calls_back_within_each(project):
    result = project.run("""
        kept = []

        def weigh(item):
            return len(bytearray(40_000))

        def main():
            for step in range(300):
                sorted(range(5), key=weigh)
                kept.append(bytearray(100_000))

        main()
    """)
    # Only in the first turn and the last can the iterator not tell.
    assert result.report["steps"] in range(300, 311)


def test_greenlets_do_not_hide_the_scripts_loop(project):
    pytest.importorskip("greenlet")
    result = project.run("""
        import greenlet

        def work():
            greenlet.getcurrent().parent.switch([1])

        def main():
            kept = []
            for step in range(200):
                tasks = [greenlet.greenlet(work) for _ in range(10)]
                answers = [task.switch() for task in tasks * 2]
                kept.append(bytearray(100_000))

        main()
    """)
    assert_finding(result.top, holder="kept", line="kept.append", rate=100_000)


def test_a_coroutines_loop_is_counted_though_its_work_is_done_in_other_tasks(project):
    result = project.run("""
        import asyncio

        kept = []

        async def job(done):
            kept.append(bytearray(100_000))
            done.put_nowait(None)

        async def main():
            done = asyncio.Queue()
            for index in range(900):
                asyncio.ensure_future(job(done))
                await done.get()

        asyncio.run(main())
    """)
    assert_finding(result.top, holder="kept", line="kept.append", rate=100_000)


def test_a_while_loop_whose_condition_allocates_is_counted_once(project):
    result = project.run("""
        import itertools

        def goes_on(numbers=itertools.count()):
            return len([str(next(numbers))] * 3) and next(numbers) < 200

        def work():
            kept = []
            while goes_on():
                kept.append(bytearray(200_000))

        work()
    """)
    assert 95 <= result.report["steps"] <= 100
    assert_finding(result.top, holder="kept", line="kept.append", rate=200_000)


@pytest.mark.parametrize(
    "condition",
    [
        'str(len(kept)).zfill(4) != "0100"',
        pytest.param("len(kept) < 100", marks=pytest.mark.xfail(strict=True, reason="nothing shows its turns")),
    ],
)
def test_a_scripts_while_loop_is_seen_to_turn_after_a_long_first_turn(project, condition):
    result = project.run(f"""
        kept, table = [], None
        while {condition}:
            kept.append(bytes(200_000))
            table = table or list(map(str, range(300_000)))
    """)
    assert 90 <= result.report["steps"] <= 100
