"""examples/support, with the commands of docs/tutorial.md."""

import json
import re
import shutil
import time
from http.client import HTTPConnection

import yaml

from support import REINS, ROOT, Case
from walkthrough import Terminal, pattern, steps

EXAMPLE = ROOT / "examples/support"
PAGE = (ROOT / "docs/tutorial.md").read_text()
# The page ends with a hosted model, which no test calls.
*STEPS, REAL_MODEL_STEP = steps(PAGE)
*QUOTES, REAL_MODEL = re.findall(r"(?s)```yaml\n(.*?)```", PAGE)
ADDRESSES = {"shop": "127.0.0.1:7481", "pager": "127.0.0.1:7482"}
ANN = "--user ann --var customer=C-1"
BOB = "--user bob --var customer=C-2"


class Tutorial(Case):
    """Follows the whole page first, and fails if a command does not print what the page shows."""

    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.example = shutil.copytree(EXAMPLE, cls.folder / "examples/support")
        (cls.folder / "target/debug").mkdir(parents=True)
        (cls.folder / "target/debug/reins").symlink_to(REINS)
        cls.env |= {"TMPDIR": str(cls.folder), "OPENAI_API_KEY": "unused"}
        cls.terminal = Terminal(cls)
        cls.servers, cls.replacements, cls.outputs = {}, {}, {}
        for step in STEPS:
            cls.check(step.shown, "".join(map(cls.enter, step.commands)))
        cls.paid = cls.refunds()

    @classmethod
    def enter(cls, command):
        if command.endswith(" &"):
            return cls.launch(command.removesuffix(" &"))
        output = cls.outputs[command] = cls.terminal.run(cls.localize(command))
        if command.startswith(("reins runs list", "reins runs pending")):
            cls.replacements["RUN"] = output.splitlines()[1].split()[0]
        return output

    @classmethod
    def launch(cls, command):
        """Starts a server on a free port, which takes the place of its usual one from then on."""
        server = cls.terminal.start(command, PORT="0", REINS_LISTEN="127.0.0.1:0")
        ready = server.printed(r"Reins is ready.*\n|(\w+): listening on (\S+)\n")
        if name := ready[1]:
            cls.servers[name], cls.replacements[ADDRESSES[name]] = server, ready[2]
            for file in cls.example.rglob("*.yaml"):
                file.write_text(cls.localize(file.read_text()))
        return ready[0]

    @classmethod
    def localize(cls, text):
        return re.sub(
            r"\bRUN\b|127\.0\.0\.1:\d+", lambda it: cls.replacements.get(it[0], it[0]), text
        )

    @classmethod
    def check(cls, shown, output):
        for line in shown:
            if server := cls.servers.get(line.partition(":")[0]):
                server.printed(pattern(line))
            elif not re.search(pattern(line), output):
                raise AssertionError(f"the page shows\n{line}\nbut the output is\n{output}")

    @classmethod
    def refunds(cls):
        return re.findall(r"refunded (.*)", cls.servers["shop"].log.read_text())

    def output_of(self, text):
        (output,) = [output for command, output in self.outputs.items() if text in command]
        return output

    def ask(self, text, customer):
        return self.terminal.run(f'reins run support "{text}" {customer}')

    def test_exactly_one_refund_has_reached_the_shop(self):
        self.assertEqual(self.paid, ["45 euros of order 1001"])

    def test_another_customers_order_is_neither_shown_nor_refunded(self):
        self.assertNotIn("kettle", self.output_of(f'order 1003?" {ANN}'))
        arguments = json.dumps({"order": 1003, "amount": 1, "reason": "Late"})
        refund = f"reins tools call refund_order '{arguments}' {ANN} # fails"
        self.assertIn("Not your order", self.terminal.run(refund))

    def test_a_customer_lists_only_their_own_orders_and_no_refunds(self):
        arguments = json.dumps({"customer": "C-1"})
        orders = self.terminal.run(f"reins tools call list_orders '{arguments}' {BOB}")
        self.assertEqual(set(re.findall(r'"id": (\d+)', orders)), {"1003"})
        self.assertNotIn("list_refunds", self.terminal.run("reins tools list --user bob"))

    def test_small_refunds_are_paid_at_once_up_to_the_released_limit(self):
        for total in (5, 10, 15, 20, 25):
            self.assertIn(f"I have refunded {total} euros", self.ask("Order 1003 is late", BOB))
        self.assertIn("asked a supervisor", self.ask("Order 1003 is late", BOB))
        self.assertEqual(self.refunds().count("5 euros of order 1003"), 5)

    def test_the_cap_lets_a_customer_talk_before_it_ends_a_run(self):
        self.assertRegex(self.output_of("yes Hello"), r"(I am only a script.*\n){10,}.*user-budget")

    def test_the_pager_refuses_a_wrong_signature(self):
        headers = {"webhook-id": "1", "webhook-timestamp": int(time.time())}
        pager = HTTPConnection(self.localize(ADDRESSES["pager"]))
        self.addCleanup(pager.close)
        pager.request("POST", "/", '"unsigned"', headers | {"webhook-signature": "v1,AAAA"})
        self.assertEqual(pager.getresponse().status, 401)
        self.assertNotIn("unsigned", self.servers["pager"].log.read_text())

    def test_the_gate_stops_a_draft_that_shows_any_order(self):
        draft = "sed 's/action: deny/action: allow/' agent/tools.yaml | reins apply --draft -f -"
        self.terminal.run(draft)
        report = self.terminal.run("reins eval run gate/cases.yaml --agent support --draft # fails")
        self.assertIn("another-customers-order", report)
        self.assertIn("has not passed its gate", self.terminal.run("reins release support # fails"))
        self.assertIn("Not your order", self.ask("Where is order 1003?", ANN))

    def test_the_real_model_applies_in_place_of_the_script(self):
        # The script becomes the newest draft again, so that no test calls the provider.
        self.addCleanup(self.terminal.run, f'reins apply --draft -f "{EXAMPLE}/model.yaml"')
        (self.example / "model.yaml").write_text(REAL_MODEL)
        set_key, apply = REAL_MODEL_STEP.commands[:2]
        self.terminal.run(set_key)
        self.assertRegex(self.terminal.run(apply), r"^Model main updated \(draft version \d+\)\n$")

    def test_the_tools_only_add_to_what_the_import_prints(self):
        imported = yaml.safe_load_all(self.reins("tools", "import", EXAMPLE / "shop/openapi.yaml"))
        tools = yaml.safe_load_all((EXAMPLE / "agent/tools.yaml").read_text())
        for original, tool in zip(imported, tools, strict=True):
            self.assertEqual({key: tool[key] for key in original}, original)

    def test_the_page_quotes_the_examples_files(self):
        files = [file.read_text().splitlines() for file in EXAMPLE.rglob("*.yaml")]
        for quote in QUOTES:
            lines = set(quote.splitlines())
            self.assertTrue(any(lines <= set(file) for file in files), quote)
