"""Leaks that lie inside a library: whose fault they are, and which of the user's lines leads there."""

import sys

import pytest
from harness import OUTPUT_BYTES, TRAINING, assert_finding

STORE = """
_seen = []

class Registry:
    def __init__(self):
        self._entries = {}
        self._history = []

    def open_channel(self, name):
        self._entries[name] = bytearray(100_000)

    def remove(self, name):
        del self._entries[name]

    def work(self):
        self._history.append(bytearray(100_000))

def convert():
    _seen.append(bytearray(100_000))
"""


def install(project, source, folder="vendor"):
    """Lay out a package `store` as `pip install --target` does."""
    project.write(source, name=f"{folder}/store/__init__.py")
    project.write("store/__init__.py,,\n", name=f"{folder}/data_store-2.1.dist-info/RECORD")
    return f"import sys\nsys.path.insert(0, {folder!r})\nimport store\n"


def only_finding(result):
    assert len(result.report["findings"]) == 1, result.stderr
    return result.top


def functions(stack):
    return [(frame["function"] or "").rpartition(".")[2] for frame in stack]


def test_a_call_that_asks_to_keep_is_the_users_line(project):
    program = """
        registry = store.Registry()

        def handle(number):
            registry.open_channel(f"user {number}")

        for step in range(60):
            handle(step)
    """
    finding = only_finding(project.run(install(project, STORE), program))
    assert_finding(finding, holder="_entries", line="open_channel", rate=100_000)
    assert finding["library"] == {"name": "data-store", "version": "2.1"}
    assert functions(finding["stack"]) == ["", "handle", "open_channel"]
    assert "`name`" in finding["why"] and "`remove()`" in finding["help"]


@pytest.mark.parametrize("folder", ["vendor", "."])
@pytest.mark.parametrize("call", ["store.convert()", "registry.work()"])
def test_what_is_kept_unasked_is_the_librarys_line_wherever_it_lies(project, call, folder):
    program = f"registry = store.Registry()\nfor step in range(60):\n    {call}"
    finding = only_finding(project.run(install(project, STORE, folder), program))
    assert_finding(finding, holder="_", line=".append(", rate=100_000)
    assert call in finding["called_from"]["source"]
    assert "newer release" in finding["help"] and "deque" not in finding["help"]


def test_an_editable_install_is_the_users(project):
    project.write(STORE, name="src/store/__init__.py")
    project.write("__editable__.store.pth,,\n", name="src/store-2.1.dist-info/RECORD")
    program = "import store\nfor step in range(60):\n    store.convert()"
    finding = only_finding(project.run(program, env={"PYTHONPATH": str(project.folder / "src")}))
    assert (finding["library"], finding["called_from"]) == (None, None)
    assert "deque" in finding["help"]


def test_a_librarys_own_thread_is_traced_to_the_line_that_started_it(project):
    library = """
        import queue, threading

        class Uploader:
            def __init__(self):
                self.jobs, self._sent = queue.Queue(), []
                threading.Thread(target=self._send, daemon=True).start()

            def _send(self):
                while True:
                    self._sent.append(self.jobs.get())
                    self.jobs.task_done()
    """
    program = """
        uploader = store.Uploader()
        for step in range(200):
            uploader.jobs.put(bytearray(100_000))
            uploader.jobs.join()
    """
    finding = only_finding(project.run(install(project, library), program))
    assert_finding(finding, holder="_sent", line="self._sent.append", rate=100_000)
    assert "store.Uploader()" in finding["called_from"]["source"]
    assert functions(finding["thread_started_by"]) == ["", "__init__", "start"]


def test_results_that_outrun_a_loop_are_blamed_on_that_loop(project):
    result = project.run("""
        import itertools, multiprocessing.pool, threading

        allowed = threading.Semaphore(0)

        def produce(number):
            allowed.acquire()
            return bytearray(100_000)

        def batches(pool):
            allowed.release(3)
            for batch in pool.imap(produce, range(1000)):
                yield batch

        pool = multiprocessing.pool.ThreadPool(1)
        for batch in itertools.islice(batches(pool), 150):
            allowed.release(3)
            copy = bytearray(batch)
            while allowed._value:
                threading.Event().wait(0.001)
        allowed.release(1000)
    """)
    assert_finding(only_finding(result), holder="_items", line="pool.imap", rate=200_000)
    assert "back-pressure" in result.top["why"]


def test_a_librarys_limit_on_large_entries_is_no_excuse(project):
    library = """
        import functools

        @functools.lru_cache(maxsize=256)
        def describe(function):
            return function.__name__
    """
    program = """
        class Index:
            def __init__(self):
                self.vectors = bytearray(400_000)

            def search(self):
                pass

        for step in range(100):
            store.describe(Index().search)
    """
    finding = only_finding(project.run(install(project, library), program))
    assert_finding(finding, holder="describe", line="store.describe", rate=400_000)
    assert finding["ceiling_bytes"] == pytest.approx(256 * 400_000, rel=0.1)


def test_a_librarys_unbounded_cache_is_blamed_where_it_is_made_and_not_patched(project):
    library = """
        import functools

        class Sheet:
            def __init__(self):
                self.cells = bytearray(100_000)

            @functools.lru_cache(maxsize=None)
            def rows(self):
                return 1
    """
    finding = only_finding(project.run(install(project, library), "for step in range(100):\n    store.Sheet().rows()"))
    assert_finding(finding, holder="rows", line="@functools.lru_cache", rate=100_000)
    assert finding["patch"] is None and "maxsize" not in finding["help"]


def test_a_librarys_hook_on_the_model_is_blamed_on_the_line_that_runs_it(project):
    library = """
        class Recorder:
            def __init__(self, layer):
                self.seen = []
                layer.register_forward_hook(self.save)

            def save(self, module, inputs, output):
                self.seen.append(output.detach())
    """
    program = """
        class Whole(torch.nn.Module):
            def forward(self, batch):
                return model(batch)

        @torch.no_grad()
        def evaluate(whole):
            for step in range(40):
                scores = whole(torch.ones(256, 64))

        recorder = store.Recorder(model[2])
        evaluate(Whole())
    """
    finding = only_finding(project.run(install(project, library), TRAINING, program))
    assert_finding(finding, holder="recorder.seen", line="scores = whole(", rate=OUTPUT_BYTES)
    assert "hook" in finding["why"]


def test_a_method_that_native_code_registers_is_caught(project):
    library = """
        import os

        class Exporter:
            def __init__(self):
                self.buffer = bytearray(100_000)
                os.register_at_fork(after_in_child=self.restart)

            def restart(self):
                pass
    """
    finding = only_finding(project.run(install(project, library), "for step in range(200):\n    store.Exporter()"))
    assert_finding(finding, holder="Exporter", line="register_at_fork", rate=100_000)


@pytest.mark.parametrize("count", [6, 40])
def test_many_small_containers_of_one_owner_are_one_finding(project, count):
    names = [f"{first}{second}" for first in "abcdefgh" for second in "jklmp"][:count]
    result = project.run(f"""
        class Statistics:
            def __init__(self):
                for name in {names}:
                    setattr(self, name, [])

            def update(self):
                for series in vars(self).values():
                    series.append(bytes(2000))

        statistics = Statistics()
        for step in range(600):
            batch = bytearray(100_000)
            statistics.update()
    """)
    assert_finding(only_finding(result), holder="statistics", line="series.append", rate=count * 2050)


def test_threads_are_one_finding_with_their_name_target_and_memory(project):
    library = """
        import threading

        class Client:
            def __init__(self):
                self.buffer = bytearray(200_000)
                threading.Thread(target=self.heartbeat, name="client-heartbeat", daemon=True).start()

            def heartbeat(self):
                threading.Event().wait()
    """
    finding = only_finding(project.run(install(project, library), "for step in range(80):\n    store.Client()"))
    assert_finding(finding, holder="heartbeat", line="store.Client()", rate=200_000)
    assert "`client-heartbeat`" in finding["why"] and "heartbeat`." in finding["why"]
    assert (finding["kind"], finding["library"]["name"]) == ("resource", "data-store")


def test_garbage_that_comes_once_a_trial_has_the_line_that_closes_its_cycle(project):
    library = """
        class Connector:
            def __init__(self, trainer):
                self.trainer = trainer

        class Trainer:
            def __init__(self):
                self.connector = Connector(self)
                self.state = bytearray(b"x") * 3_000_000
    """
    program = """
        for trial in range(24):
            trainer = store.Trainer()
            for step in range(20):
                batch = bytearray(100_000)
                other = bytearray(100_000)
    """
    finding = only_finding(project.run(install(project, library), program))
    assert_finding(finding, holder="trainer", line="store.Trainer()")
    assert "self.connector = Connector(self)" in finding["library_location"]["source"]
    assert "`gc.collect()`" in finding["help"]
    assert finding["per"]["unit"] == "trial"
    assert finding["per"]["bytes"] == pytest.approx(3_000_000, rel=0.25)


def test_what_is_kept_once_a_fold_is_told_for_each_fold(project):
    result = project.run("""
        import torch

        models = []
        for fold in range(8):
            model = torch.nn.Linear(1000, 1000)
            for step in range(20):
                model(torch.randn(8, 1000)).sum().backward()
            models.append(model)
    """)
    assert_finding(only_finding(result), holder="models", line="models.append", rate=8_000_000 / 20)
    assert (result.top["per"]["unit"], round(result.top["per"]["steps"])) == ("fold", 20)
    assert "per fold" in result.top["title"]


def test_recompiling_is_named_with_its_guard(project):
    result = project.run("""
        import torch

        torch._dynamo.config.cache_size_limit = 64

        class Decoder(torch.nn.Module):
            position = 0

            def forward(self, x):
                self.position += 1
                return x * self.position

        decode = torch.compile(Decoder(), backend="aot_eager")
        for step in range(30):
            decode(torch.ones(8))
    """)
    assert_finding(only_finding(result), holder="torch.compile", line="decode(torch.ones")
    assert "position" in result.top["why"]


def recompiling_finding(project, *, frame_bytes, keep):
    input_bytes = 8 * 4  # torch.ones(8), in float32
    result = project.run(f"""
        import torch

        torch._dynamo.config.cache_size_limit = 64

        class Decoder(torch.nn.Module):
            position = 0

            def forward(self, x):
                self.position += 1
                return x.repeat({frame_bytes // input_bytes}) * self.position

        decode, kept = torch.compile(Decoder(), backend="aot_eager"), []
        for step in range(50):
            frame = decode(torch.ones(8))
            kept.append({keep})
    """)
    (recompiling,) = [it for it in result.report["findings"] if "torch.compile" in it["holder"]]
    return recompiling


@pytest.mark.parametrize("other", ["frame", "bytes(800_000 + step)"])
def test_recompiling_keeps_its_line_beside_a_larger_leak(project, other):
    recompiling = recompiling_finding(project, frame_bytes=800_000, keep=other)
    assert_finding(recompiling, holder="torch.compile", line="decode(torch.ones")


@pytest.mark.xfail(reason="beside a far larger leak, recompiling is at times understated or missed", strict=False)
def test_recompiling_keeps_its_rate_beside_a_far_larger_leak(project):
    alone = recompiling_finding(project, frame_bytes=4_000_000, keep="None")
    beside = recompiling_finding(project, frame_bytes=4_000_000, keep="frame")
    assert_finding(beside, holder="torch.compile", line="decode(torch.ones", rate=alone["bytes_per_step"])


def test_no_grad_does_not_reach_another_thread(project):
    result = project.run("""
        import concurrent.futures, torch

        model = torch.nn.Sequential(torch.nn.Linear(64, 1024), torch.nn.Tanh(), torch.nn.Linear(1024, 1))
        scores = []
        with torch.no_grad(), concurrent.futures.ThreadPoolExecutor(1) as pool:
            for step in range(80):
                scores.append(pool.submit(model, torch.randn(64, 64)).result())
    """)
    assert_finding(only_finding(result), holder="scores", line="scores.append", rate=64 * 1088 * 4)
    assert "inside the function that the thread runs" in result.top["help"]


@pytest.mark.parametrize("binding", ["failure = error", "failure, kind = error, type(error)"])
def test_a_variable_that_keeps_its_own_frames_exception_closes_the_cycle(project, binding):
    library = f"""
        def handle(endpoint):
            failure = None
            try:
                endpoint()
            except ValueError as error:
                {binding}
            return failure is None
    """
    program = """
        def endpoint():
            frames = bytearray(b"x") * 1_000_000
            raise ValueError

        for step in range(900):
            store.handle(endpoint)
    """
    finding = only_finding(project.run(install(project, library), program))
    assert_finding(finding, holder="failure", line="store.handle(endpoint)", rate=1_000_000)
    assert binding in finding["library_location"]["source"]


def test_streams_in_a_librarys_table_are_one_finding(project):
    library = """
        LOCKS = {}

        def logger(stream):
            LOCKS[stream] = object()
    """
    program = """
        import io

        for step in range(600):
            stream = io.StringIO()
            store.logger(stream)
            for line in range(50):
                stream.write(str(line).ljust(1000))
            text = stream.getvalue()
    """
    if sys.version_info >= (3, 12):
        pytest.skip("a StringIO keeps its text in a list only before Python 3.12")
    finding = only_finding(project.run(install(project, library), program))
    assert_finding(finding, holder="LOCKS", line="store.logger(stream)", rate=50_000)


def test_a_library_with_no_native_code_is_not_said_to_lose_references(project):
    library = """
        import copy, functools, torch

        class Strategy:
            def __init__(self, prior):
                self.prior = copy.deepcopy(prior)

            def predict(self):
                self.cache = self.prior(torch.ones(1000, 50))
                self.cache.grad_fn.register_hook(functools.partial(Strategy.clear, self))

            def clear(self, *gradients):
                del self.cache
    """
    program = """
        import torch

        prior = torch.nn.Linear(50, 50)
        for step in range(200):
            strategy = store.Strategy(prior)
            strategy.predict()
    """
    finding = project.run(install(project, library), program).top
    assert_finding(finding, holder="Strategy", line="strategy.predict()")
    assert "reference-count" not in finding["why"]


@pytest.mark.xfail(reason="the first line that is seen to add to the container is blamed", strict=True)
def test_of_two_lines_that_add_to_a_container_the_one_whose_items_stay_is_blamed(project):
    program = """
        timers = {}
        for step in range(60):
            timers["brief", step] = bytearray(100)
            timers["lasting", step] = bytearray(100_000)
            timers.pop(("brief", step - 3), None)
    """
    assert_finding(only_finding(project.run(program)), holder="timers", line='"lasting"', rate=100_000)


CACHE_WITH_ONE_HEAVY_ENTRY = """
    import time, zlib

    cache = {{}}
    for step in range(300):
        cache[step] = (bytearray(20_000), [zlib.compressobj(9) for _ in range({compressors} if step == 5 else 0)])
        time.sleep(0.01)
"""


def test_native_memory_that_an_old_entry_holds_is_not_counted_as_growth(project):
    finding = only_finding(project.run(CACHE_WITH_ONE_HEAVY_ENTRY.format(compressors=10)))
    assert_finding(finding, holder="cache", line="cache[step] =", rate=20_000)


@pytest.mark.xfail(reason="in most runs the loop that makes the entry is investigated instead", strict=False)
def test_a_cache_with_one_very_heavy_early_entry_is_named(project):
    finding = only_finding(project.run(CACHE_WITH_ONE_HEAVY_ENTRY.format(compressors=100)))
    assert finding["holder"] == "cache", finding
