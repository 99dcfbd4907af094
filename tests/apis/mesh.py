"""A mesh for each class of tests, and the folder that `install` has filled."""

import os
import subprocess
import unittest
from pathlib import Path

from support import PATIENCE, REINS, Case

INSTALLED = Path(os.environ.get("REINS_TEST_APIS", ""))
MODULES = INSTALLED / "node_modules"
NODE = MODULES / "node/bin/node"


@unittest.skipUnless(NODE.exists(), "needs REINS_TEST_APIS; see .ci/run")
class MeshCase(Case):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.start(REINS, "up", "--listen", "127.0.0.1:0").printed("Reins is ready")

    @classmethod
    def feed(cls, text, *args):
        """Runs a command with `text` on its standard input."""
        done = subprocess.run(
            [REINS, *args],
            env=cls.env,
            input=text,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )
        if done.returncode != 0:
            raise AssertionError(f"{args} gave {done.returncode}:\n{done.stderr}")
        return done.stdout
