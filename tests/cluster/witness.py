"""The world outside the mesh: a server that notes every request of a tool, and a client.

witness.py serve          the tools /write and /hold
witness.py load NAME      start runs until `stop NAME`, then check that each wrote exactly once
witness.py stop NAME
witness.py seen PATH KEY  the bodies of the requests to PATH with that key, one to a line
witness.py release        let the requests to /hold return
witness.py metric IP NAME
witness.py certificate IP the fingerprint of what a gateway presents
"""

import hashlib
import itertools
import json
import os
import ssl
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.request import urlopen

LEDGER = Path("/tmp/ledger")
RELEASED = Path("/tmp/released")
CLIENTS = 4
PATIENCE_SECONDS = 180


class Tools(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.headers["Authorization"] != f"Bearer {os.environ['TOKEN']}":
            self.send_error(401)
            return
        with LEDGER.open("a") as ledger:
            ledger.write(json.dumps({"path": self.path, **body}) + "\n")
        # A write takes a while, so that restarts find some in flight.
        time.sleep(0.3)
        while self.path == "/hold" and not RELEASED.exists():
            time.sleep(0.1)
        self.send_response(200)
        self.send_header("Content-Length", "2")
        self.end_headers()
        self.wfile.write(b"ok")


def seen(path: str, prefix: str) -> list[dict[str, str]]:
    lines = LEDGER.read_text().splitlines() if LEDGER.exists() else []
    requests = map(json.loads, lines)
    return [each for each in requests if each["path"] == path and each["key"].startswith(prefix)]


def finish(key: str) -> tuple[dict[str, Any], int]:
    """Follows one run to its end, as a careful client does: the same request id on each try."""
    command = ["reins", "--json", "run", "writer", key, "--request-id", key]
    deadline = time.monotonic() + PATIENCE_SECONDS
    retries = 0
    while True:
        done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_SECONDS)
        if done.stdout:
            return json.loads(done.stdout), retries
        if time.monotonic() > deadline:
            return {"state": done.stderr.strip()}, retries
        print(f"retrying {key}: {done.stderr.strip()}", file=sys.stderr)
        retries += 1
        time.sleep(1)


def load(name: str) -> bool:
    def client(number: int) -> dict[str, tuple[dict[str, Any], int]]:
        keys = (f"{name}-{number}-{index}" for index in itertools.count())
        wanted = itertools.takewhile(lambda _: not Path(f"/tmp/stop-{name}").exists(), keys)
        return {key: finish(key) for key in wanted}

    with ThreadPoolExecutor(CLIENTS) as pool:
        runs = {key: end for ends in pool.map(client, range(CLIENTS)) for key, end in ends.items()}
    writes = seen("/write", f"{name}-")
    times = Counter(write["key"] for write in writes)
    lost = [run for run, _ in runs.values() if run.get("state") != "RUN_STATE_SUCCEEDED"]
    missing = [key for key in runs if key not in times]
    repeated = [key for key, count in times.items() if count > 1]
    print(
        f"{len(runs)} runs: {len(lost)} lost, {len(missing)} writes missing, "
        f"{len(repeated)} repeated, {sum(retries for _, retries in runs.values())} client retries"
    )
    for pod, count in sorted(Counter(write["pod"] for write in writes).items()):
        print(f"{count:6} tool calls on {pod}")
    for fault in [*lost, *missing, *repeated][:10]:
        print(fault)
    return bool(runs) and not (lost or missing or repeated)


def metric(address: str, name: str) -> float:
    with urlopen(f"http://{address}:9090/metrics", timeout=10) as response:
        lines = response.read().decode().splitlines()
    return sum(float(line.split()[-1]) for line in lines if line.startswith(name + "{"))


match sys.argv[1:]:
    case ["serve"]:
        ThreadingHTTPServer(("", 8080), Tools).serve_forever()
    case ["load", name]:
        sys.exit(0 if load(name) else 1)
    case ["stop", name]:
        Path(f"/tmp/stop-{name}").touch()
    case ["seen", path, key]:
        for request in seen(path, key):
            print(json.dumps(request))
    case ["release"]:
        RELEASED.touch()
    case ["metric", address, name]:
        print(round(metric(address, name)))
    case ["certificate", address]:
        certificate = ssl.get_server_certificate((address, 7443), timeout=10)
        print(hashlib.sha256(ssl.PEM_cert_to_DER_cert(certificate)).hexdigest()[:16])
    case _:
        sys.exit(__doc__)
