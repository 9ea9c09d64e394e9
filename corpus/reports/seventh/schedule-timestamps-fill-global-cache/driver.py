"""Add a 'seconds until the next maintenance window' feature to batches of sensor events."""

import random
from datetime import datetime, timedelta, timezone

from croniter import croniter

SCHEDULES = {"press": "0 * * * *", "oven": "*/15 * * * *", "lathe": "*/30 * * * *"}
BATCHES, BATCH_SIZE = 250, 200


def event_batches(rng):
    clock = datetime(2024, 1, 1, tzinfo=timezone.utc)
    for _ in range(BATCHES):
        batch = []
        for _ in range(BATCH_SIZE):
            clock += timedelta(seconds=rng.randint(60, 1800))
            batch.append({"machine": rng.choice(list(SCHEDULES)), "at": clock, "load": rng.random()})
        yield batch


def seconds_to_window(event, calendars):
    upcoming = calendars[event["machine"]].get_next(datetime, start_time=event["at"])
    return (upcoming - event["at"]).total_seconds()


def main():
    calendars = {machine: croniter(spec) for machine, spec in SCHEDULES.items()}
    total = count = 0
    for batch in event_batches(random.Random(1)):
        features = [(event["load"], seconds_to_window(event, calendars)) for event in batch]
        total += sum(wait for _, wait in features)
        count += len(features)
    print(f"{count} rows, mean wait {total / count:.0f} s")


if __name__ == "__main__":
    main()
