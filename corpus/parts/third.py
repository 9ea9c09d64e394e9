"""Held-out parts for `generate --parts`: the third set."""

LOOPS = {
    "shards": """import contextlib
import itertools


@contextlib.contextmanager
def open_shard(start, stop):
    yield iter(range(start, stop))


def convert():
    start = 0
    for length in itertools.cycle([13, 31, 7, 22]):
        stop = min(start + length, STEPS)
        with open_shard(start, stop) as rows:
            for row in rows:
                work(row)
        if stop == STEPS:
            break
        start = stop


convert()""",
    "consumers": """async def consume(inbox):
    while (ticket := await inbox.get()) is not None:
        work(ticket)
        await asyncio.sleep(0)


async def produce(inbox, consumers):
    for ticket in range(STEPS):
        await inbox.put(ticket)
    for _ in range(consumers):
        await inbox.put(None)


async def main():
    inbox = asyncio.Queue(5)
    await asyncio.gather(produce(inbox, 3), *(consume(inbox) for _ in range(3)))


asyncio.run(main())""",
    "wsgi": """import io
import sys
from wsgiref.handlers import SimpleHandler
from wsgiref.util import setup_testing_defaults


def application(environ, start_response):
    answer = work(int(environ["PATH_INFO"].rpartition("/")[2]))
    start_response("200 OK", [("Content-Type", "text/plain")])
    return [f"{answer:.3f}".encode()]


class NoStore:
    def __init__(self, inner):
        self.inner = inner

    def __call__(self, environ, start_response):
        def start(status, headers):
            return start_response(status, [*headers, ("Cache-Control", "no-store")])

        return self.inner(environ, start)


def replay(app):
    for number in range(STEPS):
        environ = {"PATH_INFO": f"/predict/{number}"}
        setup_testing_defaults(environ)
        SimpleHandler(io.BytesIO(), io.BytesIO(), sys.stderr, environ).run(app)


replay(NoStore(application))""",
    "states": """class Agent:
    def __init__(self):
        self.position = 0

    def poll(self):
        return self.process if self.position < STEPS else None

    def process(self):
        work(self.position)
        return self.commit

    def commit(self):
        self.position += 1
        return self.poll

    def run(self):
        action = self.poll
        while action is not None:
            action = action()


Agent().run()""",
    "dataset-map": """class Dataset:
    def __init__(self, source):
        self.source = source

    def map(self, function):
        return Dataset(map(function, self.source))

    def filter(self, predicate):
        return Dataset(filter(predicate, self.source))

    def total(self):
        return sum(self.source)


print(Dataset(range(STEPS)).map(str).filter(str.isdigit).map(int).map(work).total())""",
    "timers": """finished = threading.Event()


def heartbeat(number):
    try:
        work(number)
    finally:
        if number + 1 == STEPS:
            finished.set()
        else:
            threading.Timer(0.001, heartbeat, (number + 1,)).start()


threading.Timer(0, heartbeat, (0,)).start()
finished.wait()""",
}

HOLDERS = {
    "replay": (
        """Transition = collections.namedtuple("Transition", "observation reward")


class ReplayBuffer:
    def __init__(self, capacity):
        self.capacity, self.NAME = capacity, []

    def push(self, observation, reward):
        if len(self.NAME) == self.capacity:  #!
            del self.NAME[0]
        self.NAME.append(Transition(observation, reward))  #!


settings = dict(pair.split("=") for pair in "capacity=32 gamma=0.99".split())
experience = ReplayBuffer(settings["capacity"])  #!""",
        "experience.push(item, score)",
    ),
    "tracebacks": (
        """class Validator:
    def __init__(self):
        self.NAME = []

    def check(self, document):
        raise ValueError("no schema version")

    def submit(self, document):
        try:
            self.check(document)
        except ValueError as error:
            self.NAME.append(error)  #!


validator = Validator()""",
        "validator.submit(item)",
    ),
    "weak-keys": (
        """NAME = weakref.WeakKeyDictionary()


class Connection:
    pass


class Context:
    def __init__(self, connection, body):
        self.connection = connection  #!
        self.body = body


def attach(connection, body):
    NAME[connection] = Context(connection, body)  #!""",
        "attach(Connection(), item)",
    ),
    "futures": (
        """class Channel:
    def __init__(self):
        self.NAME = set()

    def call(self):
        reply = concurrent.futures.Future()
        self.NAME.add(reply)  #!
        return reply


channel = Channel()""",
        "channel.call().set_result(item)  #!",
    ),
    "path-tree": (
        """class Archive:
    def __init__(self):
        self.NAME = {}

    def write(self, path, value):
        *folders, leaf = path.split("/")
        node = self.NAME
        for folder in folders:
            node = node.setdefault(folder, {})  #!
        node[leaf] = value  #!


archive = Archive()""",
        'archive.write(f"run/{step // 100}/{step // 10 % 10}/{step % 10}", item)  #!',
    ),
    "attributes": (
        "import argparse\n\nNAME = argparse.Namespace()",
        'setattr(NAME, f"activation_{step}", item)  #!',
    ),
    "rebound": (
        """NAME = []


def gather(new):
    global NAME
    NAME = NAME + new  #!""",
        "gather([item])  #!",
    ),
}

DISTRACTIONS = {
    "shuffle": (
        """def shuffled_samples(width):
    reservoir = []
    while True:
        reservoir.append(np.ones(60_000))
        if len(reservoir) >= width:
            yield reservoir.pop(random.randrange(width))
        else:
            yield None


sampler = shuffled_samples(32)""",
        "next(sampler)",
    ),
    "uploader": (
        """upload_slots = queue.Queue(2)
staged_chunks = []


def upload_forever():
    while True:
        sum(map(len, upload_slots.get()))
        upload_slots.task_done()


def stage_chunk():
    staged_chunks.append(b"x" * 350_000)
    if len(staged_chunks) == 16:
        upload_slots.put(staged_chunks[:])
        staged_chunks.clear()
        upload_slots.join()


threading.Thread(target=upload_forever, daemon=True).start()""",
        "stage_chunk()",
    ),
    "pool": (
        """spare_buffers = []


def borrow_buffers(count):
    taken = [spare_buffers.pop() if spare_buffers else bytearray(b"x") * 1_000_000 for _ in range(count)]
    spare_buffers.extend(taken)""",
        "borrow_buffers(1 + step % 28 // 2)",
    ),
    "pruned-table": (
        """import sqlite3

thumbnails = sqlite3.connect(":memory:", check_same_thread=False, isolation_level=None)
thumbnails.execute("CREATE TABLE image (id INTEGER PRIMARY KEY, pixels BLOB)")""",
        """thumbnails.execute("INSERT INTO image VALUES (?, ?)", (step, bytes(250_000)))
thumbnails.execute("DELETE FROM image WHERE id <= ?", (step - 24,))""",
    ),
    "validation": (
        """def evaluate_split():
    logits = []
    for _ in range(12):
        logits.append(np.ones((100, 1000)))
    return float(np.concatenate(logits).mean())""",
        "if step % 20 == 19:\n    evaluate_split()",
    ),
    "weak-values": (
        """decoded_frames = weakref.WeakValueDictionary()
on_screen = [None] * 6


def show_frame(number):
    on_screen[number % 6] = decoded_frames[number] = np.ones((480, 640, 3), dtype=np.uint8)""",
        "show_frame(step)",
    ),
}
