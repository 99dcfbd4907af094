#!/usr/bin/env python3
"""Times `reins up`, and how soon a second runtime continues the runs of one that is signalled.

tests/bench/recovery.py target/release/reins postgres://reins@localhost/empty_database
"""

import argparse
import json
import os
import random
import signal
import statistics
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

RUNS = 50
PATIENCE = 60


class SilentModel(ThreadingHTTPServer):
    """Counts requests, and answers none."""

    daemon_threads = True
    request_queue_size = RUNS

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Hold)
        self.arrivals = threading.Semaphore(0)
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def await_a_request_of_each_run(self) -> None:
        if not all(self.arrivals.acquire(timeout=PATIENCE) for _ in range(RUNS)):
            raise TimeoutError("a run did not ask the model")


class Hold(BaseHTTPRequestHandler):
    server: SilentModel

    def do_POST(self) -> None:
        self.server.arrivals.release()
        self.rfile.read()


class Reins:
    def __init__(self, binary: Path, home: Path) -> None:
        self.binary, self.home = binary, home
        quiet = {"REINS_LOG": "error", "REINS_EMBEDDING_MODEL": "off"}
        self.env = os.environ | quiet | {"REINS_HOME": str(home)}

    def run(self, *args: str, stdin: str = "") -> str:
        command = [str(self.binary), *args]
        return subprocess.check_output(command, env=self.env, input=stdin, text=True).strip()

    @contextmanager
    def background(self, *args: str, **env: str) -> Iterator[subprocess.Popen[bytes]]:
        command = [str(self.binary), *args]
        with subprocess.Popen(command, env=self.env | env, stdout=subprocess.PIPE) as process:
            try:
                yield process
            finally:
                process.terminate()

    @contextmanager
    def up(self, *args: str) -> Iterator[float]:
        """Runs a mesh, and gives the seconds that it took to be ready."""
        start = time.monotonic()
        with self.background("up", "--json", "--listen", "127.0.0.1:0", *args) as launcher:
            if not (launcher.stdout and launcher.stdout.readline()):
                raise RuntimeError("the mesh did not start")
            yield time.monotonic() - start


def start_up(binary: Path) -> float:
    with tempfile.TemporaryDirectory() as home, Reins(binary, Path(home)).up() as seconds:
        return seconds


def takeover(reins: Reins, model: SilentModel, database: str, fault: signal.Signals) -> float:
    """The seconds from the signal until the last of the runs asks the model again."""
    runs = [reins.run("run", "assistant", "Hello", "--detach") for _ in range(RUNS)]
    model.await_a_request_of_each_run()
    services = json.loads((reins.home / "services.json").read_text())
    owner = next(service for service in services if service["name"] == "runtime")

    serve = ["serve", "runtime", "--listen", "127.0.0.1:0"]
    with reins.background(*serve, **owner["env"], REINS_DATABASE=database):
        # For the second replica to settle, and the signal to fall anywhere between two renewals.
        time.sleep(random.uniform(3.5, 5))
        start = time.monotonic()
        os.kill(owner["pid"], fault)
        model.await_a_request_of_each_run()
        seconds = time.monotonic() - start
        for run in runs:
            reins.run("runs", "cancel", run)
    return seconds


def report(what: str, seconds: list[float]) -> None:
    print(f"{what}: median {statistics.median(seconds):.2f} s, slowest {max(seconds):.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("database")
    parser.add_argument("--trials", type=int, default=5)
    args = parser.parse_args()
    trials = range(args.trials)
    report("Ready, in a new home", [start_up(args.binary) for _ in trials])

    model = SilentModel()
    url = f"http://127.0.0.1:{model.server_port}"
    resources = [
        {"kind": "Model", "name": "main", "api": "openai-chat", "model": "any", "base_url": url},
        {"kind": "Agent", "name": "assistant", "model": "main"},
    ]
    with tempfile.TemporaryDirectory() as home:
        reins = Reins(args.binary, Path(home))
        with reins.up("--database", args.database):
            reins.run("apply", "-f", "-", stdin=json.dumps(resources))
            for fault in (signal.SIGKILL, signal.SIGTERM):
                seconds = [takeover(reins, model, args.database, fault) for _ in trials]
                report(f"{RUNS} runs taken over after {fault.name}", seconds)


if __name__ == "__main__":
    main()
