"""A mesh with a shop's agents, and the server that plays their model and their tools."""

import json
import os
import subprocess
import threading
import time
import unittest
import uuid
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.util import find_spec
from pathlib import Path

from support import PATIENCE, REINS, Case

HERE = Path(__file__).parent
RESOURCES = """
{kind: Model, name: main, api: openai-chat, base_url: "URL/v1", model: fake, accepts: [image, pdf],
 max_retries: 0}
---
{kind: Tool, name: find, description: Finds an order, parameters: {type: object}, effect: read,
 http: {method: POST, url: "URL/find"}}
---
{kind: Tool, name: ship, description: Ships an order, parameters: {type: object}, effect: write,
 http: {method: POST, url: "URL/ship"}, rules: [{when: "true", action: allow}]}
---
{kind: Tool, name: refund, description: Refunds an order, parameters: {type: object}, effect: write,
 http: {method: POST, url: "URL/refund"}}
---
{kind: Tool, name: close, description: Closes an account, parameters: {type: object}, effect: write,
 http: {method: POST, url: "URL/close"}, approver_role: supervisor}
---
kind: Agent
name: clerk
model: main
instructions: You help a customer on the plan {{vars.plan}}.
variables: {type: object, properties: {plan: {type: string, default: free}}}
tools: [find, ship, refund, close, ask_user, remember, search_memory]
client_tools: true
stream_reasoning: true
---
{kind: Agent, name: plain, model: main, tools: [find]}
---
{kind: Tool, name: repay, description: Repays an order, parameters: {type: object}, effect: write,
 http: {method: POST, url: "URL/repay"}, approver_role: supervisor, defer_approval: true}
---
{kind: Agent, name: reception, model: main, tools: [ship, repay], handoffs: [clerk]}
"""


class Outside(BaseHTTPRequestHandler):
    """The model does as it is told. For `do A {} | B {}` it calls `A`, then `B`, and then repeats
    the last result; `&` joins parallel calls. For `say X | Y` it says X, and Y if that is rejected.
    """

    def do_GET(self):
        """Tells a test in another process what has been received."""
        self.answer(200, json.dumps(self.server.received))

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.received.append({"path": self.path, "body": body})
        if not self.path.startswith("/v1/"):
            time.sleep(body.get("seconds", 0))
            return self.answer(200, f"{self.path[1:]} is done")
        if body.get("temperature") == 0.123:
            return self.answer(400, '{"error": {"message": "`temperature` is not supported"}}')
        order, step = read_order(body["messages"])
        if order == "fail":
            return self.answer(400, '{"error": {"message": "the model is gone"}}')
        deltas, reason = reply(order, step, body["messages"])
        chunks = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
        chunks.append({"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]})
        chunks.append({"choices": [], "usage": {"prompt_tokens": 100, "completion_tokens": 10}})
        self.answer(200, "", "text/event-stream")
        for chunk in chunks:
            self.wfile.write(f"data: {json.dumps(chunk)}\n\n".encode())
            time.sleep(0.01)
        self.wfile.write(b"data: [DONE]\n\n")

    def answer(self, status, text, content_type="text/plain"):
        self.send_response(status)
        self.send_header("content-type", content_type)
        self.end_headers()
        self.wfile.write(text.encode())

    def handle(self):
        # A run that is cancelled hangs up.
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, *_):
        pass


def text_of(message):
    content = message.get("content") or ""
    return content if isinstance(content, str) else "\n".join(p.get("text", "") for p in content)


def read_order(messages):
    """The user's latest order, and the number of replies since."""
    step = 0
    for message in reversed(messages):
        step += message["role"] == "assistant"
        if message["role"] == "user" and "That answer is invalid" not in text_of(message):
            lines = text_of(message).strip().splitlines() or [""]
            return lines[-1], step
    return "", step


def reply(order, step, messages):
    verb, _, rest = order.partition(" ")
    steps = rest.split(" | ")
    if verb == "do" and step < len(steps):
        calls = [call.split(" ", 1) for call in steps[step].split(" & ")]
        calls = [
            {"index": i, "id": uuid.uuid4().hex, "function": {"name": name, "arguments": arguments}}
            for i, (name, arguments) in enumerate(calls)
        ]
        return [{"content": "One moment."}, {"tool_calls": calls}], "tool_calls"
    if verb in ("say", "ramble", "ponder"):
        text = steps[min(step, len(steps) - 1)]
    else:
        text = text_of(messages[-1]) if step else "OK"
    deltas = [{"content": text[i : i + 4]} for i in range(0, len(text), 4)]
    if verb == "ponder":
        deltas.insert(0, {"reasoning_content": "Let me think. "})
    return deltas, "length" if verb == "ramble" else "stop"


@unittest.skipUnless(
    find_spec("openai") and (HERE / "node_modules").exists(), "needs its clients; see .ci/run"
)
class Shop(Case):
    """The fake server's own address is an allowed origin, for a page to be served from."""

    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.outside = ThreadingHTTPServer(("127.0.0.1", 0), Outside)
        cls.outside.received = []
        threading.Thread(target=cls.outside.serve_forever, daemon=True).start()
        cls.cleanups.callback(cls.outside.server_close)
        cls.cleanups.callback(cls.outside.shutdown)
        cls.outside_url = f"http://127.0.0.1:{cls.outside.server_port}"
        resources = cls.folder / "shop.yaml"
        resources.write_text(RESOURCES.replace("URL", cls.outside_url))
        up = [REINS, "up", "--listen", "127.0.0.1:0", "-f", resources]
        cls.start(*up, REINS_ALLOWED_ORIGINS=cls.outside_url).printed("Reins is ready")
        cls.url = (cls.home / "http-address").read_text().strip()
        cls.admin_key = (cls.home / "admin.key").read_text().strip()

    def setUp(self):
        self.outside.received.clear()

    def key(self, user, roles):
        made = self.reins("keys", "create", "--user", user, "--role", roles, "--json")
        return json.loads(made)["secret"]

    def execute_as(self, key, *args):
        return self.execute(REINS, *args, REINS_API_KEY=key).stdout

    def received(self, path):
        return [it["body"] for it in self.outside.received if it["path"] == path]

    def prompt(self):
        """The latest request to the model."""
        return self.received("/v1/chat/completions")[-1]

    def said(self):
        """Its messages after the instructions, each as its role and its last line."""
        messages = [it for it in self.prompt()["messages"] if it["role"] != "system"]
        return [(it["role"], (text_of(it).splitlines() or [""])[-1]) for it in messages]

    def node(self, file):
        """Runs a file of Node's tests against the mesh."""
        env = {"URL": self.url, "KEY": self.admin_key, "OUTSIDE": self.outside_url}
        done = subprocess.run(
            ["node", "--test", HERE / file],
            env=os.environ | env,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)
        self.assertRegex(done.stdout, r"pass [1-9]")
