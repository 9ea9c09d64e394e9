"""Held-out parts for `generate --parts`: the seventh set."""

LOOPS = {
    "pagination": """async def fetch_page(token):
    await asyncio.sleep(0.001)
    end = min(token + 17, STEPS)
    return {"ids": list(range(token, end)), "next": end if end < STEPS else None}


async def listing():
    token = 0
    while token is not None:
        page = await fetch_page(token)
        for identifier in page["ids"]:
            yield identifier
        token = page["next"]


async def synchronise():
    async for identifier in listing():
        work(identifier)


asyncio.run(synchronise())""",
    "tar-stream": """import io
import tarfile


def pack():
    shard = io.BytesIO()
    with tarfile.open(fileobj=shard, mode="w") as bundle:
        for number in range(STEPS):
            bundle.addfile(tarfile.TarInfo(f"{number}.cls"))
    shard.seek(0)
    return shard


def ingest(shard):
    with tarfile.open(fileobj=shard) as bundle:
        for member in bundle.getmembers():
            work(int(member.name.partition(".")[0]))


ingest(pack())""",
    "row-apply": """def featurise(row):
    return row[1] * work(int(row[0]))


frame = np.column_stack([np.arange(STEPS), np.linspace(0, 1, STEPS)])
print(np.apply_along_axis(featurise, 1, frame).mean())""",
    "log-listener": """import logging.handlers


class Alerting(logging.Handler):
    def emit(self, record):
        work(record.offset)


log_pipe = queue.Queue(8)
listener = logging.handlers.QueueListener(log_pipe, Alerting())
listener.start()
for offset in range(STEPS):
    log_pipe.put(logging.makeLogRecord({"msg": "reading", "offset": offset}))
log_pipe.join()
listener.stop()""",
    "message-router": """import dataclasses


@dataclasses.dataclass
class Embed:
    document: int


@dataclasses.dataclass
class Rerank:
    query: int


@functools.singledispatch
def route(message):
    return None


@route.register
def on_embed(message: Embed):
    return work(message.document)


@route.register
def on_rerank(message: Rerank):
    return -work(message.query)


def subscription():
    for number in range(STEPS):
        if number % 11 == 0:
            yield "keep-alive"
        yield Rerank(number) if number % 3 == 0 else Embed(number)


for delivery in subscription():
    route(delivery)""",
    "recycled-worker": """def worker_life(tickets, max_requests):
    for _, ticket in zip(range(max_requests), tickets):
        work(ticket)
        supervisor_stats["served"] += 1


def supervise():
    tickets = iter(range(STEPS))
    while supervisor_stats["served"] < STEPS:
        with concurrent.futures.ThreadPoolExecutor(1) as process:
            process.submit(worker_life, tickets, 27).result()
        supervisor_stats["restarts"] += 1


supervisor_stats = collections.Counter()
supervise()""",
    "benchmark": """import itertools
import timeit

call_numbers = itertools.count()


def forward():
    return work(next(call_numbers))


print(f"best of 4: {min(timeit.repeat(forward, number=STEPS // 4, repeat=4)):.3f} s")""",
}

HOLDERS = {
    "watermark": (
        """class StreamJoin:
    def __init__(self, *sources):
        self.clocks, self.NAME = dict.fromkeys(sources, -1), collections.deque()

    def ingest(self, source, timestamp, event):
        self.clocks[source] = timestamp
        self.NAME.append((timestamp, event))  #!
        watermark = min(self.clocks.values())  #!
        while self.NAME and self.NAME[0][0] <= watermark:  #!
            self.NAME.popleft()


stream_join = StreamJoin("clicks", "purchases")  #!""",
        'stream_join.ingest("clicks", step, item)',
    ),
    "tee": (
        """import itertools


class Tap:
    def __init__(self):
        self.slot = []
        self.live, self.NAME = itertools.tee(self.source())  #!

    def source(self):
        while True:
            yield self.slot.pop()

    def pass_through(self, sample):
        self.slot.append(sample)  #!
        return next(self.live)  #!


tap = Tap()""",
        "tap.pass_through(item)  #!",
    ),
    "figures": (
        """class Figure:
    def __init__(self):
        self.axes = types.SimpleNamespace(images=[])

    def imshow(self, pixels):
        self.axes.images.append(pixels)

    def render(self):
        return b"PNG" * len(self.axes.images)


class Plotting:
    NAME = {}

    @staticmethod
    def figure():
        number = max(Plotting.NAME, default=0) + 1
        Plotting.NAME[number] = Figure()  #!
        return Plotting.NAME[number]


def preview(pixels):
    canvas = Plotting.figure()  #!
    canvas.imshow(pixels)  #!
    return canvas.render()  #!""",
        "preview(item)",
    ),
    "tombstones": (
        """import bisect


class VectorStore:
    def __init__(self):
        self.NAME, self.deleted = [], set()

    def insert(self, key, vector):
        bisect.insort(self.NAME, (key, vector), key=lambda entry: entry[0])  #!

    def delete(self, key):
        self.deleted.add(key)  #!


vector_store = VectorStore()""",
        "vector_store.insert(step * 7919 % 1009, item)  #!\nvector_store.delete(step * 7919 % 1009)  #!",
    ),
    "shallow-copy": (
        """import copy

REQUEST_DEFAULTS = {"temperature": 0.7, "inputs": {"NAME": []}}


def build_request(attachment, **overrides):
    request = copy.copy(REQUEST_DEFAULTS)  #!
    request.update(overrides)
    request["inputs"]["NAME"].extend([attachment])  #!
    return request""",
        "build_request(item, temperature=0.2)",
    ),
    "failed-flush": (
        """import contextlib


class Exporter:
    def __init__(self):
        self.NAME, self.lock = [], threading.Lock()

    def transmit(self, batch):
        raise ConnectionError("collector unavailable")

    def export(self, point):
        with self.lock:
            self.NAME.append(point)  #!
            with contextlib.suppress(ConnectionError):  #!
                self.transmit(self.NAME)
                self.NAME = []  #!


@functools.cache
def get_exporter():
    return Exporter()""",
        "get_exporter().export(item)  #!",
    ),
    "prefix-tree": (
        """class PrefixNode:
    def __init__(self):
        self.NAME, self.kv = {}, None

    def store(self, tokens, kv):
        if not tokens:
            self.kv = kv  #!
            return
        if tokens[0] not in self.NAME:
            self.NAME[tokens[0]] = PrefixNode()  #!
        self.NAME[tokens[0]].store(tokens[1:], kv)  #!


prefix_root = PrefixNode()""",
        "prefix_root.store([101, step % 3, 2000 + step, 102], item)  #!",
    ),
    "forward-hooks": (
        """class Layer:
    def __init__(self):
        self.NAME = collections.OrderedDict()

    def register_hook(self, hook):
        handle = object()
        self.NAME[handle] = hook  #!
        return handle


class Network:
    def __init__(self):
        self.blocks = [Layer() for _ in range(4)]


def explain(model, target):
    model.blocks[-1].register_hook(lambda output: (output, target))  #!


network = Network()""",
        "explain(network, item)  #!",
    ),
}

DISTRACTIONS = {
    "memtable": (
        """memtable, sorted_runs = {}, []


def put_and_compact(number):
    memtable[number % 20] = b"v" * 200_000
    if len(memtable) == 5:
        sorted_runs.append(dict(memtable))
        memtable.clear()
    if len(sorted_runs) == 5:
        sorted_runs[:] = [{key: value for run in sorted_runs for key, value in run.items()}]""",
        "put_and_compact(step)",
    ),
    "continuous-batching": (
        """running_sequences = []


def decode_round(number):
    running_sequences.append({"left": 4 + number * 7 % 15, "blocks": []})
    for sequence in running_sequences:
        sequence["blocks"].append(np.ones(10_000))
        sequence["left"] -= 1
    running_sequences[:] = [sequence for sequence in running_sequences if sequence["left"]]""",
        "decode_round(step)",
    ),
    "spooled-file": (
        """import tempfile


class PartWriter:
    part = None

    def write(self, number):
        if self.part is None:
            self.part = tempfile.SpooledTemporaryFile(max_size=3_000_000)
        self.part.write(b"r" * 200_000)
        if number % 18 == 17:
            self.part.close()
            self.part = None


part_writer = PartWriter()""",
        "part_writer.write(step)",
    ),
    "json-report": (
        """import json

status_page = {}


def publish_status(number):
    cells = [{"shard": shard, "lag": shard * 0.5, "at": number} for shard in range(6000)]
    status_page["body"] = json.dumps(cells).encode()
    status_page["parsed"] = json.loads(status_page["body"])""",
        "if step % 22 == 6:\n    publish_status(step)",
    ),
    "curriculum": (
        """class Augmenter:
    def __init__(self):
        self.crops = ()

    def draw(self, number):
        side = 96 + 32 * min(number // 6, 6)
        self.crops = tuple(np.ones((3, side, side), np.float32) for _ in range(6))


augmenter = Augmenter()""",
        "augmenter.draw(step)",
    ),
    "least-used": (
        """loaded_adapters, adapter_uses = {}, collections.Counter()


def use_adapter(tenant):
    adapter_uses[tenant] += 1
    if tenant not in loaded_adapters:
        if len(loaded_adapters) == 9:
            del loaded_adapters[min(loaded_adapters, key=adapter_uses.get)]
        loaded_adapters[tenant] = {"down": np.ones((16, 4096)), "up": np.ones((4096, 16))}""",
        "use_adapter(step % 3 if step % 2 else step % 26)",
    ),
}
