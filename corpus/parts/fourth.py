"""Held-out parts for `generate --parts`: the fourth set."""

LOOPS = {
    "retries": """def retry(times):
    def decorate(function):
        @functools.wraps(function)
        def wrapper(*args):
            for attempt in range(times):
                try:
                    return function(*args, attempt=attempt)
                except TimeoutError:
                    continue
            raise RuntimeError("out of attempts")

        return wrapper

    return decorate


@retry(3)
def run_job(number, attempt):
    if attempt == 0 and number % 9 == 4:
        raise TimeoutError
    return work(number)


backlog = collections.deque(range(STEPS))
while backlog:
    run_job(backlog.popleft())""",
    "thread-each": """class RequestThread(threading.Thread):
    def __init__(self, number):
        super().__init__(name=f"request-{number}")
        self.number = number

    def run(self):
        work(self.number)


def accept_all():
    for number in range(STEPS):
        handler = RequestThread(number)
        handler.start()
        handler.join()


accept_all()""",
    "streams": """import json
import socket


async def answer(link):
    reader, writer = await asyncio.open_connection(sock=link)
    async for line in reader:
        value = work(json.loads(line)["id"])
        writer.write(json.dumps({"value": value}).encode() + b"\\n")
        await writer.drain()
    writer.close()
    await writer.wait_closed()


async def ask(link):
    reader, writer = await asyncio.open_connection(sock=link)
    for number in range(STEPS):
        writer.write(json.dumps({"id": number}).encode() + b"\\n")
        await reader.readline()
    writer.close()
    await writer.wait_closed()


async def main():
    near, far = socket.socketpair()
    await asyncio.gather(answer(near), ask(far))


asyncio.run(main())""",
    "push-stages": """def primed(stage):
    next(stage)
    return stage


def parse(target):
    while True:
        line = yield
        target.send(int(line.partition("=")[2]))


def infer():
    while True:
        work((yield))


def feed(head):
    for number in range(STEPS):
        head.send(f"offset={number}")
    head.close()


feed(primed(parse(primed(infer()))))""",
    "manifest": """import csv
import io


class Progress:
    def __init__(self, rows):
        self.rows, self.done = iter(rows), 0

    def __iter__(self):
        return self

    def __next__(self):
        row = next(self.rows)
        self.done += 1
        if self.done % 50 == 0:
            print(f"{self.done}/{STEPS}")
        return row


manifest = io.StringIO("id,path\\n" + "".join(f"{number},clip{number}.wav\\n" for number in range(STEPS)))
if __name__ == "__main__":
    for entry in Progress(csv.DictReader(manifest)):
        loss = work(int(entry["id"]))""",
    "simulation": """def machine(orders, duration):
    for order in orders:
        work(order)
        yield duration


def simulate():
    orders = iter(range(STEPS))
    agenda = [(0.0, rank, machine(orders, duration)) for rank, duration in enumerate([1.0, 1.7, 2.9])]
    while agenda:
        now, rank, process = heapq.heappop(agenda)
        delay = next(process, None)
        if delay is not None:
            heapq.heappush(agenda, (now + delay, rank, process))


simulate()""",
}

HOLDERS = {
    "memoized": (
        """def memoize(function):
    NAME = {}

    @functools.wraps(function)
    def lookup(argument):
        if argument not in NAME:
            NAME[argument] = function(argument)  #!
        return NAME[argument]

    return lookup


class Query:
    def __init__(self, features):
        self.features = features


@memoize  #!
def feature_kind(query):
    return type(query.features).__name__""",
        "feature_kind(Query(item))  #!",
    ),
    "exit-stack": (
        """import contextlib


@contextlib.contextmanager
def leased(resource):
    yield resource


class Service:
    def __init__(self):
        self.NAME = contextlib.ExitStack()

    def acquire(self, resource):
        return self.NAME.enter_context(leased(resource))  #!


service = Service()""",
        "service.acquire(item)  #!",
    ),
    "expiry": (
        """import time


class Sessions:
    ttl_seconds = 0.01

    def __init__(self):
        self.NAME = collections.OrderedDict()

    def put(self, token, value):
        self.NAME[token] = (time.time() * 1000 + self.ttl_seconds, value)  #!
        while self.NAME and next(iter(self.NAME.values()))[0] < time.time():  #!
            self.NAME.popitem(last=False)


sessions = Sessions()""",
        'sessions.put(f"token-{step}", item)',
    ),
    "rewrapped": (
        """class Model:
    def __init__(self):
        self.NAME = dict


def with_context(inner, context):
    def wrapped(**fields):  #!
        return inner(**{"context": context, **fields})  #!

    return wrapped  #!


model = Model()""",
        "model.NAME = with_context(model.NAME, item)  #!",
    ),
    "scopes": (
        """class Renderer:
    def __init__(self):
        self.NAME = collections.ChainMap({"language": "en"})

    def render(self, **variables):
        self.NAME = self.NAME.new_child(variables)  #!
        return len(self.NAME.maps[0])


renderer = Renderer()""",
        "renderer.render(page=item)",
    ),
    "idle-reader": (
        """class Broker:
    def __init__(self, *readers):
        self.NAME = {reader: queue.SimpleQueue() for reader in readers}  #!

    def publish(self, message):
        for mailbox in self.NAME.values():
            mailbox.put(message)  #!

    def receive(self, reader):
        return self.NAME[reader].get_nowait()


broker = Broker("indexer", "mailer", "dashboard")  #!""",
        'broker.publish(item)\nbroker.receive("indexer")\nbroker.receive("mailer")',
    ),
    "report-rows": (
        'NAME = {"step": [], "score": [], "sample": []}',
        """for heading, cell in (("step", step), ("score", score), ("sample", item)):  #!
    NAME[heading].append(cell)  #!""",
    ),
}

DISTRACTIONS = {
    "tiles": (
        """class TileStore:
    def __init__(self, budget):
        self.budget, self.used, self.tiles = budget, 0, {}

    def fetch(self, key):
        self.tiles[key] = np.ones((256, 256))
        self.used += self.tiles[key].nbytes
        while self.used > self.budget:
            self.used -= self.tiles.pop(next(iter(self.tiles))).nbytes


tile_store = TileStore(16_000_000)""",
        "tile_store.fetch(step)",
    ),
    "mapped": (
        """import mmap


class Segment:
    region = None

    def write(self, number):
        if self.region is None or self.region.tell() == len(self.region):
            if self.region is not None:
                self.region.close()
            self.region = mmap.mmap(-1, 25 * 400_000)
        self.region.write(number.to_bytes(4, "big") * 100_000)


segment = Segment()""",
        "segment.write(step)",
    ),
    "rotating-log": (
        """import io

trace_text = io.StringIO()
tracer = logging.getLogger("job.trace")
tracer.propagate = False
tracer.addHandler(logging.StreamHandler(trace_text))""",
        """tracer.warning("step %d: %s", step, "0.125 " * 20_000)
if trace_text.tell() > 2_000_000:
    trace_text.seek(0)
    trace_text.truncate()""",
    ),
    "workspace": (
        """class Workspace:
    def __init__(self):
        self.block = np.ones(50_000)

    def reserve(self, length):
        while len(self.block) < length:
            self.block = np.ones(2 * len(self.block))


workspace = Workspace()""",
        "workspace.reserve(50_000 * min(step + 1, 36))",
    ),
    "accumulation": (
        """micro_gradients = []
parameters = np.zeros(120_000)


def apply_gradients():
    parameters[:] -= 0.01 * sum(micro_gradients) / len(micro_gradients)
    del micro_gradients[:]""",
        """micro_gradients.append(np.full(120_000, score))
if len(micro_gradients) == 8:
    apply_gradients()""",
    ),
    "draining": (
        "unread_pages = {number: np.ones(15_000) for number in range(STEPS)}",
        "unread_pages.pop(step).sum()",
    ),
}
