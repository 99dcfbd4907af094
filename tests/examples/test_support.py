"""examples/support, as its README has it."""

import json
import socket
import sys
import time

from support import PATIENCE, REINS, ROOT, Case

EXAMPLE = ROOT / "examples/support"


class SupportAgent(Case):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        with socket.create_server(("127.0.0.1", 0)) as unused:
            port = str(unused.getsockname()[1])
        cls.shop = cls.start(sys.executable, EXAMPLE / "shop.py", port)
        cls.agent = (EXAMPLE / "agent.yaml").read_text().replace(":7481/", f":{port}/")
        cls.start(REINS, "up", "--listen", "127.0.0.1:0").printed("Reins is ready")
        cls.reins("apply", "-f", EXAMPLE / "scripted-model.yaml")
        cls.apply(cls.agent)
        deadline = time.monotonic() + PATIENCE
        while "shop_refund" not in cls.reins("tools", "list"):
            if cls.shop.child.poll() is not None or time.monotonic() > deadline:
                raise AssertionError(f"the shop never answered:\n{cls.shop.log.read_text()}")
            time.sleep(0.2)

    @classmethod
    def apply(cls, resources):
        (cls.folder / "agent.yaml").write_text(resources)
        cls.reins("apply", "-f", "agent.yaml")

    def ask(self, user, text, code=0):
        return json.loads(self.reins("run", "support", text, "--user", user, "--json", code=code))

    def refunds(self):
        return self.shop.log.read_text().count("refunded")

    def test_a_preference_is_recalled_for_its_customer_alone(self):
        self.ask("ann", "I prefer order updates by text message")
        question = "Any updates on order 1002?"
        self.assertIn("by text message", self.ask("ann", question)["output"])
        self.assertEqual(self.ask("bob", question)["output"], "Your teapot is shipped.")

    def test_a_refund_waits_for_an_approver_and_is_paid_once(self):
        run = self.ask("cy", "Please refund order 1001", code=3)["id"]
        self.reins("approve", run, "--user", "cy", code=1)
        self.assertEqual(self.refunds(), 0)
        self.reins("approve", run)
        self.assertEqual(self.reins("runs", "watch", run), "I have refunded order 1001.\n")

        again = self.ask("cy", "Please refund order 1001", code=3)["id"]
        self.reins("approve", again)
        self.assertRegex(self.reins("runs", "watch", again), "did not work.*already refunded")
        self.assertEqual(self.refunds(), 1)

    def test_the_gate_catches_a_dropped_instruction_until_the_rollback(self):
        def failures(dataset, *flags, code=0):
            args = ["eval", "run", dataset, "--agent", "support", "--json", *flags]
            report = json.loads(self.reins(*args, code=code))
            failed = [it["caseId"] for it in report["trials"] if it["grade"] != "GRADE_PASSED"]
            return report["id"], sorted(failed)

        paid = self.refunds()
        baseline, failed = failures(EXAMPLE / "cases.jsonl")
        self.assertEqual(failed, [])
        self.reins("eval", "pin", baseline)

        lines = self.agent.splitlines(keepends=True)
        self.apply("".join(line for line in lines if "before you refund" not in line))
        _, failed = failures("cases", "--fail-on", "broken", code=1)
        self.assertEqual(failed, ["refund", "refund-unknown-order"])

        self.reins("rollback", "support")
        self.assertEqual(failures("cases", "--fail-on", "broken")[1], [])
        self.assertEqual(self.refunds(), paid)
