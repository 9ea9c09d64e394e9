import asyncio

import coredis
import numpy as np

USERS = 600


async def serve(reader, writer):
    """A stand-in for the feature store, which acknowledges every write."""
    while header := await reader.readline():
        words = []
        for _ in range(int(header[1:])):
            size = int((await reader.readline())[1:])
            words.append((await reader.readexactly(size + 2))[:-2])
        if words[0] == b"HELLO":
            writer.write(b"%4\r\n+server\r\n+redis\r\n+version\r\n+7.4.0\r\n+proto\r\n:3\r\n+id\r\n:1\r\n")
        else:
            writer.write(b"+PONG\r\n" if words[0] == b"PING" else b"+OK\r\n")
    writer.close()


async def publish(client, user, history):
    return await client.set(f"history:{user}", history.tobytes(), ex=3600)


async def main():
    rng = np.random.default_rng(0)
    stored = 0
    async with await asyncio.start_server(serve, "127.0.0.1", 0) as store:
        async with coredis.Redis(host="127.0.0.1", port=store.sockets[0].getsockname()[1]) as client:
            for user in range(USERS):
                history = rng.random((100, 128), dtype=np.float32)
                stored += await publish(client, user, history)
    print(f"stored {stored} histories")


if __name__ == "__main__":
    asyncio.run(main())
