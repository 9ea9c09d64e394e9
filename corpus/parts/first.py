"""Loops that are not the user's own, holders behind other objects, and sound caches."""

LOOPS = {
    "map": "print(sum(map(work, range(STEPS))))",
    "pool": """\
with concurrent.futures.ThreadPoolExecutor(2) as executor:
    print(sum(executor.map(work, range(STEPS))))""",
    "recursion": """\
def descend(step):
    if step < STEPS:
        work(step)
        descend(step + 1)


descend(0)""",
    "rescheduled": """\
def tick(events, step):
    work(step)
    if step + 1 < STEPS:
        events.call_soon(tick, events, step + 1)
    else:
        events.stop()


events = asyncio.new_event_loop()
events.call_soon(tick, events, 0)
events.run_forever()""",
    "thread-each": """\
for step in range(STEPS):
    handler = threading.Thread(target=work, args=(step,))
    handler.start()
    handler.join()""",
    "consumer": """\
inbox = queue.Queue()


def consume():
    while (step := inbox.get()) is not None:
        work(step)


consumer = threading.Thread(target=consume)
consumer.start()
for number in [*range(STEPS), None]:
    inbox.put(number)
consumer.join()""",
    "short-epochs": """\
def fit():
    scores = []
    for epoch in range(STEPS // 5):
        for batch in range(5):
            scores.append(work(5 * epoch + batch))
    return scores


for position, value in enumerate(fit()):
    print(f"{position}: {value:.3f}")""",
}

HOLDERS = {
    "default": ("def remember(value, NAME=[]):\n    NAME.append(value)  #!", "remember(item)"),
    "slots": (
        """\
class Store:
    __slots__ = ("NAME",)


store = Store()
store.NAME = ()""",
        "store.NAME += (item,)  #!",
    ),
    "recency": (
        "NAME = collections.OrderedDict()",
        "NAME[step] = item  #!\nNAME.move_to_end(next(iter(NAME)))",
    ),
    "backlog": (
        "NAME = collections.deque([None] * 3)",
        "NAME.append(item)  #!\nNAME.append(None)  #!\nif NAME[0] is None:\n    NAME.popleft()",
    ),
    "subscribers": (
        """\
class Bus:
    def __init__(self):
        self.NAME = set()

    def subscribe(self, callback):
        self.NAME.add(callback)  #!


bus = Bus()""",
        "bus.subscribe(functools.partial(print, item))  #!",
    ),
    "generator": (
        """\
def collector():
    NAME = []
    while True:
        NAME.append((yield))  #!


sink = collector()
next(sink)""",
        "sink.send(item)  #!",
    ),
    "context": (
        'NAME = contextvars.ContextVar("log", default=[])',
        "NAME.get().append(item)  #!",
    ),
    "tree": (
        'config = {"runs": [{"NAME": {}}]}',
        'config["runs"][0]["NAME"].setdefault(step // 10, []).append(item)  #!',
    ),
}

DISTRACTIONS = {
    "ring": ("ring = [None] * 8", "ring[step % 8] = np.ones(random.randrange(1000, 600_000))"),
    "recency": (
        "resident = collections.OrderedDict()",
        "resident[step] = np.ones(90_000)\nif len(resident) > 30:\n    resident.popitem(last=False)",
    ),
    "lazy-imports": (
        'import importlib\n\nLATE = {9: "decimal", 23: "unittest", 41: "xml.dom.minidom", 67: "numpy.polynomial"}',
        "if step in LATE:\n    importlib.import_module(LATE[step])",
    ),
    "best": (
        "best = {}",
        'if step % 17 == 3:\n    best["state"] = [np.ones(200_000) for _ in range(5)]',
    ),
    "background": (
        """\
import time

frames = []


def film():
    while True:
        frames.append(np.ones(60_000))
        if len(frames) > 12:
            frames.clear()
        time.sleep(0.001)


threading.Thread(target=film, daemon=True).start()""",
        "",
    ),
    "data-set": ("samples = [np.ones(5000) for _ in range(1500)]", "samples[step].sum()"),
}
