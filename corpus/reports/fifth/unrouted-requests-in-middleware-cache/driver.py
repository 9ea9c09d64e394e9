import asyncio
import hashlib
import random
from collections import Counter

import aiohttp
from aiohttp import web

REQUESTS = 900


@web.middleware
async def check_digest(request, handler):
    body = await request.read()
    if hashlib.sha256(body).hexdigest() != request.headers.get("X-Digest"):
        raise web.HTTPBadRequest(text="digest mismatch")
    return await handler(request)


async def predict(request):
    image = await request.read()
    return web.json_response({"brightness": sum(image[::64]) * 64 / len(image)})


async def main():
    app = web.Application(middlewares=[check_digest])
    app.router.add_post("/v2/predict", predict)
    runner = web.AppRunner(app)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    port = runner.addresses[0][1]
    rng = random.Random(0)
    statuses = Counter()
    async with aiohttp.ClientSession(f"http://127.0.0.1:{port}") as client:
        for _ in range(REQUESTS):
            image = rng.randbytes(60_000)
            path = rng.choice(["/v1/predict", "/v2/predict"])
            headers = {"X-Digest": hashlib.sha256(image).hexdigest()}
            async with client.post(path, data=image, headers=headers) as response:
                await response.read()
                statuses[response.status] += 1
    await runner.cleanup()
    print(dict(statuses))


if __name__ == "__main__":
    asyncio.run(main())
