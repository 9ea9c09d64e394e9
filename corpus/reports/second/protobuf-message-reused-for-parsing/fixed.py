"""Consume serialized tensors from a queue and keep a running mean of their values."""

import numpy as np
from google.protobuf import any_pb2

MESSAGES, WIDTH = 600, 24_000


def queue():
    rng = np.random.default_rng(0)
    for _ in range(MESSAGES):
        values = rng.random(WIDTH, dtype=np.float32)
        yield any_pb2.Any(type_url="tensors/float32", value=values.tobytes()).SerializeToString()


class Decoder:
    def __init__(self):
        self.envelope = any_pb2.Any()

    def decode(self, wire):
        self.envelope = any_pb2.Any.FromString(wire)
        return np.frombuffer(self.envelope.value, dtype=self.envelope.type_url.split("/")[1])


def main():
    decoder = Decoder()
    mean = np.zeros(WIDTH)
    for count, wire in enumerate(queue(), 1):
        mean += (decoder.decode(wire) - mean) / count
    print(f"mean {mean.mean():.4f}")


if __name__ == "__main__":
    main()
