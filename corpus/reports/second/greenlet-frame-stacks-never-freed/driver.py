"""Batch the feature look-ups of plain, blocking rule functions by running each in a greenlet."""

import random

from greenlet import getcurrent, greenlet

BATCHES, BATCH = 400, 24


def lookup(key):
    return getcurrent().parent.switch(key)


def risk(payment):
    spent = lookup(("spent", payment["card"]))
    disputes = lookup(("disputes", payment["shop"]))
    return payment["amount"] / (1 + spent) + disputes / 50


def fetch_many(keys):
    return [(identifier * 2654435761) % (500 if table == "spent" else 40) for table, identifier in keys]


def score_batch(payments):
    tasks = [greenlet(risk) for _ in payments]
    answers = [task.switch(payment) for task, payment in zip(tasks, payments)]
    while not tasks[0].dead:
        answers = [task.switch(value) for task, value in zip(tasks, fetch_many(answers))]
    return answers


def main():
    rng = random.Random(0)
    held = 0
    for _ in range(BATCHES):
        payments = [
            {"card": rng.randrange(10**6), "shop": rng.randrange(10**4), "amount": rng.uniform(1, 300)}
            for _ in range(BATCH)
        ]
        held += sum(score > 3 for score in score_batch(payments))
    print(f"{held} payments held for review")


if __name__ == "__main__":
    main()
