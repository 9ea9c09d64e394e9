"""A real server under concurrent clients: one finding, for each request, at the handler's line."""

import json
import os
import re
import signal
import socket
import sys
import threading
import urllib.error
import urllib.request

import pytest
from harness import assert_finding, wait_until

REQUESTS = 320
KEPT_BYTES = 4 * 48 * 128 * 4

SERVICE = """
import os
import torch
from fastapi import FastAPI
from torch import nn

torch.manual_seed(0)
embed = nn.Embedding(1000, 128)
encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(128, 4, 256, batch_first=True), 2).eval()
history = []
app = FastAPI()

@app.get("/ready")
def ready():
    return os.getpid()

@app.get("/embed/{seed}")
DEF embed_text(seed: int):
    tokens = (torch.arange(4 * 48).view(4, 48) + seed) % 1000
    with torch.inference_mode():
        hidden = encoder(embed(tokens))
    history.append(KEPT)
    return {"norm": hidden.norm().item()}
"""


def get(port, path):
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            f"http://127.0.0.1:{port}{path}"
        ) as reply:
            return json.load(reply)
    except urllib.error.URLError:
        return None


EVENT_LOOP = """
import asyncio

waiting = []

async def handle(reader, writer):
    await reader.readline()
    waiting.append(bytearray(20_000))
    for _ in range(5):
        await asyncio.sleep(0)
    writer.write(b"done")
    writer.close()

async def main():
    server = await asyncio.start_server(handle, "127.0.0.1", 0)
    client = await asyncio.create_subprocess_exec("bash", "-c", CLIENT, str(server.sockets[0].getsockname()[1]))
    await client.wait()

CLIENT = "for n in {1..600}; do exec 3<>/dev/tcp/127.0.0.1/$0; echo >&3; read -u 3; done"
asyncio.run(main())
"""


def test_an_event_loop_with_no_model_is_counted_by_the_handlers_calls(project):
    result = project.run(EVENT_LOOP)
    assert_finding(result.top, holder="waiting", line="waiting.append", rate=20_000)


def test_a_long_loop_in_a_coroutine_is_the_step_loop(project):
    result = project.run("""
        import asyncio

        async def publish(kept):
            for _ in range(3):
                await asyncio.sleep(0)
                reply = bytearray(40_000)
            kept.append(bytearray(100_000))

        async def main():
            kept = []
            for user in range(400):
                await publish(kept)

        asyncio.run(main())
    """)
    assert_finding(result.top, holder="kept", line="kept.append", rate=100_000)
    assert "for user in" in result.report["step_loop"]["source"]


def serve(project, *, handler, clients, workers, kept):
    pytest.importorskip("fastapi")
    project.write(SERVICE.replace("DEF", handler).replace("KEPT", kept), name="service.py")
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    uvicorn = [sys.executable, "-m", "uvicorn", "service:app", "--port", str(port), "--log-level", "warning"]
    options = ["--workers", str(workers), "--timeout-worker-healthcheck", "60"]
    log = {"LEAKLINE_LOG": str(project.folder / "probe.log")}
    server = project.start_leakline("run", "--", *uvicorn, *options, env=log)
    pids, answers = set(), []
    wait_until(lambda: pids.add(get(port, "/ready")) or len(pids - {None}) == workers)

    def client(first):
        answers.extend(get(port, f"/embed/{seed}") for seed in range(first, REQUESTS, clients))

    threads = [threading.Thread(target=client, args=(first,)) for first in range(clients)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    os.killpg(server.pid, signal.SIGINT)
    result = project.finish(server)
    assert len(answers) == REQUESTS and all(answers), result.stderr
    assert not re.findall("an investigation was cut short.*", (project.folder / "probe.log").read_text())
    return result


SET_UPS = pytest.mark.parametrize(
    ("handler", "clients", "workers"),
    [("def", 4, 1), ("def", 16, 1), ("async def", 4, 1), ("async def", 16, 1), ("def", 16, 2), ("async def", 4, 2)],
)


@SET_UPS
def test_a_leak_is_one_finding_for_each_request(project, handler, clients, workers):
    result = serve(project, handler=handler, clients=clients, workers=workers, kept="hidden")
    assert len(result.report["findings"]) == 1, result.stderr
    assert_finding(result.top, holder="history", line="history.append")
    assert result.top["bytes_per_step"] == pytest.approx(KEPT_BYTES, rel=0.15), result.stderr
    assert (result.top["per"]["unit"], result.top["per"]["handler"]["function"]) == ("request", "embed_text")


@SET_UPS
def test_its_sound_twin_has_no_finding(project, handler, clients, workers):
    result = serve(project, handler=handler, clients=clients, workers=workers, kept="seed")
    assert (result.report["verdict"], result.report["findings"]) == ("healthy", []), result.stderr
