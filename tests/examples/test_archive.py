"""deploy/archive, and the `reins` in what it packs."""

import json
from pathlib import Path

from support import REINS, ROOT, Case

ARCHIVE = ROOT / "deploy/archive"


class Archive(Case):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.archive = Path(cls.execute(ARCHIVE, "--binary", REINS, "--out", ".").stdout.strip())
        cls.execute("tar", "-xzf", cls.archive)
        cls.unpacked = cls.folder / cls.archive.name.removesuffix(".tar.gz")

    def test_it_is_named_for_the_version_and_has_its_checksum(self):
        self.execute("sha256sum", "--check", f"{self.archive}.sha256")
        version = self.execute(self.unpacked / "reins", "--version").stdout.split()[1]
        self.assertIn(f'\nversion = "{version}"\n', (ROOT / "Cargo.toml").read_text())
        self.assertTrue(self.archive.name.startswith(f"reins-{version}-"))

    def test_the_binary_alone_runs_the_demo(self):
        self.execute("cp", self.unpacked / "reins", "alone")
        demo = self.execute("env", "-i", "./alone", "demo")
        self.assertIn("Zhang San prefers afternoons", demo.stdout)

    def test_bash_completes_a_command(self):
        script = 'source "$1"; COMP_WORDS=(reins conf) COMP_CWORD=1; _reins reins conf reins'
        file = self.unpacked / "completions/reins.bash"
        done = self.execute("bash", "-c", script + '; echo "${COMPREPLY[@]}"', "bash", file)
        self.assertEqual(done.stdout, "conformance\n")

    def test_it_has_the_schema_and_the_protos_and_nothing_generated(self):
        self.assertIn("$schema", json.loads((self.unpacked / "reins.schema.json").read_text()))
        self.assertTrue((self.unpacked / "proto/reins/v1/run_service.proto").is_file())
        self.assertTrue((self.unpacked / "clients/python/pyproject.toml").is_file())
        self.assertFalse((self.unpacked / "clients/python/src/reins/v1").exists())
        self.assertFalse((self.unpacked / "examples/clients/node_modules").exists())

    def test_bad_arguments_are_refused(self):
        for args, complaint in [
            (["--binary", "absent"], "is not a program"),
            (["--binary", "/bin/true"], "is not reins"),
            (["--out"], "needs a value"),
            (["--help"], "deploy/archive [--binary"),
        ]:
            self.assertIn(complaint, self.execute(ARCHIVE, *args, code=2).stderr)
