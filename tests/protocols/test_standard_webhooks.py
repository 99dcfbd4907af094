"""The official Standard Webhooks library verifies deliveries, and signs for a trigger."""

import base64
import json
import os
import queue
import threading
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.request import Request, urlopen

from standardwebhooks import Webhook, WebhookVerificationError

from shop import Shop
from support import PATIENCE

RESOURCES = """
{kind: Webhook, name: app, url: "URL", secret: hook-key, events: [run.ended], content: true}
---
{kind: Trigger, name: tickets, agent: plain, secret: hook-key, input: Sort this ticket.}
"""


def new_key():
    return "whsec_" + base64.b64encode(os.urandom(32)).decode()


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        self.server.deliveries.put((body, dict(self.headers)))
        self.send_response(204)
        self.end_headers()

    def log_message(self, *_):
        pass


class StandardWebhooks(Shop):
    def test_a_signed_ticket_starts_a_run_whose_ending_either_key_verifies(self):
        receiver = HTTPServer(("127.0.0.1", 0), Receiver)
        receiver.deliveries = queue.Queue()
        threading.Thread(target=receiver.serve_forever, daemon=True).start()
        self.addCleanup(receiver.server_close)
        self.addCleanup(receiver.shutdown)
        new, old, keys = new_key(), new_key(), self.folder / "keys"
        keys.write_text(f"{new} {old}\n")
        hosts = ["--host", "127.0.0.1", "--host", "trigger"]
        self.reins("secrets", "set", "hook-key", *hosts, "--from-file", keys)
        file = self.folder / "hooks.yaml"
        file.write_text(RESOURCES.replace("URL", f"http://127.0.0.1:{receiver.server_port}/"))
        self.reins("apply", "-f", file)

        ticket, now = "say 已收到", datetime.now(UTC)
        headers = {
            "webhook-id": "ticket_1",
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": Webhook(old).sign("ticket_1", now, ticket),
        }
        request = Request(f"{self.url}/triggers/default/tickets", ticket.encode(), headers)
        with urlopen(request, timeout=PATIENCE) as response:
            run_id = json.load(response)["run_id"]

        body, headers = receiver.deliveries.get(timeout=PATIENCE)
        for key in new, old:
            event = Webhook(key).verify(body, headers)
            self.assertEqual((event["type"], event["data"]["run_id"]), ("run.ended", run_id))
            self.assertTrue(event["data"]["content"]["input"].endswith(ticket))
        with self.assertRaises(WebhookVerificationError):
            Webhook(new_key()).verify(body, headers)
