"""Held-out parts for `generate --parts`: the eighth set."""

LOOPS = {
    "video-capture": """class Capture:
    def __init__(self, length):
        self.length, self.position = length, 0

    def read(self):
        if self.position == self.length:
            return False, None
        self.position += 1
        return True, np.full((24, 32, 3), self.position % 256, np.uint8)


capture = Capture(STEPS)
brightness = 0.0
while True:
    grabbed, picture = capture.read()
    if not grabbed:
        break
    for channel in range(3):
        brightness += picture[..., channel].mean()
    work(capture.position - 1)
print(f"mean brightness {brightness / STEPS / 3:.1f}")""",
    "sub-command": """import argparse
import contextlib
import sys


class Progress:
    def __init__(self, iterable):
        self.iterable, self.done = iterable, 0

    def __iter__(self):
        for element in self.iterable:
            yield element
            self.done += 1
            if self.done % 10 == 0:
                print(f"{self.done}/{len(self.iterable)}", end="\\r", file=sys.stderr)


@contextlib.contextmanager
def seeded(seed):
    np.random.seed(seed)
    yield


@seeded(7)
def evaluate_command(options):
    total = 0.0
    for example in Progress(range(options.limit)):
        total += work(example)
    print(f"mean score {total / options.limit:.3f}")
    return 0


cli = argparse.ArgumentParser()
evaluate_cli = cli.add_subparsers().add_parser("evaluate")
evaluate_cli.add_argument("--limit", type=int)
evaluate_cli.set_defaults(command=evaluate_command)
cli_options = cli.parse_args(["evaluate", "--limit", str(STEPS)])
sys.exit(cli_options.command(cli_options))""",
    "child-output": """import csv
import subprocess
import sys

DUMP_SCRIPT = f"print('id,city')\\nfor n in range({STEPS}): print(n, 'Oslo', sep=',')"


def import_dump():
    with subprocess.Popen([sys.executable, "-S", "-c", DUMP_SCRIPT], stdout=subprocess.PIPE, text=True) as dump:
        for row in csv.DictReader(dump.stdout):
            work(int(row["id"]))
    return dump.returncode


assert import_dump() == 0""",
    "backfill": """import sqlite3


def backfill(database):
    while rows := database.execute("SELECT id FROM documents WHERE score IS NULL ORDER BY id LIMIT 32").fetchall():
        with database:
            database.executemany("UPDATE documents SET score = ? WHERE id = ?", [(work(key), key) for (key,) in rows])


documents_db = sqlite3.connect(":memory:")
documents_db.execute("CREATE TABLE documents (id INTEGER PRIMARY KEY, score REAL)")
documents_db.executemany("INSERT INTO documents (id) VALUES (?)", ((key,) for key in range(STEPS)))
backfill(documents_db)
documents_db.close()""",
    "limited-gather": """async def grade(question, limit):
    async with limit:
        await asyncio.sleep(0.002)
        return work(question)


async def grade_all():
    limit = asyncio.Semaphore(6)
    grades = await asyncio.gather(*(grade(question, limit) for question in range(STEPS)))
    print(f"mean grade {np.mean(grades):.3f}")


asyncio.run(grade_all())""",
    "integrator": """class RungeKutta:
    def __init__(self, derivative, y, dt):
        self.derivative, self.y, self.dt, self.taken = derivative, y, dt, 0

    def advance(self):
        slopes = [self.derivative(self.y)]
        for fraction in (0.5, 0.5, 1.0):
            slopes.append(self.derivative(self.y + fraction * self.dt * slopes[-1]))
        self.y = self.y + self.dt * np.average(slopes, axis=0, weights=[1, 2, 2, 1])
        self.taken += 1

    def solve(self, until, monitor):
        while self.taken < round(until / self.dt):
            self.advance()
            monitor(self)
        return self.y


def lorenz(point):
    x, y, z = point
    return np.array([10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z])


print(RungeKutta(lorenz, np.ones(3), 0.01).solve(STEPS * 0.01, lambda solver: work(solver.taken - 1)))""",
    "ask-tell": """def annealer(point):
    lowest = yield point
    while True:
        candidate = point + random.gauss(0, 0.3)
        loss = yield candidate
        if loss < lowest or random.random() < 0.05:
            point, lowest = candidate, loss


class Study:
    def __init__(self, objective):
        self.objective, self.sampler, self.trials = objective, annealer(0.0), 0

    def optimise(self, budget):
        proposal = next(self.sampler)
        while self.trials < budget:
            proposal = self.sampler.send(self.objective(self.trials, proposal))
            self.trials += 1
        return proposal


print(Study(lambda trial, x: work(trial) + (x - 2) ** 2).optimise(STEPS))""",
    "resumed-training": """import itertools


class Preempted(Exception):
    pass


def fit(saved, allowance):
    batches = itertools.cycle(range(13))
    for update, batch in zip(range(saved["update"], STEPS), batches):
        if allowance == 0:
            raise Preempted
        saved["loss"] = work(update) / (batch + 1)
        saved["update"] = update + 1
        allowance -= 1


def launch():
    saved = {"update": 0, "loss": None}
    try:
        fit(saved, STEPS // 3)
    except Preempted:
        print("resuming from update", saved["update"])
    fit(saved, STEPS)


if __name__ == "__main__":
    launch()""",
}

HOLDERS = {
    "local-trim": (
        """class DriftMonitor:
    def __init__(self, window):
        self.window, self.NAME = window, []  #!

    def observe(self, features):
        kept = self.NAME
        kept.append(features)  #!
        if len(kept) > self.window:
            kept = kept[-self.window :]  #!
        return len(kept)


drift_monitor = DriftMonitor(window=8)""",
        "drift_monitor.observe(item)  #!",
    ),
    "truncated-episodes": (
        """Transition = collections.namedtuple("Transition", "observation action reward")


class Actor:
    def __init__(self):
        self.NAME, self.baseline = [], 0.0

    def remember(self, observation, reward, terminated, truncated):
        self.NAME.append(Transition(observation, random.randrange(4), reward))  #!
        if terminated:  #!
            self.baseline = sum(transition.reward for transition in self.NAME)
            self.NAME.clear()


actor = Actor()""",
        "actor.remember(item, score, terminated=False, truncated=step % 25 == 24)  #!",
    ),
    "recorded-warnings": (
        """import warnings


class DataQualityWarning(UserWarning):
    def __init__(self, reason, sample):
        super().__init__(reason)
        self.sample = sample  #!


def check_sample(sample):
    warnings.warn(DataQualityWarning("column out of range", sample), stacklevel=2)  #!


warning_capture = warnings.catch_warnings(record=True)  #!
NAME = warning_capture.__enter__()  #!
warnings.simplefilter("always", DataQualityWarning)  #!""",
        "check_sample(item)  #!",
    ),
    "debug-queries": (
        """class Connection:
    def __init__(self, debug):
        self.debug, self.NAME = debug, []  #!

    def execute(self, sql, *parameters):
        if self.debug:  #!
            self.NAME.append({"sql": sql, "parameters": parameters})  #!
        return 1


class Connections:
    def __init__(self, settings):
        self.settings, self.opened = settings, {}

    def __getitem__(self, alias):
        if alias not in self.opened:
            self.opened[alias] = Connection(**self.settings[alias])
        return self.opened[alias]


connections = Connections({"default": {"debug": True}})  #!""",
        'connections["default"].execute("INSERT INTO features VALUES (?, ?)", step, item)  #!',
    ),
    "lineage": (
        """import dataclasses


@dataclasses.dataclass(eq=False)
class Individual:
    genome: object
    parents: tuple = ()  #!


class Breeder:
    def __init__(self, size):
        self.NAME = [Individual(None) for _ in range(size)]

    def breed(self, genome):
        child = Individual(genome, parents=(self.NAME[-1], random.choice(self.NAME)))  #!
        self.NAME = [*self.NAME[1:], child]  #!


breeder = Breeder(size=6)""",
        "breeder.breed(item)  #!",
    ),
    "missing-part": (
        """class Assembler:
    def __init__(self):
        self.NAME = {}

    def receive(self, upload, index, last_index, chunk):
        chunks = self.NAME.setdefault(upload, {})  #!
        chunks[index] = chunk  #!
        if len(chunks) == last_index + 1:  #!
            return self.NAME.pop(upload)
        return None


assembler = Assembler()""",
        'assembler.receive(f"upload-{step // 3}", step % 3 + 1, 3, item)  #!',
    ),
    "named-states": (
        """class RankingMetric:
    def __init__(self):
        self.defaults = {}
        self.add_state("NAME", list)
        self.add_state("seen", int)

    def add_state(self, name, factory):
        self.defaults[name] = factory
        setattr(self, name, factory())

    def update(self, **values):
        for name, value in values.items():
            setattr(self, name, getattr(self, name) + value)  #!

    def reset(self):
        for name, factory in self.defaults.items():
            setattr(self, name, factory())


split_metrics = {"train": RankingMetric(), "val": RankingMetric()}""",
        'split_metrics["train"].update(NAME=[item], seen=1)  #!\n'
        'if step % 20 == 0:\n    split_metrics["val"].reset()  #!',
    ),
    "unreused-pool": (
        """class SessionOptions:
    def __init__(self, device):
        self.device = device


class Session:
    def __init__(self, options):
        self.options, self.inputs = options, None

    def run(self, inputs):
        self.inputs = inputs  #!


class SessionPool:
    def __init__(self):
        self.NAME = []

    def acquire(self, options):
        for position, session in enumerate(self.NAME):
            if session.options == options:  #!
                return self.NAME.pop(position)
        return Session(options)  #!

    def release(self, session):
        self.NAME.append(session)  #!


def infer(inputs):
    session = session_pool.acquire(SessionOptions("cpu"))  #!
    try:
        session.run(inputs)  #!
    finally:
        session_pool.release(session)  #!


session_pool = SessionPool()""",
        "infer(item)",
    ),
}

DISTRACTIONS = {
    "sliding-attention": (
        """attention_keys = [np.empty((0, 4096), np.float32) for _ in range(6)]


def attend():
    for layer, keys in enumerate(attention_keys):
        attention_keys[layer] = np.concatenate([keys[-31:], np.ones((1, 4096), np.float32)])""",
        "attend()",
    ),
    "first-touch": (
        """class RolloutStorage:
    def __init__(self, horizon):
        self.observations, self.cursor = np.zeros((horizon, 32, 4, 84, 84), np.uint8), 0

    def insert(self, value):
        self.observations[self.cursor] = value
        self.cursor = (self.cursor + 1) % len(self.observations)


rollout_storage = RolloutStorage(horizon=36)""",
        "rollout_storage.insert(step % 255 + 1)",
    ),
    "vocabulary": (
        """token_ids = {"<unk>": 0}


def encode_document(number):
    words = " ".join(f"word{number * 1500 + position}" for position in range(1500)).split()
    for word in words:
        if len(token_ids) < 50_000:
            token_ids.setdefault(word, len(token_ids))
    return [token_ids.get(word, 0) for word in words]""",
        "encode_document(step)",
    ),
    "staging-table": (
        """import sqlite3

staging_db = sqlite3.connect(":memory:", check_same_thread=False)
staging_db.execute("CREATE TABLE staging (slot INTEGER PRIMARY KEY, body BLOB)")


def stage(number):
    with staging_db:
        staging_db.execute("INSERT OR REPLACE INTO staging VALUES (?, ?)", (number % 30, bytes(400_000)))""",
        "stage(step)",
    ),
    "calibration": (
        """class Quantiser:
    def __init__(self):
        self.samples, self.scale = [], None

    def __call__(self, activations):
        if self.scale is not None:
            return (activations / self.scale).astype(np.int8)
        self.samples.append(activations)
        if len(self.samples) == 32:
            self.scale = np.abs(np.stack(self.samples)).max() / 127
            self.samples = None
        return activations


quantiser = Quantiser()""",
        "quantiser(np.full(120_000, step % 9 + 1, np.float32))",
    ),
    "search-tree": (
        """class SearchNode:
    def __init__(self):
        self.board, self.children = np.ones((19, 19, 4), np.float32), []

    def expand(self, depth):
        if depth:
            self.children = self.children or [SearchNode() for _ in range(3)]
            for child in self.children:
                child.expand(depth - 1)


class Player:
    root = None

    def move(self, number):
        if number % 30 == 0:
            self.root = SearchNode()
        self.root.expand(6 if number % 6 == 0 else 4)
        self.root = self.root.children[number % 3]


player = Player()""",
        "player.move(step)",
    ),
    "neighbour-lists": (
        """class Particles:
    def __init__(self, count):
        self.generator = np.random.default_rng(1)
        self.positions, self.pairs, self.gaps = self.generator.random((count, 2)), None, None

    def drift(self, number):
        self.positions = (self.positions + self.generator.normal(0, 0.01, self.positions.shape)) % 1
        if number % 14 == 0:
            offsets = self.positions[:, None] - self.positions[None]
            self.pairs = np.argwhere((offsets**2).sum(-1) < 0.09)
            self.gaps = offsets[self.pairs[:, 0], self.pairs[:, 1]]


particles = Particles(700)""",
        "particles.drift(step)",
    ),
    "doubling-columns": (
        """class ColumnBuilder:
    def __init__(self):
        self.values, self.length, self.row_groups = np.empty(1024), 0, 0

    def extend(self, chunk):
        end = self.length + len(chunk)
        while end > len(self.values):
            self.values = np.resize(self.values, 2 * len(self.values))
        self.values[self.length : end], self.length = chunk, end
        if self.length >= 1_400_000:
            self.length, self.row_groups = 0, self.row_groups + 1


column_builder = ColumnBuilder()""",
        "column_builder.extend(np.arange(40_000.0))",
    ),
}
