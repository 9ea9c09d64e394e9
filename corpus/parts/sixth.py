"""Held-out parts for `generate --parts`: the sixth set."""

LOOPS = {
    "grid-search": """import itertools


def run_trial(trial):
    number, (rate, width) = trial
    return work(number) - rate * width


grid = itertools.product(np.logspace(-5, -1, STEPS // 4), [64, 128, 256, 512])
print("best trial:", max(enumerate(grid), key=run_trial))""",
    "asgi": """async def endpoint(scope, receive, send):
    request = await receive()
    value = await asyncio.to_thread(work, int(request["body"]))
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body", "body": str(value).encode()})


async def exchange(app, body):
    async def receive():
        return {"type": "http.request", "body": body}

    async def send(message):
        assert message.get("status", 200) == 200

    await app({"type": "http", "path": "/score"}, receive, send)


async def load_test():
    for number in range(STEPS):
        await asyncio.wait_for(exchange(endpoint, b"%d" % number), 60)


asyncio.run(load_test())""",
    "spool-folder": """import pathlib
import tempfile


def drain_spool(folder):
    while arrivals := sorted(folder.glob("*.job")):
        for path in arrivals[:33]:
            with path.open() as ticket:
                work(int(ticket.read()))
            path.unlink()


with tempfile.TemporaryDirectory() as spool:
    for serial in range(STEPS):
        pathlib.Path(spool, f"{serial:05}.job").write_text(str(serial))
    drain_spool(pathlib.Path(spool))""",
    "test-suite": """import unittest


class RegressionCase(unittest.TestCase):
    def __init__(self, example):
        super().__init__()
        self.example = example

    def runTest(self):
        self.assertGreater(work(self.example), 0)


outcome = unittest.TestResult()
unittest.TestSuite(RegressionCase(example) for example in range(STEPS)).run(outcome)
assert outcome.wasSuccessful(), outcome.errors""",
    "line-search": """class BudgetSpent(Exception):
    pass


class Objective:
    evaluations = 0

    def __call__(self, point):
        if self.evaluations == STEPS:
            raise BudgetSpent
        self.evaluations += 1
        return (point - 3) ** 2 + work(self.evaluations - 1) / 100


def minimise(objective, point):
    while True:
        here = objective(point)
        for stride in (1.0, -1.0, 0.25, -0.25):
            if objective(point + stride) < here:
                point += stride
                break


try:
    minimise(Objective(), -8.0)
except BudgetSpent:
    print("evaluation budget spent")""",
    "ranks": """turn_changed = threading.Condition()
schedule = types.SimpleNamespace(next_batch=0)


def run_rank(rank, world_size):
    for batch in range(rank, STEPS, world_size):
        with turn_changed:
            turn_changed.wait_for(lambda: schedule.next_batch == batch)
            try:
                work(batch)
            finally:
                schedule.next_batch += 1
                turn_changed.notify_all()


ranks = [threading.Thread(target=run_rank, args=(rank, 3)) for rank in range(3)]
for replica in ranks:
    replica.start()
for replica in ranks:
    replica.join()""",
    "warm-up-then-main": """def run_phase(label, batches):
    total = 0.0
    for batch in batches:
        total += work(batch)
    print(f"{label}: {total / len(batches):.3f}")


def main():
    for batch in range(3):
        work(batch)
    run_phase("frozen backbone", range(3, STEPS // 3))
    run_phase("fine-tuning", range(STEPS // 3, STEPS))


if __name__ == "__main__":
    main()""",
}

HOLDERS = {
    "reorder": (
        """class Resequencer:
    def __init__(self):
        self.expected, self.NAME = 0, {}  #!

    def accept(self, sequence, packet):
        self.NAME[sequence] = packet  #!
        while self.expected in self.NAME:  #!
            del self.NAME[self.expected]
            self.expected += 1


resequencer = Resequencer()""",
        "resequencer.accept(step + 1, item)  #!",
    ),
    "identity-map": (
        """class Row:
    def __init__(self, key, blob):
        self.key, self.blob = key, blob


class UnitOfWork:
    def __init__(self):
        self.unsaved, self.NAME = [], {}  #!

    def add(self, row):
        self.unsaved.append(row)

    def commit(self):
        self.NAME.update(((type(row), row.key), row) for row in self.unsaved)  #!
        self.unsaved.clear()


orm_session = UnitOfWork()""",
        "orm_session.add(Row(step, item))\norm_session.commit()  #!",
    ),
    "descriptor": (
        """class Field:
    def __init__(self):
        self.NAME = {}  #!

    def __get__(self, instance, owner):
        return self if instance is None else self.NAME[instance]

    def __set__(self, instance, value):
        self.NAME[instance] = value  #!


class UploadForm:
    attachment = Field()""",
        "form = UploadForm()\nform.attachment = item  #!",
    ),
    "chat": (
        """class Conversation:
    max_words = 4096

    def __init__(self):
        self.NAME = [{"role": "system", "text": "Describe each picture."}]

    def say(self, role, text="", image=None):
        self.NAME.append({"role": role, "text": text, "image": image})  #!
        while sum(len(turn["text"].split()) for turn in self.NAME) > self.max_words:  #!
            del self.NAME[1]


conversation = Conversation()""",
        'conversation.say("user", image=item)  #!\nconversation.say("assistant", "Looks fine.")',
    ),
    "tape": (
        """class Autodiff:
    recording = True  #!
    NAME = []

    @classmethod
    def traced(cls, operation):
        def apply(*operands):
            result = operation(*operands)
            if cls.recording:  #!
                cls.NAME.append((operation, operands, result))  #!
            return result

        return apply


@Autodiff.traced
def width_of(operand):
    return getattr(operand, "shape", ())""",
        "width_of(item)  #!",
    ),
    "label-series": (
        """class Series:
    __slots__ = ("count", "exemplar")

    def __init__(self):
        self.count, self.exemplar = 0, None

    def observe(self, exemplar):
        self.count += 1
        self.exemplar = exemplar  #!


class Metric:
    def __init__(self):
        self.NAME = collections.defaultdict(Series)

    def labels(self, **labels):
        return self.NAME[frozenset(labels.items())]  #!


METRICS = {"latency": Metric(), "errors": Metric()}""",
        'METRICS["latency"].labels(method="GET", path=f"/users/{step}").observe(item)  #!',
    ),
    "pinned-blocks": (
        """class BlockManager:
    def __init__(self):
        self.NAME, self.pins = {}, collections.Counter()

    def allocate(self, key, block):
        self.NAME[key] = block  #!
        self.pins[key] = 1  #!

    def pin(self, key):
        self.pins[key] += 1  #!

    def release(self, key):
        self.pins[key] -= 1
        if not self.pins[key]:  #!
            del self.NAME[key], self.pins[key]


block_manager = BlockManager()""",
        "block_manager.allocate(step, item)  #!\nblock_manager.pin(step)  #!\nblock_manager.release(step)  #!",
    ),
    "stub": (
        """import unittest.mock


class Telemetry:
    def __init__(self, client=None):
        self.NAME = client or unittest.mock.Mock()  #!

    def report(self, sample):
        self.NAME.send("sample", body=sample)  #!


telemetry = Telemetry()  #!""",
        "telemetry.report(item)  #!",
    ),
}

DISTRACTIONS = {
    "length-buckets": (
        """length_buckets = collections.defaultdict(list)


def bucket_sample(number):
    bucket = length_buckets[number % 4]
    bucket.append(np.ones(30_000 + 15_000 * (number % 4)))
    if len(bucket) == 6:
        np.stack(length_buckets.pop(number % 4)).sum()""",
        "bucket_sample(step)",
    ),
    "optimizer-state": (
        """adam_moments = {}


def adam_update(number):
    for layer in range(min(1 + number // 5, 7)):
        if layer not in adam_moments:
            adam_moments[layer] = (np.ones(120_000), np.ones(120_000))
        adam_moments[layer][0][:1000] *= 0.9""",
        "adam_update(step)",
    ),
    "frame-parser": (
        """wire_buffer = bytearray()


def receive_fragment(fragment, frame_length=5_100_000):
    wire_buffer.extend(fragment)
    if len(wire_buffer) >= frame_length:
        bytes(wire_buffer[:frame_length]).count(b"\\n")
        del wire_buffer[:frame_length]""",
        'receive_fragment(b"f" * 300_000)',
    ),
    "beams": (
        """beam_set = [(0.0, np.ones(40_000))]


def extend_beams(width=12):
    forks = [(cost + random.random(), hidden) for cost, hidden in beam_set for _ in range(2)]
    forks.sort(key=lambda fork: fork[0])
    beam_set[:] = [(cost, hidden * 1.0) for cost, hidden in forks[:width]]""",
        "extend_beams()",
    ),
    "hot-swap": (
        """deployment = {"live": np.ones(1_500_000)}


def roll_out(phase):
    if phase == 8:
        deployment["canary"] = np.ones(1_500_000)
    elif phase == 15:
        deployment["retiring"], deployment["live"] = deployment["live"], deployment.pop("canary", None)
    elif phase == 21:
        deployment.pop("retiring", None)""",
        "roll_out(step % 26)",
    ),
    "reservoir": (
        """calibration_set = []


def sample_for_calibration(seen):
    activation = np.ones(45_000)
    if len(calibration_set) < 32:
        calibration_set.append(activation)
    elif (slot := random.randrange(seen + 1)) < 32:
        calibration_set[slot] = activation""",
        "sample_for_calibration(step)",
    ),
}
