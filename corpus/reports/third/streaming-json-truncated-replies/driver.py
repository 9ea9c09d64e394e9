import io
import json
import random

import ijson

PROMPTS, SAMPLES, TOKEN_LIMIT = 400, 4, 1500
WORDS = "the a patient dose trial result shows mild severe onset after days weeks".split()


def generate(rng):
    entities = [
        {"text": " ".join(rng.choices(WORDS, k=6)), "score": rng.randint(0, 100)} for _ in range(rng.randint(10, 40))
    ]
    return json.dumps({"entities": entities}).encode()[:TOKEN_LIMIT]


def confident_entities(reply):
    count = 0
    for entity in ijson.items(io.BytesIO(reply), "entities.item"):
        count += entity["score"] > 50
    return count


def main():
    rng = random.Random(0)
    found = malformed = 0
    for _ in range(PROMPTS):
        for _ in range(SAMPLES):
            try:
                found += confident_entities(generate(rng))
            except ijson.JSONError:
                malformed += 1
    print(f"{found} entities, {malformed} malformed replies")


if __name__ == "__main__":
    main()
