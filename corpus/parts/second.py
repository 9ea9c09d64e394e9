"""Held-out parts for `generate --parts`: the second set."""

LOOPS = {
    "trainer": """class Trainer:
    def __init__(self, loader, max_steps):
        self.loader, self.max_steps = loader, max_steps
        self.global_step, self.smoothed = 0, 0.0

    def training_step(self, batch):
        self.smoothed = 0.9 * self.smoothed + 0.1 * work(self.global_step)

    def fit(self):
        batches = iter(self.loader)
        while self.global_step < self.max_steps:
            try:
                batch = next(batches)
            except StopIteration:
                batches = iter(self.loader)
                batch = next(batches)
            self.training_step(batch)
            self.global_step += 1


Trainer(range(37), STEPS).fit()""",
    "prefetch": """class Prefetcher:
    def __init__(self, source, depth=4):
        self.ready = queue.Queue(depth)
        threading.Thread(target=self.fill, args=(source,), daemon=True).start()

    def fill(self, source):
        for index in source:
            self.ready.put({"index": index, "tokens": np.arange(128)})
        self.ready.put(None)

    def __iter__(self):
        return iter(self.ready.get, None)


def train():
    for batch in Prefetcher(range(STEPS)):
        work(batch["index"])


train()""",
    "selector": """import selectors
import socket


def client(link):
    with link:
        for number in range(STEPS):
            link.sendall(number.to_bytes(4, "big"))
            link.recv(1)


def on_readable(selector, link):
    packet = link.recv(4, socket.MSG_WAITALL)
    if not packet:
        selector.unregister(link)
        link.close()
        return
    work(int.from_bytes(packet, "big"))
    link.sendall(b"+")


def serve():
    near, far = socket.socketpair()
    threading.Thread(target=client, args=(far,), daemon=True).start()
    with selectors.DefaultSelector() as selector:
        selector.register(near, selectors.EVENT_READ, on_readable)
        while selector.get_map():
            for key, _ in selector.select():
                key.data(selector, key.fileobj)


serve()""",
    "cron": """import sched

cron = sched.scheduler()


def tick(number):
    work(number)
    if number + 1 < STEPS:
        cron.enter(0.001, 1, tick, (number + 1,))


cron.enter(0, 1, tick, (0,))
cron.run()""",
    "executor": """device_lock = threading.Lock()


def predict(number):
    with device_lock:
        return work(number)


def dispatch():
    in_flight = collections.deque()
    with concurrent.futures.ThreadPoolExecutor(2) as executor:
        for number in range(STEPS):
            in_flight.append(executor.submit(predict, number))
            if len(in_flight) == 2:
                in_flight.popleft().result()
        for future in in_flight:
            future.result()


dispatch()""",
    "console": """import cmd
import io


class Console(cmd.Cmd):
    prompt, use_rawinput = "", False

    def do_run(self, argument):
        work(int(argument))

    def do_EOF(self, argument):
        return True


Console(stdin=io.StringIO("".join(f"run {number}\\n" for number in range(STEPS)))).cmdloop()""",
}

HOLDERS = {
    "meter": (
        """import dataclasses


@dataclasses.dataclass
class Meter:
    NAME: list = dataclasses.field(default_factory=list)
    count: int = 0

    def update(self, value):
        self.NAME.append(value)  #!
        self.count += 1


meters = {"train": Meter(), "valid": Meter()}""",
        'meters["train"].update(item)  #!',
    ),
    "log-handler": (
        """class AuditHandler(logging.Handler):
    def __init__(self):
        super().__init__()
        self.NAME = []

    def emit(self, record):
        self.NAME.append(record)  #!


audit = logging.getLogger("service.audit")
audit.propagate = False
audit.addHandler(AuditHandler())""",
        'audit.warning("handled %d", step, extra={"payload": item})  #!',
    ),
    "default-argument": (
        """def collate(sample, NAME=[]):  #!
    NAME.append(sample)  #!
    return NAME[-1:]""",
        "collate(item)",
    ),
    "subscriber": (
        """class Bus:
    def __init__(self):
        self.NAME = {}

    def subscribe(self, topic, callback):
        self.NAME.setdefault(topic, []).append(callback)  #!


class Panel:
    def __init__(self, bus, content):
        self.content = content
        bus.subscribe("theme", self.redraw)  #!

    def redraw(self):
        return self.content


bus = Bus()""",
        "Panel(bus, item).redraw()  #!",
    ),
    "wrong-key": (
        """class Gateway:
    def __init__(self):
        self.NAME = {}

    def begin(self, request_id, body):
        self.NAME[str(request_id)] = body  #!

    def finish(self, request_id):
        self.NAME.pop(request_id, None)  #!


gateway = Gateway()""",
        "gateway.begin(step, item)\ngateway.finish(step)",
    ),
    "frozen-state": (
        """import typing


class RunState(typing.NamedTuple):
    updates: int = 0
    NAME: tuple = ()


def advance(before, value):
    return before._replace(updates=before.updates + 1, NAME=(*before.NAME, value))  #!


store = {"run": RunState()}""",
        'store["run"] = advance(store["run"], item)  #!',
    ),
    "object-column": (
        """class Column:
    def __init__(self):
        self.NAME, self.rows = np.empty(16, dtype=object), 0

    def push(self, value):
        if self.rows == len(self.NAME):
            self.NAME = np.concatenate([self.NAME, np.empty(self.rows, dtype=object)])  #!
        self.NAME[self.rows] = value  #!
        self.rows += 1


column = Column()""",
        "column.push(item)  #!",
    ),
}

DISTRACTIONS = {
    "masks": (
        """@functools.lru_cache(maxsize=8)
def causal_mask(length):
    return np.tri(length, dtype=np.float32)""",
        "causal_mask(400 + 16 * (step % 11))",
    ),
    "checkpoint": (
        """import pickle
import tempfile

layers = {f"layer{depth}": np.ones(250_000) for depth in range(4)}


def save_checkpoint():
    blob = pickle.dumps({key: value.copy() for key, value in layers.items()})
    with tempfile.TemporaryFile() as file:
        file.write(blob)""",
        "if step % 30 == 29:\n    save_checkpoint()",
    ),
    "average": (
        """class MovingAverage:
    shadow = None

    def blend(self, level):
        fresh = np.full(200_000, level)
        self.shadow = fresh if self.shadow is None else 0.99 * self.shadow + 0.01 * fresh


ema = MovingAverage()""",
        "if step >= 15:\n    ema.blend(score)",
    ),
    "best-few": (
        """leaders = []


def offer_candidate(quality, number):
    heapq.heappush(leaders, (quality, number, np.ones(150_000)))
    if len(leaders) > 10:
        heapq.heappop(leaders)""",
        "offer_candidate(score, step)",
    ),
    "swept-cycles": (
        """import gc


class Scratch:
    def __init__(self):
        self.area = np.ones(40_000)
        self.on_close = self.close

    def close(self):
        self.area = None""",
        "Scratch()\nif step % 20 == 19:\n    gc.collect()",
    ),
    "lazy-model": (
        """class Reranker:
    @functools.cached_property
    def embeddings(self):
        return np.ones((12_000, 256))


reranker = Reranker()""",
        "if step >= 27:\n    reranker.embeddings[step].sum()",
    ),
}
