"""Held-out parts for `generate --parts`: the fifth set."""

LOOPS = {
    "episodes": """class Environment:
    def __init__(self):
        self.clock, self.left, self.lengths = 0, 0, random.Random(5)

    def reset(self):
        self.left = self.lengths.randint(4, 26)

    def act(self):
        reward = work(self.clock)
        self.clock, self.left = self.clock + 1, self.left - 1
        return reward, self.left == 0 or self.clock == STEPS


def rollout(env):
    env.reset()
    total, done = 0.0, False
    while not done:
        reward, done = env.act()
        total += reward
    return total


env, best_return = Environment(), 0.0
while env.clock < STEPS:
    best_return = max(best_return, rollout(env))""",
    "http": """import http.server
import socket


class Api(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        value = work(int(self.path[1:]))
        self.send_response(204)
        self.send_header("X-Value", f"{value:.3f}")
        self.end_headers()

    def log_message(self, *args):
        pass


def browse(link):
    with link, link.makefile("rb") as replies:
        for number in range(STEPS):
            link.sendall(f"GET /{number} HTTP/1.1\\r\\n\\r\\n".encode())
            while replies.readline().strip():
                pass


near, far = socket.socketpair()
threading.Thread(target=browse, args=(far,), daemon=True).start()
with near:
    Api(near, ("socketpair", 0), None)""",
    "poller": """class Poller:
    def __init__(self, reactor):
        self.reactor, self.offset = reactor, 0

    def poll(self):
        if self.offset == STEPS:
            self.reactor.stop()
            return
        self.offset += 1
        self.reactor.call_later(0.001, self.poll)
        work(self.offset - 1)


reactor = asyncio.new_event_loop()
reactor.call_soon(Poller(reactor).poll)
reactor.run_forever()
reactor.close()""",
    "task-graph": """import graphlib


def build():
    plan = graphlib.TopologicalSorter({task: [task - 3] if task >= 3 else [] for task in range(STEPS)})
    plan.prepare()
    while plan.is_active():
        for task in plan.get_ready():
            work(task)
            plan.done(task)


build()""",
    "feed-parser": """import xml.sax


class FeedHandler(xml.sax.ContentHandler):
    def startElement(self, tag, attributes):
        if tag == "entry":
            work(int(attributes["id"]))


feed = "".join(f'<entry id="{number}"><title>Post</title></entry>' for number in range(STEPS))
xml.sax.parseString(f"<feed>{feed}</feed>".encode(), FeedHandler())""",
    "job-table": """import sqlite3


def claim(database):
    row = database.execute("SELECT id FROM job WHERE done = 0 ORDER BY id LIMIT 1").fetchone()
    return row and row[0]


def run_worker():
    database = sqlite3.connect(":memory:")
    database.execute("CREATE TABLE job (id INTEGER PRIMARY KEY, done INTEGER)")
    database.executemany("INSERT INTO job VALUES (?, 0)", zip(range(STEPS)))
    while True:
        job_id = claim(database)
        if job_id is None:
            return database.close()
        with database:
            work(job_id)
            database.execute("UPDATE job SET done = 1 WHERE id = ?", (job_id,))


run_worker()""",
}

HOLDERS = {
    "open-streams": (
        """def respond(body):
    yield "headers"
    yield body


class Responder:
    def __init__(self):
        self.NAME = {}

    def start(self, stream_id, body):
        self.NAME[stream_id] = respond(body)  #!
        return next(self.NAME[stream_id])


responder = Responder()""",
        "responder.start(step, item)  #!",
    ),
    "cursor": (
        """class Journal:
    __slots__ = ("NAME", "cursor")

    def __init__(self):
        self.NAME, self.cursor = [], 0

    def write(self, event):
        self.NAME += [event]  #!

    def drain(self):
        fresh = self.NAME[self.cursor :]  #!
        self.cursor = len(self.NAME)  #!
        return fresh


journal = Journal()""",
        "journal.write(item)\njournal.drain()",
    ),
    "spans": (
        """class Span:
    def __init__(self, parent=None, **tags):
        self.parent, self.tags, self.NAME = parent, tags, []

    def __enter__(self):
        self.parent.NAME.append(self)  #!
        return self

    def __exit__(self, *error):
        self.tags["closed"] = True


root_span = Span()""",
        'with Span(root_span, number=step) as span:  #!\n    span.tags["input"] = item  #!',
    ),
    "timeouts": (
        """import sched

NAME = sched.scheduler()


def on_timeout(request):
    print("timed out:", type(request).__name__)""",
        "NAME.enter(86_400, 0, on_timeout, (item,))  #!\nNAME.run(blocking=False)",
    ),
    "undo": (
        """class Editor:
    depth = 20

    def __init__(self):
        self.NAME = []

    def snapshot(self, contents):
        NAME = self.NAME
        NAME.append({"label": "edit", "contents": contents})  #!
        if len(NAME) > self.depth:
            NAME = NAME[-self.depth :]  #!


editor = Editor()""",
        "editor.snapshot(item)",
    ),
    "writer-thread": (
        """handoff = queue.Queue(4)


def write_summaries():
    NAME = []
    while True:
        NAME.append(handoff.get())  #!
        handoff.task_done()


threading.Thread(target=write_summaries, daemon=True).start()""",
        "handoff.put(item)  #!\nhandoff.join()",
    ),
    "registry": (
        """class Tracked(type):
    NAME = set()

    def __call__(cls, *args):
        instance = super().__call__(*args)
        Tracked.NAME.add(instance)  #!
        return instance


class Artifact(metaclass=Tracked):  #!
    def __init__(self, content):
        self.content = content""",
        "Artifact(item)  #!",
    ),
}

DISTRACTIONS = {
    "leases": (
        """leases = {}


def renew_leases(now):
    leases[now] = b"k" * 300_000
    if now % 10 == 0:
        for granted in [granted for granted in leases if granted < now - 18]:
            del leases[granted]""",
        "renew_leases(step)",
    ),
    "generations": (
        """class TwoGenerations:
    def __init__(self):
        self.young, self.old = {}, {}

    def remember(self, key):
        if len(self.young) == 14:
            self.young, self.old = {}, self.young
        self.young[key] = np.ones(55_000)


seen_recently = TwoGenerations()""",
        "seen_recently.remember(step)",
    ),
    "decoding": (
        """class Decoder:
    past = None

    def next_token(self, position):
        fresh = np.ones((1, 25_000))
        self.past = fresh if position == 0 or self.past is None else np.concatenate([self.past, fresh])


decoder = Decoder()""",
        "decoder.next_token(step % 24)",
    ),
    "reindex": (
        """search_index = types.SimpleNamespace(postings={})


def rebuild_index(version):
    search_index.postings = {f"term-{version}-{term}": [term, version] for term in range(10_000)}""",
        "if step % 28 == 3:\n    rebuild_index(step)",
    ),
    "ring": (
        "audio_ring = np.empty((30, 90_000))",
        "audio_ring[step % 30] = score",
    ),
    "inflate": (
        """import zlib

packed_shards = [zlib.compress(bytes(megabytes * 1_000_000), 1) for megabytes in (2, 9, 5)]
current_shard = {}""",
        'if step % 10 == 0:\n    current_shard["bytes"] = zlib.decompress(packed_shards[step // 10 % 3])',
    ),
}
