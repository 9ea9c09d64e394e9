import random

import ahocorasick

SYLLABLES = ["ka", "lo", "mi", "ber", "ton", "vil", "sa", "dor", "en", "ru", "pol", "gra"]
DOCUMENTS, MENTIONS = 400, 20


def build_gazetteer(rng):
    gazetteer = ahocorasick.Automaton()
    for entity in range(8000):
        gazetteer.add_word("".join(rng.choices(SYLLABLES, k=rng.randint(3, 5))), entity)
    return gazetteer


def link(gazetteer, mention):
    candidates = list(gazetteer.keys(mention))
    return gazetteer.get(min(candidates, key=len)) if candidates else None


def main():
    rng = random.Random(0)
    gazetteer = build_gazetteer(rng)
    linked = 0
    for _ in range(DOCUMENTS):
        mentions = ["".join(rng.choices(SYLLABLES, k=2)) for _ in range(MENTIONS)]
        linked += sum(link(gazetteer, mention) is not None for mention in mentions)
    print(f"linked {linked} of {DOCUMENTS * MENTIONS} mentions")


if __name__ == "__main__":
    main()
