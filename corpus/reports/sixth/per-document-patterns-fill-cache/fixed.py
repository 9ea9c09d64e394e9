import random
import string

import regex

DOCUMENTS, NAMES = 450, 70


def word(rng):
    return "".join(rng.choices(string.ascii_lowercase, k=rng.randint(5, 10)))


def transcripts(rng):
    for _ in range(DOCUMENTS):
        names = [f"{word(rng)} {word(rng)}".title() for _ in range(NAMES)]
        yield names, " ".join(f"{rng.choice(names)} said {word(rng)}." for _ in range(40))


def redact(names, text):
    alternatives = "|".join(regex.escape(name) for name in names)
    pattern = regex.compile(rf"\b(?:{alternatives})\b")
    regex.purge()
    return pattern.subn("[NAME]", text)


def main():
    replaced = 0
    for names, text in transcripts(random.Random(0)):
        _, count = redact(names, text)
        replaced += count
    print(f"replaced {replaced} names")


if __name__ == "__main__":
    main()
