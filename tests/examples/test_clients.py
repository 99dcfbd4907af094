"""examples/clients against the demo's mesh, as their README has it."""

import json
import os
import re
import signal
import sys
from pathlib import Path

from support import PATIENCE, REINS, ROOT, Case

CLIENTS = {
    "python": [sys.executable, ROOT / "examples/clients/client.py"],
    "node": ["node", ROOT / "examples/clients/client.mjs"],
    "grpcurl": [ROOT / "examples/clients/client.sh"],
}
AGENTS = """
kind: Model
name: odd
api: scripted
script:
  - {input: wait, replies: [{text: at last, delay: 8s}]}
  - {input: fail, replies: [{text: out of order, error: refused}]}
  - {replies: [{text: "{{input}}"}]}
---
kind: Agent
name: odd
model: odd
"""


class Clients(Case):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.demo = cls.start(REINS, "demo", "hello", "--keep")
        cls.home = Path(cls.demo.printed(r"REINS_HOME=(\S+)\n")[1])
        cls.env["REINS_HOME"] = str(cls.home)
        (cls.folder / "odd.yaml").write_text(AGENTS)
        cls.reins("apply", "-f", "odd.yaml")
        cls.gateway = {
            "REINS_SERVER": "localhost:"
            + (cls.home / "address").read_text().split(":")[-1].strip(),
            "REINS_API_KEY": (cls.home / "admin.key").read_text().strip(),
            "REINS_CA": str(cls.home / "certs/ca.crt"),
        }

    def each_client(self, check):
        for name, command in CLIENTS.items():
            with self.subTest(name):
                check(command)

    def assert_saw_each_event_once(self, output):
        run = json.loads(self.reins("runs", "list", "--json"))["runs"][0]
        sequences = [int(number) for number in re.findall(r"^(\d+) \w+$", output, re.MULTILINE)]
        self.assertEqual(sequences, list(range(1, int(run["lastSequence"]) + 1)), output)

    def test_each_streams_reconnects_and_approves(self):
        def emails():
            return self.demo.log.read_text().count("the demo's mail server got")

        def check(client):
            before = emails()
            output = self.execute(*client, "scheduler", "Email Zhang San", **self.gateway).stdout
            self.assert_saw_each_event_once(output)
            self.assertRegex(output, r"(?m)^(\d+) \w+\n(approving .*\n)?reconnecting after \1$")
            self.assertRegex(output, r"approving send_email .*zhang\.san@example\.com")
            self.assertRegex(output, r"\nThe mail server says: accepted for zhang.san\S+\n$")
            self.assertEqual(emails(), before + 1)

        self.each_client(check)

    def test_text_stays_text(self):
        text = """张三 said "$(no)" \\n and 'left'"""

        def check(client):
            output = self.execute(*client, "odd", text, **self.gateway).stdout
            self.assertEqual(output.splitlines()[-1], text)

        self.each_client(check)

    def test_each_fails_with_the_cause(self):
        def check(client):
            def complaint(*args, **env):
                return self.execute(*client, *args, code=1, **self.gateway | env).stderr

            self.assertIn("nobody", complaint("nobody", "hello"))
            self.assertIn("out of order", complaint("odd", "fail"))
            self.assertRegex(complaint("odd", "hello", REINS_API_KEY="no"), "(?i)unauthenticated")
            self.assertIn("usage", complaint())

        self.each_client(check)

    def test_python_and_node_ride_out_the_death_of_the_gateway(self):
        for name in ["python", "node"]:
            with self.subTest(name):
                client = self.start(*CLIENTS[name], "odd", "wait", **self.gateway)
                client.printed("context_assembled")
                services = json.loads(self.reins("status", "--json"))["services"]
                os.kill(
                    next(it["pid"] for it in services if it["name"] == "gateway"), signal.SIGKILL
                )
                self.assertEqual(client.child.wait(PATIENCE), 0, client.log.read_text())
                client.printed(r"(?s)reconnecting after \d.*\nat last\n$")
                self.assert_saw_each_event_once(client.log.read_text())
