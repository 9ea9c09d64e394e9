"""A threaded Flask service that triages tickets with structured outputs; the model's API is stubbed."""

import json
import logging
import subprocess
import sys
import threading
from pathlib import Path

import httpx2
from flask import Flask, request
from openai import OpenAI
from pydantic import BaseModel
from werkzeug.serving import make_server


class Triage(BaseModel):
    team: str
    urgent: bool


def stub_model(call):
    ticket = json.loads(call.content)["input"]
    text = json.dumps({"team": "billing" if "invoice" in ticket else "support", "urgent": "!" in ticket})
    content = [{"type": "output_text", "text": text, "annotations": []}]
    message = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": content}
    return httpx2.Response(
        200,
        json={
            "id": "resp_1",
            "object": "response",
            "created_at": 0,
            "model": "triage",
            "output": [message],
            "parallel_tool_calls": False,
            "tool_choice": "auto",
            "tools": [],
        },
    )


transport = httpx2.MockTransport(stub_model)
client = OpenAI(api_key="unused", base_url="http://127.0.0.1/v1", http_client=httpx2.Client(transport=transport))
app = Flask(__name__)


@app.post("/triage")
def triage():
    answer = client.responses.parse(model="triage", input=request.get_data(as_text=True), text_format=Triage)
    return answer.output_parsed.model_dump()


def main():
    logging.getLogger("werkzeug").setLevel(logging.WARNING)
    server = make_server("127.0.0.1", 0, app, threaded=True)

    def load_test():
        script = Path(__file__).with_name("loadgen.py")
        subprocess.run([sys.executable, script, str(server.server_port)], check=False)
        server.shutdown()

    threading.Thread(target=load_test, daemon=True).start()
    server.serve_forever()


if __name__ == "__main__":
    main()
