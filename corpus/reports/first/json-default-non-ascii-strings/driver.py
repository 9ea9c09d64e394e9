import random
import tempfile
from pathlib import Path

import ujson

WORDS = "größe straße über küche häuser schön wetter morgen zeitung bahnhof müssen können wasser stadt".split()
BATCH, BATCHES = 24, 400


class Passage:
    def __init__(self, title, sentences):
        self.title = title
        self.sentences = sentences

    def __str__(self):
        return self.title + "\n" + " ".join(self.sentences)


def sentence(rng):
    return " ".join(rng.choices(WORDS, k=rng.randint(8, 20))).capitalize() + "."


def retrieve(rng):
    return [Passage(sentence(rng), [sentence(rng) for _ in range(12)]) for _ in range(3)]


def make_examples(rng, first):
    return [{"id": first + i, "question": sentence(rng), "context": retrieve(rng)} for i in range(BATCH)]


def write_examples(out, examples):
    for example in examples:
        line = ujson.dumps(example, default=str)
        out.write(line + "\n")


def main():
    rng = random.Random(0)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "train.jsonl"
        with path.open("w") as out:
            for batch in range(BATCHES):
                write_examples(out, make_examples(rng, batch * BATCH))
        print(f"wrote {path.stat().st_size // 1024} kB")


if __name__ == "__main__":
    main()
