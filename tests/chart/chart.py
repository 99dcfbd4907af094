"""Renders the chart with `helm template`, and finds things in the result."""

import json
import subprocess
from functools import cache
from pathlib import Path
from typing import Any

import yaml

DEPLOY = Path(__file__).resolve().parents[2] / "deploy"
CHART = DEPLOY / "helm/reins"
IMAGE = "registry.example.com/reins"
EXTENSIONS = ("cert-manager.io/v1", "monitoring.coreos.com/v1", "gateway.networking.k8s.io/v1")

Object = dict[str, Any]


class RefusedError(Exception):
    """Helm refused the values."""


class Release:
    """The objects of a release named `reins`, in the namespace `agents`."""

    def __init__(self, values: str = "", extensions: tuple[str, ...] = EXTENSIONS) -> None:
        self.objects = render(values, extensions)

    def all(self, kind: str) -> dict[str, Object]:
        """By name, without the release's prefix."""
        found = (each for each in self.objects if each["kind"] == kind)
        return {each["metadata"]["name"].removeprefix("reins-"): each for each in found}

    def pods(self) -> dict[str, Object]:
        """Every pod template, by component."""
        owners = self.all("Deployment") | self.all("StatefulSet") | self.all("Job")
        return {name: owner["spec"]["template"] for name, owner in owners.items()}

    def container(self, component: str) -> Object:
        (only,) = self.pods()[component]["spec"]["containers"]
        return only

    def env(self, component: str) -> Object:
        variables = self.container(component)["env"]
        return {each["name"]: each.get("value", each.get("valueFrom")) for each in variables}


@cache
def render(values: str, extensions: tuple[str, ...]) -> list[Object]:
    given = {"image": {"repository": IMAGE}} | (yaml.safe_load(values) or {})
    command = ["helm", "template", "reins", str(CHART), "--namespace=agents", "--values=-"]
    command += ["--kube-version=1.34.0", *(f"--api-versions={api}" for api in extensions)]
    done = subprocess.run(command, input=json.dumps(given), capture_output=True, text=True)
    if done.returncode:
        raise RefusedError(done.stderr)
    return [each for each in yaml.safe_load_all(done.stdout) if each]


def selects(selector: Object, labels: dict[str, str]) -> bool:
    assert set(selector) <= {"matchLabels"}, f"cannot evaluate {selector}"
    return selector.get("matchLabels", {}).items() <= labels.items()


def example(name: str) -> str:
    return (Path(__file__).parent / "values" / f"{name}.yaml").read_text()
