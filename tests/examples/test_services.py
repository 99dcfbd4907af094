"""examples/services against the contracts, and in place of the built-in services."""

import json
from concurrent.futures import ThreadPoolExecutor

from support import REINS, Case

# A service, a fault of broken.py, and a check that must catch it.
FAULTS = [
    ("tool-executor", "outlives-its-caller", "cancelling the rpc stops the call"),
    ("tool-executor", "stock-settings", "a call may outlast many pings"),
    ("tool-executor", "retries-writes", "a write whose answer is lost"),
    ("memory", "one-tenant", "history reaches no other user or tenant"),
    ("memory", "trims-by-message", "a call and its results are trimmed as one"),
    ("memory", "ignores-the-window", "a long conversation is made to fit"),
    ("memory", "forgets-erasures", "a run from before brings nothing back"),
    ("memory", "lacks-erasure", "every required method is served"),
    ("memory", "admits-any-peer", "only the peers of the access table may call"),
    ("memory", "plain-tls", "a client needs a certificate"),
    ("memory", "stock-settings", "a large request"),
]


class Conformance(Case):
    def skipped_parts(self, service, module):
        _, address = self.serve(service, module)
        checks = json.loads(self.reins("conformance", service, address, "--json"))["checks"]
        return {check["name"].split(":")[0] for check in checks if check["verdict"] != "passed"}

    def test_the_memory_service_passes(self):
        left_out = {"episodes", "search", "knowledge", "branches", "appending", "export"}
        self.assertEqual(self.skipped_parts("memory", "memory"), left_out)

    def test_the_executor_passes(self):
        left_out = {"http", "command", "mcp"}
        self.assertEqual(self.skipped_parts("tool-executor", "executor"), left_out)

    def test_the_pool_passes_the_checks_that_need_http_tools(self):
        self.assertEqual(self.skipped_parts("tool-executor", "http_executor"), {"command", "mcp"})

    def test_each_fault_fails_its_check(self):
        def report(service, fault, check):
            _, address = self.serve(service, "broken", service, fault)
            return self.reins("conformance", service, address, "--only", check, code=1)

        with ThreadPoolExecutor(3) as pool:
            reports = [pool.submit(report, *case) for case in FAULTS]
        for (_, fault, check), outcome in zip(FAULTS, reports, strict=True):
            with self.subTest(fault):
                self.assertRegex(outcome.result(), rf"^failed +\w+: {check}.*\n +\S")


class Beside(Case):
    def test_the_executor_is_one_more_pool(self):
        _, pool = self.serve("tool-executor", "executor")
        up = self.start(REINS, "up", "--listen", "127.0.0.1:0", REINS_POOLS=f"python={pool}")
        up.printed("Reins is ready")
        self.assertEqual(self.reins("tools", "call", "count_words", '{"text": "a b c"}'), "3\n")


class Swapped(Case):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        _, memory = cls.serve("memory", "memory")
        _, executor = cls.serve("tool-executor", "http_executor")
        cls.flags = ["--replace", f"memory={memory}", "--replace", f"tool-executor={executor}"]

    def test_the_demo_runs_on_them(self):
        demo = self.execute(REINS, "demo", *self.flags)
        self.assertIn("Yes. Zhang San prefers afternoons, and is free on 2", demo.stdout)
        self.assertIn("有空。张三喜欢下午开会", demo.stdout)
        self.assertEqual(demo.stderr.count("the demo's mail server got"), 1)

    def test_up_runs_them_in_place_of_the_built_in_ones_across_a_new_ca(self):
        up = self.start(REINS, "up", "--listen", "127.0.0.1:0", *self.flags)
        up.printed("Reins is ready")
        services = json.loads(self.reins("status", "--json"))["services"]
        replaced = {service["name"] for service in services if not service["pid"]}
        self.assertEqual(replaced, {"memory", "tool-executor"})
        self.assertEqual(self.reins("tools", "call", "count_words", '{"text": "a b c"}'), "3\n")

        self.assertIn("no command tools", self.failure_of("command: [date]"))
        self.reins("memory", "add", "The harbour opens at dawn")

        # Only a service that has read its files again can be reached under another CA.
        self.assertEqual(up.stop(), 0)
        (self.home / "certs/ca.crt").unlink()
        self.reins("certs", "init")
        self.reins("certs", "renew")
        self.start(REINS, "up", "--listen", "127.0.0.1:0", *self.flags).printed("Reins is ready")
        self.assertIn("opens at dawn", self.reins("memory", "search", "harbour"))

    def failure_of(self, action):
        """A write that the executor refuses must fail, and not wait for a person as if in doubt."""
        file = self.folder / "tool.yaml"
        file.write_text(f"kind: Tool\nname: t\ndescription: A write\napproval: never\n{action}\n")
        self.reins("apply", "-f", file)
        return self.reins("tools", "call", "t", "{}", "--json", code=1)
