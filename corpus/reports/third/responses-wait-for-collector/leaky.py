import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
import numpy as np

CHUNKS, ROWS, DIM = 150, 4000, 512
STORED = [np.random.default_rng(seed).random((ROWS, DIM), dtype=np.float32).tobytes() for seed in range(3)]


class ChunkStore(BaseHTTPRequestHandler):
    def do_GET(self):
        body = STORED[int(self.path[1:]) % len(STORED)]
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


def download(client, chunk):
    body = client.get(f"/{chunk}").content
    return np.frombuffer(body, dtype=np.float32).reshape(-1, DIM)


def main():
    server = HTTPServer(("127.0.0.1", 0), ChunkStore)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    total = np.zeros(DIM)
    with httpx.Client(base_url=f"http://127.0.0.1:{server.server_port}", trust_env=False) as client:
        for chunk in range(CHUNKS):
            total += download(client, chunk).sum(axis=0)
    server.shutdown()
    print(f"mean activation {total.mean() / (CHUNKS * ROWS):.4f}")


if __name__ == "__main__":
    main()
