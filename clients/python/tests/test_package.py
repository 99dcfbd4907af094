"""The package as a user gets it, and the programs that the manual shows."""

import re
import sys
import tomllib

from meshes import MeshCase
from support import ROOT

PACKAGE = ROOT / "clients/python"
TYPED = '''
import reins

@reins.tool(effect="read")
def double(number: int) -> int:
    """Doubles a number."""
    return 2 * number

async def main(client: reins.Client, other: reins.AsyncClient) -> None:
    output: str = client.for_user("li").run("a", "b", tools=[double]).output
    output = (await other.api.get_run(run_id="a")).run.output
    output = next(client.pages(client.api.list_runs, agent="a")).runs[0].id
    output = double(2)  # wrong
    client.run("a", "b", session="c")  # wrong
    client.api.list_runs(agnet="a")  # wrong
    await client.close()  # wrong
    double(client.run("a").output)  # wrong
    double(client.api.get_status().version)  # wrong
'''


def programs(page):
    return re.findall(r"(?s)```python\n(.*?)```", (ROOT / page).read_text())


class Installed(MeshCase):
    """A wheel that was built from the source distribution, in an environment of its own."""

    @classmethod
    def up(cls):
        cls.execute(sys.executable, "-m", "build", "--outdir", "dist", PACKAGE)
        cls.execute(sys.executable, "-m", "venv", "fresh")
        cls.python = cls.folder / "fresh/bin/python"
        (cls.wheel,) = cls.folder.glob("dist/*.whl")
        cls.execute(cls.python, "-I", "-m", "pip", "install", cls.wheel)
        (cls.folder / "examples").mkdir()
        cls.execute("cp", ROOT / "examples/clerk.yaml", "examples")

        (shop,) = [it for it in programs("docs/python.md") if "reins.serve(" in it]
        pool = cls.start(cls.python, "-I", "-c", shop, REINS_LISTEN="127.0.0.1:0")
        cls.pool = pool.printed(r"listening on (\S+)\n")[1]
        return super().up(REINS_POOLS=f"shop={cls.pool}")

    def output_of(self, program):
        return self.execute(self.python, "-I", "-W", "error", "-c", program).stdout

    def test_the_readmes_first_call_runs_in_under_ten_lines(self):
        for page in ("clients/python/README.md", "README.md"):
            with self.subTest(page):
                if not programs(page):
                    self.skipTest(f"{page} shows no Python")
                first = programs(page)[0]
                self.assertLess(len(first.splitlines()), 10)
                self.assertRegex(self.output_of(first), "^Hello! Ask me")

    def test_the_manual_runs_from_top_to_bottom(self):
        program = "\n".join(it for it in programs("docs/python.md") if "reins.serve(" not in it)
        output = self.output_of(program)
        self.assertEqual(output.count("Hello! Ask me where an order is, or for a refund."), 3)
        self.assertIn("Order 1002 of li ships today.", output)
        self.assertRegex(output, r"(?s)approving refund .*Refunded 20.0 euros for order 1002")

    def test_the_manuals_pool_conforms(self):
        self.assertIn("passed", self.reins("conformance", "tool-executor", self.pool))

    def test_a_type_checker_sees_the_signatures(self):
        (self.folder / "typed.py").write_text(TYPED)
        mypy = [sys.executable, "-m", "mypy", "--strict", "--python-executable", self.python]
        report = self.execute(*mypy, "typed.py", code=1, PYTHONPATH="").stdout
        wrong = {at + 1 for at, line in enumerate(TYPED.splitlines()) if "# wrong" in line}
        self.assertEqual(set(map(int, re.findall(r"typed.py:(\d+): error", report))), wrong, report)

    def test_it_has_the_version_of_reins(self):
        version = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]["package"][
            "version"
        ]
        self.assertEqual(self.wheel.name, f"reins-{version}-py3-none-any.whl")
