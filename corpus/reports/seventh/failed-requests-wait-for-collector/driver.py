"""Replay traffic against an embedding service in process; many requests name a missing model."""

import asyncio
import json

import numpy as np
from fastapi import FastAPI, HTTPException, Request

REQUESTS = 700
app = FastAPI()
HEADS = {"v1": np.random.default_rng(0).normal(size=(256, 8)).astype(np.float32)}


@app.post("/embed/{version}")
async def embed(version: str, request: Request):
    raw = await request.body()
    frames = np.frombuffer(raw, dtype=np.uint8).reshape(-1, 256).astype(np.float32) / 255
    if version not in HEADS:
        raise HTTPException(404, "unknown model version")
    return {"embedding": (frames @ HEADS[version]).mean(0).tolist()}


async def post(path, body):
    scope = {"type": "http", "method": "POST", "path": path, "query_string": b"", "headers": []}
    replies = []

    async def receive():
        return {"type": "http.request", "body": body}

    async def send(message):
        replies.append(message)

    await app(scope, receive, send)
    return replies[0]["status"], json.loads(replies[1]["body"])


async def main():
    rng = np.random.default_rng(1)
    served = 0
    for index in range(REQUESTS):
        status, _ = await post("/embed/v1" if index % 2 else "/embed/v2", rng.bytes(512 * 1024))
        served += status == 200
    print(f"served {served} of {REQUESTS}")


if __name__ == "__main__":
    asyncio.run(main())
