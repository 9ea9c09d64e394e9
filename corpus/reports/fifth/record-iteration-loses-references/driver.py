import awkward as ak
import numpy as np

CHUNKS, EVENTS = 200, 500


def read_chunk(rng):
    return ak.zip({"energy": rng.exponential(40, EVENTS), "angle": rng.uniform(0, np.pi, EVENTS)})


def count_triggers(events):
    passed = 0
    for event in events:
        if event["energy"] * np.sin(event["angle"]) > 30:
            passed += 1
    return passed


def main():
    rng = np.random.default_rng(0)
    passed = 0
    for _ in range(CHUNKS):
        passed += count_triggers(read_chunk(rng))
    print(f"trigger rate {passed / (CHUNKS * EVENTS):.3f}")


if __name__ == "__main__":
    main()
