"""Follows a page of the manual as its reader would, one command at a time."""

import re
from dataclasses import dataclass

from support import Case, Process


@dataclass
class Step:
    """The commands of an `sh` block, and the lines that the `text` block after it shows."""

    commands: list[str]
    shown: list[str]


def steps(page: str) -> list[Step]:
    blocks = re.findall(r"(?s)```sh\n(.*?)```\n(?:\n```text\n(.*?)```)?", page)
    return [Step(sh.replace("\\\n", "").splitlines(), text.splitlines()) for sh, text in blocks]


def pattern(line: str) -> str:
    """Matches a whole line of output that a page shows, where `…` stands for anything."""
    return "(?m)^" + ".*".join(map(re.escape, line.split("…"))) + "$"


class Terminal:
    """Runs each command in a new shell, which gets the variables and the folder of the last."""

    def __init__(self, case: type[Case]) -> None:
        self.case = case
        self.state = case.folder / "exports"
        self.state.touch()
        self.restore = f'source "{self.state}"; cd "$PWD"; set -o pipefail'

    def run(self, command: str) -> str:
        """Returns all that a command prints. It must succeed, unless it ends with `# fails`."""
        script = f"{self.restore}; trap 'export -p >\"{self.state}\"' EXIT; exec 2>&1; {command}"
        code = 1 if command.endswith("# fails") else 0
        return self.case.execute("bash", "-c", script, code=code).stdout

    def start(self, command: str, **env: str) -> Process:
        return self.case.start("bash", "-c", f"{self.restore}; exec {command}", **env)
