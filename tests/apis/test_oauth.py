"""OAuth with a real OpenID provider, and with the servers of MCP's conformance package."""

import http.cookiejar
import json
import re
import sys
import time
import urllib.parse
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from mesh import INSTALLED, MODULES, NODE, MeshCase
from support import REINS

CONFORMANCE = MODULES / "@modelcontextprotocol/conformance/dist/index.js"
# Reins supports none of the other extensions: signed assertions, token exchange and DPoP.
EXTENSIONS = {"auth/client-credentials-basic"}


def sign_in(page, account):
    """Does what a user does in a browser: signs in, consents, and follows the way back."""
    cookies = urllib.request.HTTPCookieProcessor(http.cookiejar.CookieJar())
    browser = urllib.request.build_opener(urllib.request.ProxyHandler({}), cookies)
    response = browser.open(page)
    for prompt in "login", "consent":
        form = {"prompt": prompt, "login": account, "password": "any"}
        response = browser.open(response.url, urllib.parse.urlencode(form).encode())
    return response.read().decode()


class OpenIdProvider(MeshCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.issuer = cls.start(NODE, INSTALLED / "issuer.mjs")
        cls.origin = cls.issuer.printed(r"listening on (\S+)\n")[1]
        secret = "a secret: with +odd% characters"
        cls.feed(secret, "secrets", "set", "client", "--host", "127.0.0.1")

    def define(self, name, **oauth):
        http = {"method": "GET", "url": f"{self.origin}/whoami"}
        http["oauth"] = {"issuer": self.origin, **oauth}
        tool = {"kind": "Tool", "name": name, "effect": "read", "http": http}
        self.feed(json.dumps(tool), "apply", "-f", "-")

    def consent(self, tool, user):
        adding = self.start(REINS, "grants", "add", tool, "--port=0", "--user", user)
        self.assertIn("Done", sign_in(adding.printed(r"(http://\S+)\n")[1], f"{user}@provider"))
        return adding.printed(r"grants revoke (\S+)\n")[1]

    def test_client_credentials(self):
        client = {"client_id": "reins", "client_secret": "${secret:client}"}
        self.define("own", flow="client-credentials", scopes=["calendar"], **client)
        self.assertEqual(self.reins("tools", "call", "own").strip(), "the client reins")

    def test_each_user_has_a_grant_that_is_refreshed_once_and_can_be_revoked(self):
        client = {"client_id": "reins", "client_secret": "${secret:client}"}
        self.define("whoami", scopes=["openid", "calendar"], **client)
        call = ("tools", "call", "whoami", "--user")
        run = json.loads(self.reins(*call, "ada", "--json", code=3))["id"]
        grant = self.consent("whoami", "ada")
        self.assertIn("ada@provider", self.reins("runs", "watch", run))
        self.consent("whoami", "bob")
        self.assertIn("bob@provider", self.reins(*call, "bob"))

        for _ in range(2):
            time.sleep(4)  # The provider's tokens last this long.
            with ThreadPoolExecutor() as threads:
                answers = list(threads.map(lambda _: self.reins(*call, "ada").strip(), range(6)))
            self.assertEqual(answers, ["ada@provider"] * 6)
        self.assertNotIn("revoked", self.issuer.log.read_text())
        self.reins("grants", "revoke", grant, "--user", "ada")
        self.issuer.printed("revoked")
        self.reins(*call, "ada", code=3)

    def test_reins_registers_itself_if_it_is_given_no_client(self):
        self.define("registered", scopes=["openid"])
        self.consent("registered", "carol")
        self.assertIn("carol@provider", self.reins("tools", "call", "registered", "--user=carol"))


class McpConformance(MeshCase):
    def test_each_client_scenario_of_authorisation(self):
        listed = self.execute(NODE, CONFORMANCE, "list", "--client").stdout
        found = re.findall(r"- (auth/\S+) \[(.*)\]", listed)
        scenarios = [name for name, of in found if of != "extension" or name in EXTENSIONS]
        self.assertGreater(len(scenarios), 25)
        client = f"{sys.executable} {Path(__file__).with_name('mcp_client.py')}"
        for name in scenarios:
            with self.subTest(name):
                command = ["client", "--command", client, "--scenario", name]
                self.execute(NODE, CONFORMANCE, *command, REINS_BIN=str(REINS))
