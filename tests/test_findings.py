"""Each kind of growth gets its own diagnosis, and what only looks like growth gets none."""

import pytest
from harness import OUTPUT_BYTES, PAGE_BYTES, TRAINING, assert_finding

HIDDEN_BYTES = 256 * 256 * 4


def only_finding(result, kind):
    assert [finding["kind"] for finding in result.report["findings"]] == [kind], result.stderr
    return result.top


def assert_books_balance(result, part):
    ledger = result.report["ledger"]
    assert sum(ledger.values()) == 2 * ledger["resident"]
    assert abs(ledger["unexplained"]) < ledger["resident"] / 10, ledger
    # How much the heap fragments beside a leak differs from one PyTorch to the next.
    beside = 0 if part == "freed_not_returned" else ledger["freed_not_returned"]
    assert ledger[part] > (ledger["resident"] - beside) / 2, ledger


def test_a_kept_graph_is_followed_to_tensors_with_no_python_object(project):
    result = project.run(
        TRAINING,
        """
        def main():
            history = {"scores": []}
            for step in range(100):
                train_step()
                score = model(torch.randn(256, 64)).mean()
                history["scores"].append(score)

        main()
        """,
    )
    finding = only_finding(result, "graph")
    assert_finding(finding, holder="main() -> history['scores']", line=".append", rate=HIDDEN_BYTES + OUTPUT_BYTES)
    assert [hop["name"] for hop in finding["path"][-2:]] == ["grad_fn", "saved tensors"]
    assert finding["proven_bytes"] > 3 * HIDDEN_BYTES
    assert result.report["cleared"]["gc_collect_helps"] is False
    assert_books_balance(result, "tensors")


def test_a_graph_that_is_chained_at_a_constant_size(project):
    program = """
        average = torch.zeros(64)
        for step in range(40):
            average.mul_(0.9).add_(model(torch.randn(256, 64)).mean(0))
    """
    finding = only_finding(project.run(TRAINING, program), "graph")
    assert_finding(finding, holder="average", line="average.mul_", rate=HIDDEN_BYTES + OUTPUT_BYTES)


def test_a_chain_is_proven_while_an_operator_holds_its_newest_link(project):
    program = """
        cell, chunk, state = nn.GRU(8, 64), torch.ones(4, 32, 8), None
        for step in range(40):
            state = cell(chunk, state)[1]
    """
    finding = only_finding(project.run(TRAINING, program), "graph")
    assert_finding(finding, holder="state", line="state = cell")
    assert finding["proven_bytes"] > 3 * finding["bytes_per_step"]


@pytest.mark.parametrize(
    ("start", "line", "holder"),
    [
        ("slots = [None] * 1000", "slots[step] = output", "slots"),
        ("by_epoch = {}", "by_epoch.setdefault(step // 15, []).append(output)", "by_epoch"),
        ("head = None", "head = (output, head)", "head"),
        ("", "model.forward = lambda batch, inner=(inner := model.forward), output=output: inner(batch)", "forward"),
    ],
    ids=["a list filled in place", "a new list each epoch", "a linked list", "wrappers"],
)
def test_holders_of_other_shapes(project, start, line, holder):
    result = project.run(
        TRAINING, f"{start}\nfor step in range(90):\n    output = train_step()[0].detach()\n    {line}"
    )
    assert_finding(only_finding(result, "tensor"), holder=holder, line=line, rate=OUTPUT_BYTES)
    assert result.top["proven_bytes"] > 3 * OUTPUT_BYTES


def test_a_view_is_followed_to_its_storage(project):
    program = "rows = []\nfor step in range(30):\n    rows.append(train_step()[0].detach()[0])"
    finding = only_finding(project.run(TRAINING, program), "tensor")
    assert_finding(finding, holder="rows", line="rows.append", rate=OUTPUT_BYTES)
    assert ".clone()" in finding["help"]


def test_a_library_that_keeps_unasked_is_blamed_for_its_own_line(project):
    library = """
        def inspect(model, batch):
            seen = []
            model.register_forward_hook(lambda module, inputs, output: seen.append(None))
            seen.append(model(batch).detach())
    """
    project.write(library, name="site-packages/inspector.py")
    program = "import inspector\nfor step in range(30):\n    inspector.inspect(model, torch.randn(256, 64))"
    result = project.run(TRAINING, program, env={"PYTHONPATH": str(project.folder / "site-packages")})
    assert_finding(result.top, holder="_forward_hooks", line="register_forward_hook", rate=OUTPUT_BYTES)
    assert (result.top["location"]["file"], result.top["called_from"]["file"]) == (
        "site-packages/inspector.py",
        "train.py",
    )


def test_small_python_objects_are_counted(project):
    result = project.run("scores = []\nfor step in range(60):\n    scores.extend(n / 7 for n in range(20_000))")
    assert_finding(only_finding(result, "object"), holder="scores", line="scores.extend", rate=20_000 * 40)
    assert_books_balance(result, "python_objects")


def test_garbage_shows_its_cycle(project):
    result = project.run("""
        class Batch:
            def __init__(self):
                self.data = bytearray(b"x") * 2_000_000
                self.source = self

        for step in range(60):
            Batch()
    """)
    assert_finding(only_finding(result, "cycle"), holder=".source", line="self.source = self", rate=2_000_000)
    assert result.report["cleared"]["gc_collect_helps"] is True


@pytest.mark.parametrize("packed", ["tensor", "[tensor]"])
def test_a_cycle_through_native_code_is_beyond_the_collector(project, packed):
    program = f"""
        for step in range(40):
            with torch.autograd.graph.saved_tensors_hooks(lambda tensor: {packed}, lambda packed: packed):
                model(torch.randn(256, 64))
    """
    result = project.run(TRAINING, program)
    assert 1 / 1.5 < result.top["bytes_per_step"] / (HIDDEN_BYTES + OUTPUT_BYTES) < 1.5
    if project.bare("-c", "import torch; torch._C._autograd.SavedTensor.data").status != 0:
        pytest.skip("this PyTorch does not show what a pack hook returned")
    assert "C++" in only_finding(result, "cycle")["why"]
    assert result.top["proven_bytes"] > 3 * HIDDEN_BYTES
    assert result.report["cleared"]["gc_collect_helps"] is False


def test_a_native_leak_names_its_library(project):
    result = project.run("""
        import ctypes
        libc = ctypes.CDLL(None)
        text = b"x" * 500_000
        for step in range(100):
            libc.strdup(text)
    """)
    assert_finding(only_finding(result, "native"), holder="ffi", line="strdup", rate=500_000)
    assert_books_balance(result, "other_heap")


STUCK_THREADS = """
import threading

def prefetch(batch, started):
    started.set()
    threading.Event().wait()

for step in range({steps}):
    started = threading.Event()
    threading.Thread(target=prefetch, args=[bytearray(300_000), started], daemon=True).start()
    started.wait()
"""


def test_threads_that_never_end(project):
    finding = only_finding(project.run(STUCK_THREADS.format(steps=50)), "resource")
    assert "prefetch()" in finding["holder"]
    assert "1 thread per step" in finding["title"]


def test_no_more_threads_than_a_pool_has_are_a_leak_by_what_they_keep(project):
    finding = only_finding(project.run(STUCK_THREADS.format(steps=12)), "resource")
    assert "prefetch()" in finding["holder"]
    assert "`join()`" in finding["help"]


def test_batches_kept_in_shared_memory(project):
    result = project.run("""
        import torch
        labels = []
        loader = torch.utils.data.DataLoader(torch.ones(80, 100_000), num_workers=1, multiprocessing_context="fork")
        for batch in loader:
            batch.sum()
            labels.append(batch[0, :4])
    """)
    finding = only_finding(result, "shared-memory")
    assert_finding(finding, holder="labels", line="labels.append", rate=400_000)
    assert finding["memory"] == "shared"


def test_pages_that_workers_copy_name_the_container(project):
    result = project.run("""
        import torch

        class Captions(torch.utils.data.Dataset):
            def __init__(self):
                self.texts = [f"{number:0200}" for number in range(300_000)]

            def __len__(self):
                return len(self.texts)

            def __getitem__(self, index):
                return len(self.texts[index])

        loader = torch.utils.data.DataLoader(Captions(), 2500, num_workers=1, multiprocessing_context="fork")
        for batch in loader:
            batch.sum()
    """)
    assert_finding(only_finding(result, "copy-on-write"), holder="texts", line="self.texts[index]", rate=2500 * 256)
    assert_books_balance(result, "copied_pages")


def test_copied_pages_have_their_rate_though_a_census_lasts_for_most_of_the_workers_steps(project):
    result = project.run("""
        import torch

        class Sentences(torch.utils.data.Dataset):
            def __init__(self):
                self.tokens = torch.randint(1000, 9000, (50_000, 128)).tolist()

            def __len__(self):
                return 12_800

            def __getitem__(self, index):
                return torch.tensor(self.tokens[index])

        model = torch.nn.EmbeddingBag(9000, 8)
        for batch in torch.utils.data.DataLoader(Sentences(), 128, num_workers=2, multiprocessing_context="fork"):
            model(batch).sum().backward()
    """)
    finding = only_finding(result, "copy-on-write")
    assert_finding(finding, holder="tokens", line="self.tokens[index]")
    integer_bytes = 32
    assert finding["bytes_per_step"] == pytest.approx(128 * 128 * integer_bytes, rel=0.2)


def test_small_survivors_that_pin_freed_memory(project):
    result = project.run("""
        import torch
        model, sums = torch.nn.Linear(8, 16_000), []
        for step in range(120):
            scores = model(torch.randn(64, 8))
            scores.log_softmax(1).mean().backward()
            sums.append(scores.detach().softmax(1).amax(1))
            if step in (1, 99, 109, 119):
                print(open("/proc/self/statm").read().split()[1])
    """)
    first, *late = (PAGE_BYTES * int(pages) for pages in result.stdout.split())
    if late[-1] - first < 64e6:
        pytest.skip("with this PyTorch and this glibc, the heap did not fragment")
    # It is chance where the survivors land. A heap that has stopped growing rightly gets a note and no finding. The
    # corpus test asserts the finding on a stored recording.
    if min(late[1] - late[0], late[2] - late[1]) < 4e6 and not result.report["findings"]:
        assert "freed but is kept by malloc" in result.stderr
        return
    assert_finding(only_finding(result, "fragmentation"), holder="sums", line="sums.append")
    assert_books_balance(result, "freed_not_returned")


@pytest.mark.parametrize(
    ("program", "words"),
    [
        (
            """
            import collections
            recent = collections.deque(maxlen=200)
            for step in range(50):
                recent.append(bytearray(204_000))
            """,
            "will stop at about 39 MiB",
        ),
        (
            """
            replay = []
            for step in range(200):
                replay.append(bytearray(200_000))
                del replay[:-80]
            """,
            "has been level since",
        ),
        (
            """
            import mmap
            with open("data", "wb") as file:
                file.truncate(100 << 20)
            with open("data") as file:
                data = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
            for step in range(100):
                batch = data[step << 20 : step + 1 << 20]
            """,
            "page cache",
        ),
    ],
    ids=["a bounded buffer", "a buffer that has filled", "page cache"],
)
def test_what_only_looks_like_a_leak_gets_a_note(project, program, words):
    result = project.run(program)
    result.assert_healthy()
    assert words in result.report["notes"][0]["text"]


@pytest.mark.parametrize("released", ["set_up", "kept"])
def test_one_release_hides_no_leak_unless_it_empties_the_holder(project, released):
    result = project.run(
        f"""
        set_up, kept = [bytearray(20_000_000)], []
        for step in range(60):
            kept.append(bytearray(200_000))
            if step == 45:
                {released}.clear()
        """
    )
    if released == "kept":
        result.assert_healthy()
    else:
        assert_finding(result.top, holder="kept", line="kept.append", rate=200_000)


@pytest.mark.parametrize("released", ["set_up", "kept"])
def test_a_release_in_the_last_step_hides_no_leak_of_tensors_unless_it_frees_them(project, released):
    program = f"""
        def main():
            set_up, kept = [bytearray(20_000_000)], []
            for step in range(40):
                kept.append(train_step()[0].detach())
                if step == 38:
                    {released}.clear()

        main()
    """
    result = project.run(TRAINING, program)
    if released == "kept":
        result.assert_healthy()
    else:
        assert_finding(result.top, holder="kept", line="kept.append", rate=OUTPUT_BYTES)


def test_inputs_that_get_larger_are_no_leak(project):
    program = """
        for batch in torch.utils.data.DataLoader(range(80), collate_fn=lambda rows: torch.ones(64 + 64 * rows[0], 64)):
            output = model(batch)
            output.mean().backward()
    """
    result = project.run(TRAINING, program)
    result.assert_healthy()
    assert "inputs get larger" in result.report["notes"][0]["text"]


def test_floats_and_lists_that_are_cleared_each_epoch_are_left_alone(project):
    program = """
        losses = []
        for epoch in range(4):
            outputs = []
            for step in range(25):
                output, loss = train_step()
                outputs.append(output.detach())
                losses.append(loss.item())
    """
    project.run(TRAINING, program).assert_healthy()


@pytest.mark.xfail(reason="the newest items are reached through the iterator that is read", strict=True)
def test_a_short_tee_is_blamed_on_the_iterator_that_is_not_read(project):
    result = project.run("""
        import itertools

        live, spare = itertools.tee(bytearray(200_000) for _ in range(100))
        for step in range(40):
            next(live)
    """)
    assert "spare" in result.top["holder"]


@pytest.mark.xfail(strict=True, reason="an object that is being built is taken for one that native code holds")
def test_a_collection_that_is_still_being_built_is_not_blamed_on_native_code(project):
    result = project.run("""
        import collections, torch
        buffer = collections.deque((torch.randn(4096) for _ in range(3000)), maxlen=5000)
    """)
    assert "native code" not in result.stderr
