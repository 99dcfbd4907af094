"""`buf curl`, the commands of the manual, and the clients that need Node or a browser."""

import json
import re

from shop import HERE, Shop
from support import ROOT

BUF = HERE / "node_modules/.bin/buf"


class OtherClients(Shop):
    def test_buf_curl_by_every_protocol(self):
        address = (self.home / "address").read_text().strip()
        spec = json.dumps({"spec": {"agent": "clerk", "input": "say 你好"}})
        curl = [BUF, "curl", "--cacert", self.home / "certs/ca.crt"]
        curl += ["-H", f"authorization: Bearer {self.admin_key}"]
        for protocol in ("connect", "grpcweb", "grpc"):
            call = [*curl, "--protocol", protocol, "--schema", ROOT / "proto", "-d"]
            for method in ("ExecuteRun", "StreamRun"):
                with self.subTest(protocol=protocol, method=method):
                    done = self.execute(*call, spec, f"{address}/reins.v1.RunService/{method}")
                    self.assertIn('"output": "你好"', done.stdout)
                    # It exits with eight times the code.
                    failed = self.execute(
                        *call, "{}", f"{address}/reins.v1.RunService/{method}", code=24
                    )
                    self.assertIn("spec.agent: is required", failed.stderr)

    def test_the_manuals_curl_commands(self):
        self.reins("apply", "-f", ROOT / "examples/clerk.yaml")
        self.addCleanup(self.reins, "apply", "-f", self.folder / "shop.yaml")
        for page in ("http.md", "openai.md"):
            script = re.findall(r"```sh\n(home=.*?)```", (ROOT / "docs" / page).read_text(), re.S)
            with self.subTest(page):
                self.assertRegex(
                    self.execute("bash", "-e", "-c", script[0]).stdout, "(?i)succeeded|completed"
                )

    def test_connect_takes_a_long_deadline_and_no_user_in_a_header(self):
        curl = ["curl", "-sS", f"{self.url}/reins.v1.RunService/ListAgents", "-d", "{}"]
        curl += ["-H", f"authorization: Bearer {self.admin_key}"]
        curl += ["-H", "content-type: application/json", "-H"]
        self.assertIn("clerk", self.execute(*curl, "connect-timeout-ms: 9999999999").stdout)
        self.assertIn("set `on_behalf_of`", self.execute(*curl, "x-reins-user: li").stdout)

    def test_openai_for_node_and_the_ai_sdk(self):
        self.node("openai.test.js")

    def test_connect_web_in_chromium(self):
        self.node("browser.test.js")
