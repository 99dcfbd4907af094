"""The client that MCP's conformance package drives: Reins, and a user who always consents."""

import json
import os
import subprocess
import sys
import urllib.request

from support import REINS

SCENARIO = os.environ["MCP_CONFORMANCE_SCENARIO"]
CONTEXT = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
NAME = SCENARIO.replace("auth/", "server-")


def reins(*args, stdin=""):
    done = subprocess.run([REINS, *args], input=stdin, capture_output=True, text=True)
    print(*args, done.returncode, done.stdout, done.stderr, file=sys.stderr)
    return done


class StopAtRedirect(urllib.request.HTTPErrorProcessor):
    def http_response(self, request, response):
        return response


def consent():
    page = reins("grants", "begin", NAME)
    page.check_returncode()
    browser = urllib.request.build_opener(urllib.request.ProxyHandler({}), StopAtRedirect)
    back = browser.open(page.stdout.strip()).headers["Location"]
    reins("grants", "finish", back).check_returncode()


oauth = {"redirect_url": "http://localhost:3000/callback"}
if "client_secret" in CONTEXT:
    reins("secrets", "set", NAME, "--host", "localhost", stdin=CONTEXT["client_secret"])
    oauth |= {"client_id": CONTEXT["client_id"], "client_secret": f"${{secret:{NAME}}}"}
if "client-credentials" in SCENARIO:
    oauth["flow"] = "client-credentials"
if "cimd" in SCENARIO:
    oauth["client_id"] = "https://conformance-test.local/client-metadata.json"
server = {"kind": "McpServer", "name": NAME, "url": sys.argv[1], "approval": "never"}
reins("apply", "-f", "-", stdin=json.dumps(server | {"oauth": oauth})).check_returncode()

run = json.loads(reins("tools", "call", f"{NAME}_test-tool", "--json").stdout)
while run["state"] in ("RUN_STATE_WAITING", "RUN_STATE_RUNNING"):
    if run["pendingCalls"]:
        consent()
    run = json.loads(reins("runs", "watch", run["id"], "--json").stdout)
sys.exit(run["state"] != "RUN_STATE_SUCCEEDED")
