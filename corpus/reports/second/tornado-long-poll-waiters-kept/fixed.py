"""A long-polling endpoint on which workers post their state and wait for the next model version."""

import asyncio
import json
import sys
from pathlib import Path

from tornado import httpserver, netutil, web


class Releases:
    def __init__(self):
        self.waiters = set()

    def publish(self, version):
        waiters, self.waiters = self.waiters, set()
        for waiter in waiters:
            waiter.announce(version)


class PollHandler(web.RequestHandler):
    def initialize(self, releases):
        self.releases = releases
        self.version = asyncio.get_running_loop().create_future()

    async def post(self):
        worker = json.loads(self.request.body)["worker"]
        self.releases.waiters.add(self)
        self.set_header("X-Worker", worker)
        await self.flush()
        if version := await self.version:
            self.write({"version": version})

    def announce(self, version):
        if not self.version.done():
            self.version.set_result(version)

    def on_connection_close(self):
        self.releases.waiters.discard(self)
        self.announce(None)


async def main():
    releases = Releases()
    sockets = netutil.bind_sockets(0, "127.0.0.1")
    server = httpserver.HTTPServer(web.Application([("/poll", PollHandler, {"releases": releases})]))
    server.add_sockets(sockets)
    script, port = Path(__file__).with_name("loadgen.py"), sockets[0].getsockname()[1]
    workers = await asyncio.create_subprocess_exec(sys.executable, script, str(port))
    await workers.wait()
    server.stop()


if __name__ == "__main__":
    asyncio.run(main())
