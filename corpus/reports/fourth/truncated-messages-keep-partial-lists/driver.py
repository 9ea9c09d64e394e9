import numpy as np
import ormsgpack

POLLS, DEVICES, SAMPLES = 300, 8, 4000


def poll(rng):
    for device in range(DEVICES):
        message = ormsgpack.packb({"device": device, "trace": rng.normal(size=SAMPLES).tolist()})
        yield message[:-100] if device == 5 else message


class Monitor:
    def __init__(self):
        self.energy = np.zeros(DEVICES)
        self.rejected = 0

    def consume(self, message):
        try:
            record = ormsgpack.unpackb(message)
        except ormsgpack.MsgpackDecodeError:
            self.rejected += 1
            return
        self.energy[record["device"]] += np.square(record["trace"]).mean()


def main():
    rng = np.random.default_rng(0)
    monitor = Monitor()
    for _ in range(POLLS):
        for message in poll(rng):
            monitor.consume(message)
    print((monitor.energy / POLLS).round(2), "rejected", monitor.rejected)


if __name__ == "__main__":
    main()
