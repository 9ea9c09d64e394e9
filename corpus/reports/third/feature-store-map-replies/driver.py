import socketserver
import threading

import numpy as np
import redis

USERS, REQUESTS, DIM = 50, 1200, 1024
FIELDS = [b"clicks", b"purchases", b"searches", b"profile", b"context", b"social"]


def bulk(data):
    return b"$%d\r\n%s\r\n" % (len(data), data)


class LocalStore(socketserver.StreamRequestHandler):
    """Stands in for the feature store in offline runs."""

    tables = {}

    def handle(self):
        while header := self.rfile.readline():
            command = [self.rfile.read(int(self.rfile.readline()[1:]) + 2)[:-2] for _ in range(int(header[1:]))]
            if command[0] == b"HELLO":
                self.wfile.write(b"%1\r\n" + bulk(b"proto") + b":3\r\n")
            elif command[0] == b"HGETALL":
                table = self.tables[command[1]]
                self.wfile.write(b"%%%d\r\n" % len(table) + b"".join(bulk(k) + bulk(v) for k, v in table.items()))
            else:
                self.wfile.write(b"+OK\r\n")


def score(client, user, weights):
    features = client.hgetall(f"user:{user}")
    vector = np.concatenate([np.frombuffer(features[name], dtype=np.float32) for name in FIELDS])
    return float(vector @ weights)


def main():
    rng = np.random.default_rng(0)
    for user in range(USERS):
        LocalStore.tables[b"user:%d" % user] = {name: rng.random(DIM, dtype=np.float32).tobytes() for name in FIELDS}
    server = socketserver.TCPServer(("127.0.0.1", 0), LocalStore)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    client = redis.Redis("127.0.0.1", server.server_address[1], protocol=3)
    weights = rng.standard_normal(DIM * len(FIELDS), dtype=np.float32)
    total = 0.0
    for user in rng.integers(USERS, size=REQUESTS):
        total += score(client, user, weights)
    client.close()
    print(f"mean score {total / REQUESTS:.3f}")


if __name__ == "__main__":
    main()
