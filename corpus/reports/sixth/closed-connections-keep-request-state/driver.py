import http.client
import json
import socket
import threading
import time

import numpy as np
import uvicorn
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

REQUESTS, SIDE = 600, 128
WEIGHTS = np.random.default_rng(0).normal(size=(SIDE * SIDE * 3, 5)).astype(np.float32)


async def decode(request):
    pixels = np.frombuffer(await request.body(), dtype=np.uint8)
    request.state.image = pixels.astype(np.float32) / 255


async def classify(request):
    await decode(request)
    return JSONResponse({"label": int((request.state.image @ WEIGHTS).argmax())})


def ask(port, image):
    connection = http.client.HTTPConnection("127.0.0.1", port)
    connection.request("POST", "/classify", image.tobytes())
    label = json.load(connection.getresponse())["label"]
    connection.close()
    return label


def main():
    app = Starlette(routes=[Route("/classify", classify, methods=["POST"])])
    server = uvicorn.Server(uvicorn.Config(app, http="h11", loop="asyncio", timeout_keep_alive=620, log_level="error"))
    listener = socket.create_server(("127.0.0.1", 0))
    thread = threading.Thread(target=server.run, args=([listener],))
    thread.start()
    while not server.started:
        time.sleep(0.01)
    rng = np.random.default_rng(1)
    counts = [0] * 5
    for _ in range(REQUESTS):
        image = rng.integers(0, 256, (SIDE, SIDE, 3), dtype=np.uint8)
        counts[ask(listener.getsockname()[1], image)] += 1
    server.should_exit = True
    thread.join()
    print("labels", counts)


if __name__ == "__main__":
    main()
