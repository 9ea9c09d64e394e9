"""Publish prediction events, dropping them rather than blocking while the broker is stalled."""

import json
import random
import socket

from confluent_kafka import Producer

BATCHES, BATCH = 500, 64


class EventSink:
    def __init__(self, address):
        self.dropped = 0
        self.producer = Producer(
            {
                "bootstrap.servers": address,
                "queue.buffering.max.messages": 200,
                "enable.metrics.push": False,
                "log_level": 0,
            }
        )

    def publish(self, event, headers):
        try:
            self.producer.produce("predictions", json.dumps(event), headers=headers)
        except BufferError:
            self.dropped += 1
        self.producer.poll(0)

    def close(self):
        self.producer.purge()
        self.producer.flush(1)


def main():
    rng = random.Random(0)
    with socket.create_server(("127.0.0.1", 0)) as stalled_broker:
        sink = EventSink(f"127.0.0.1:{stalled_broker.getsockname()[1]}")
        for batch in range(BATCHES):
            for row in range(BATCH):
                headers = {"model": "ranker-v7", "trace": rng.randbytes(16).hex(), "claims": rng.randbytes(400).hex()}
                sink.publish({"id": batch * BATCH + row, "score": rng.random()}, headers)
        sink.close()
    print(f"{sink.dropped} events dropped")


if __name__ == "__main__":
    main()
