"""Stands in for the staff's chat: it prints each webhook that is signed with HOOK_KEY.

It checks signatures by hand only so that the example needs no package. In your own receiver,
use a library from https://www.standardwebhooks.com.
"""

import hmac
import json
import os
from base64 import b64decode, b64encode
from email.message import Message
from http.server import BaseHTTPRequestHandler, HTTPServer
from time import time

KEY = b64decode(os.environ["HOOK_KEY"].removeprefix("whsec_"))
MAX_AGE_SECONDS = 300


def is_authentic(headers: Message, body: bytes) -> bool:
    sent = headers.get("webhook-timestamp", "")
    if not sent.isdecimal() or abs(time() - int(sent)) > MAX_AGE_SECONDS:
        return False
    signed = f"{headers['webhook-id']}.{sent}.".encode() + body
    expected = b"v1," + b64encode(hmac.digest(KEY, signed, "sha256"))
    signatures = headers.get("webhook-signature", "").encode().split()
    return any(hmac.compare_digest(expected, it) for it in signatures)


def describe(body: bytes) -> str:
    match json.loads(body):
        case {"type": "call.waiting", "data": call}:
            return f"{call['tool']} for {call['user']} waits for {call['kind']} in {call['run_id']}"
        case {"type": "run.ended", "data": {"content": {"output": str(report)}}}:
            return report
    return body.decode()


class Pager(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if is_authentic(self.headers, body):
            print(f"pager: {describe(body)}", flush=True)
            self.send_response_only(204)
            self.end_headers()
        else:
            self.send_error(401, "wrong signature")


if __name__ == "__main__":
    server = HTTPServer(("127.0.0.1", int(os.environ.get("PORT", 7482))), Pager)
    print(f"pager: listening on 127.0.0.1:{server.server_port}", flush=True)
    server.serve_forever()
