import random

import msgspec
import numpy as np

DIM, RECORDS, SHARDS, BUFFER = 512, 96, 500, 256


class Sample(msgspec.Struct):
    features: bytes
    label: int


class Envelope(msgspec.Struct):
    split: str
    payload: msgspec.Raw


def receive_shard(rng):
    vectors = rng.standard_normal((RECORDS, DIM), dtype=np.float32)
    splits = rng.choice(["train", "valid"], size=RECORDS, p=[0.75, 0.25]).tolist()
    return msgspec.msgpack.encode(
        [{"split": split, "payload": Sample(row.tobytes(), int(row[0] > 0))} for split, row in zip(splits, vectors)]
    )


class ShuffleBuffer:
    def __init__(self, size):
        self.size = size
        self.slots = []
        self.envelopes = msgspec.msgpack.Decoder(list[Envelope])
        self.samples = msgspec.msgpack.Decoder(Sample)

    def feed(self, shard):
        for envelope in self.envelopes.decode(shard):
            if envelope.split == "train":
                self.slots.append(envelope.payload.copy())

    def drain(self):
        random.shuffle(self.slots)
        ready, self.slots = self.slots[self.size :], self.slots[: self.size]
        return [self.samples.decode(payload) for payload in ready]


def main():
    random.seed(0)
    rng = np.random.default_rng(0)
    buffer = ShuffleBuffer(BUFFER)
    sums, counts = np.zeros((2, DIM)), np.zeros(2)
    for _ in range(SHARDS):
        buffer.feed(receive_shard(rng))
        for sample in buffer.drain():
            sums[sample.label] += np.frombuffer(sample.features, dtype=np.float32)
            counts[sample.label] += 1
    centroids = sums / counts[:, None]
    print(f"distance between centroids {np.linalg.norm(centroids[0] - centroids[1]):.3f}")


if __name__ == "__main__":
    main()
