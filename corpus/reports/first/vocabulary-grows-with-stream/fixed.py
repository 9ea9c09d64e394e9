import random
from collections import Counter

import spacy

TEMPLATES = [
    "Order {code} was shipped to the wrong address. Please write to {user}@example.com.",
    "I was charged twice for invoice {code}, my account is {user}.",
    "The parcel {code} has not arrived. Can {user} get a refund?",
]
BATCH, BATCHES = 50, 400


def incoming(rng):
    return [
        rng.choice(TEMPLATES).format(code=f"{rng.getrandbits(48):012X}", user=f"user{rng.getrandbits(32)}")
        for _ in range(BATCH)
    ]


def count_keywords(nlp, messages, keywords):
    for doc in nlp.pipe(messages):
        keywords.update(token.lower_ for token in doc if token.is_alpha and not token.is_stop and len(token) < 10)


def main():
    rng = random.Random(0)
    nlp = spacy.blank("en")
    nlp.add_pipe("sentencizer")
    keywords = Counter()
    for _ in range(BATCHES):
        messages = incoming(rng)
        with nlp.memory_zone():
            count_keywords(nlp, messages, keywords)
    print(keywords.most_common(3))


if __name__ == "__main__":
    main()
