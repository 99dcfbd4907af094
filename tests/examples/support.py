"""Real processes that end with their test. `.ci/run examples` sets up what they need."""

import os
import re
import subprocess
import sys
import tempfile
import time
import unittest
from contextlib import ExitStack
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
REINS = Path(os.environ.get("REINS_BIN", ROOT / "target/debug/reins")).resolve()
# Only a failing test waits this long, in seconds.
PATIENCE = 240

Word = str | Path


class Process:
    """A program in the background, with both of its streams in one file."""

    def __init__(self, command: list[Word], env: dict[str, str], log: Path) -> None:
        self.log = log
        with log.open("w") as file:
            self.child = subprocess.Popen(
                command, env=env, stdin=subprocess.DEVNULL, stdout=file, stderr=file
            )

    def printed(self, pattern: str) -> re.Match[str]:
        deadline = time.monotonic() + PATIENCE
        while True:
            is_over = self.child.poll() is not None or time.monotonic() > deadline
            output = self.log.read_text(errors="replace")
            if found := re.search(pattern, output):
                return found
            if is_over:
                raise AssertionError(f"{self.child.args!r} never printed {pattern}:\n{output}")
            time.sleep(0.05)

    def stop(self) -> int:
        self.child.terminate()
        return self.child.wait(PATIENCE)


class Case(unittest.TestCase):
    """Each class of tests has a home with certificates, and processes of its own."""

    folder: Path
    home: Path
    env: dict[str, str]
    cleanups: ExitStack

    @classmethod
    def setUpClass(cls) -> None:
        cls.cleanups = cls.enterClassContext(ExitStack())
        cls.folder = Path(cls.cleanups.enter_context(tempfile.TemporaryDirectory()))
        cls.home = cls.folder / "home"
        paths = [ROOT / "examples/services", ROOT / "tests/examples", os.getenv("PYTHONPATH")]
        cls.env = {
            **{k: v for k, v in os.environ.items() if not k.startswith(("REINS_", "OTEL_"))},
            "PYTHONPATH": os.pathsep.join(str(path) for path in paths if path),
            "REINS_HOME": str(cls.home),
            "REINS_EMBEDDING_MODEL": "off",
        }
        cls.reins("certs", "init")

    @classmethod
    def execute(cls, *command: Word, code: int = 0, **env: str) -> subprocess.CompletedProcess[str]:
        """Runs a program outside the checkout, and expects an exit code."""
        done = subprocess.run(
            command,
            env=cls.env | env,
            cwd=cls.folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )
        if done.returncode != code:
            raise AssertionError(f"{command} gave {done.returncode}:\n{done.stdout}{done.stderr}")
        return done

    @classmethod
    def reins(cls, *args: Word, code: int = 0) -> str:
        return cls.execute(REINS, *args, code=code).stdout

    @classmethod
    def start(cls, *command: Word, **env: str) -> Process:
        log = Path(tempfile.mkdtemp(dir=cls.folder)) / "log"
        process = Process(list(command), cls.env | env, log)
        cls.cleanups.callback(process.stop)
        return process

    @classmethod
    def serve(cls, service: str, *module: str, **env: str) -> tuple[Process, str]:
        """Starts a Python module as `service`, and returns it with its address."""
        env |= {"REINS_LISTEN": "127.0.0.1:0", "REINS_TLS_DIR": str(cls.home / "certs" / service)}
        process = cls.start(sys.executable, "-m", *module, **env)
        return process, process.printed(r"listening on (\S+)\n")[1]
