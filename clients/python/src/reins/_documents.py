"""YAML and JSON files as plain values, whose scalars remember how they were written."""

import io
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

MOST_MIB = 16


class Text(str):
    """A scalar of a YAML file."""

    line = 0


class Plain(Text):
    """An unquoted scalar. Its field decides what it is, so that `model: 1.10` keeps its zero."""


class Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    def __init__(self, text: str) -> None:
        super().__init__(text)
        self.merged: set[yaml.Node] = set()

    def scalar(self, node: yaml.ScalarNode) -> Text:
        text = Text(node.value) if node.style else Plain(node.value)
        text.line = node.start_mark.line + 1
        return text

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        """Refuses a key that is written twice, of which PyYAML would keep the last."""
        if node not in self.merged:
            self.merged.add(node)
            seen = set()
            for key, _ in node.value:
                if str(key.value) in seen:
                    problem = f"the key `{key.value}` appears twice"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(str(key.value))
        super().flatten_mapping(node)


for tag in ("str", "bool", "int", "float", "timestamp", "value"):
    Loader.add_constructor(f"tag:yaml.org,2002:{tag}", Loader.scalar)


def read_bytes(path: Path, most_mib: int) -> bytes:
    with path.open("rb") as file:
        content = file.read((most_mib << 20) + 1)
    if len(content) > most_mib << 20:
        raise ValueError(f"{path} is larger than {most_mib} MiB")
    return content


def read_text(path: Path, most_mib: int) -> str:
    """Reads UTF-8 or UTF-16, with or without a byte-order mark, and with any line ends."""
    content = read_bytes(path, most_mib)
    try:
        return io.TextIOWrapper(io.BytesIO(content), json.detect_encoding(content)).read()
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 or UTF-16 text; save it as UTF-8") from None


def files_of(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    known = (it for it in path.iterdir() if it.suffix.lower() in (".yaml", ".yml", ".json"))
    return sorted(file for file in known if not file.name.startswith("."))


def read_documents(path: Path) -> Iterator[Any]:
    # Files that were joined with `cat` have a byte-order mark at the start of each.
    text = read_text(path, MOST_MIB).replace("\n\ufeff", "\n")
    try:
        if path.suffix.lower() == ".json":
            # PyYAML cannot read the surrogate pairs with which JSON escapes an emoji.
            yield json.loads(text, parse_int=Plain, parse_float=Plain, object_pairs_hook=unique)
        else:
            yield from yaml.load_all(text, Loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise ValueError(f"{path}:{line}: invalid YAML: {error.problem}") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise ValueError(f"{path}: cannot be read: {error}") from None


def unique(members: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in members:
        if key in mapping:
            raise ValueError(f"the key `{key}` appears twice")
        mapping[key] = value
    return mapping
