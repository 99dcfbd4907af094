"""Plain values as a protobuf message, by the rules of resource files, with every problem found."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import datetime
from typing import Any, TypeVar

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message

from reins import _scalars as scalars
from reins._documents import Plain
from reins.v1 import common_pb2

M = TypeVar("M", bound=Message)

DEEPEST = 64
# A few lines of YAML aliases can stand for billions of values, and no valid resource has this many.
MOST_VALUES = 500_000


class TooLargeError(Exception):
    """Ends the decoding of a document at once."""


def decode(message: M, value: object, subject: str) -> M:
    """Fills `message`, or raises a `ValueError` that names every problem."""
    problems = problems_of(message, value)
    if problems:
        raise ValueError(f"{subject}: {'; '.join(problem for _, problem in problems)}")
    return message


def problems_of(message: Message, value: object) -> list[tuple[int, str]]:
    """Fills `message`, and returns each problem with its line, which is 0 where it is not known."""
    decoder = Decoder()
    try:
        with decoder.at("", ""):
            decoder.message(message, value)
    except TooLargeError as error:
        return [(0, str(error))]
    return decoder.problems


class Decoder:
    def __init__(self) -> None:
        self.problems: list[tuple[int, str]] = []
        self.path: list[str] = []
        self.line = 0
        self.values = 0

    @contextmanager
    def at(self, step: str, written: object) -> Iterator[None]:
        """Goes one level down, and notes a `ValueError` there as a problem."""
        self.values += 1
        if self.values > MOST_VALUES or len(self.path) > DEEPEST:
            raise TooLargeError(f"it has over {MOST_VALUES:,} values, or over {DEEPEST} levels")
        outer_line, self.line = self.line, getattr(written, "line", self.line)
        self.path.append(step)
        try:
            yield
        except (ValueError, OverflowError) as error:
            path = "".join(self.path).removeprefix(".")
            self.problems.append((self.line, f"{path}: {error}" if path else str(error)))
        finally:
            self.path.pop()
            self.line = outer_line

    def message(self, message: Any, value: object) -> None:
        if not isinstance(value, Mapping):
            raise scalars.expected("a mapping", value)
        message.SetInParent()
        fields = message.DESCRIPTOR.fields_by_name
        for key, item in value.items():
            with self.at(f".{key}" if key in fields else "", key):
                if key not in fields:
                    raise scalars.unknown("key", str(key), fields)
                if item is not None:
                    self.field(message, fields[key], item)

    def field(self, message: Any, field: FieldDescriptor, value: object) -> None:
        if field.containing_oneof and (rival := message.WhichOneof(field.containing_oneof.name)):
            raise ValueError(f"set either this or `{rival}`")
        held, nested = getattr(message, field.name), field.message_type
        if nested and nested.GetOptions().map_entry:
            if not isinstance(value, Mapping):
                raise scalars.expected("a mapping", value)
            inner = nested.fields_by_name["value"]
            for key, item in value.items():
                with self.at(f".{key}", key):
                    if inner.message_type:
                        self.nested(held[scalars.text(key)], item)
                    else:
                        held[scalars.text(key)] = self.scalar(inner, item)
        elif field.is_repeated:
            if not isinstance(value, list | tuple):
                raise scalars.expected("a list such as [a, b]", value)
            for index, item in enumerate(value):
                with self.at(f"[{index}]", item):
                    if nested:
                        self.nested(held.add(), item)
                    else:
                        held.append(self.scalar(field, item))
        elif nested:
            self.nested(held, value)
        else:
            setattr(message, field.name, self.scalar(field, value))

    def nested(self, message: Any, value: object) -> None:
        match message.DESCRIPTOR.full_name:
            case "google.protobuf.Duration":
                message.FromTimedelta(scalars.duration(value))
            case "google.protobuf.Timestamp":
                time = datetime.fromisoformat(str(value))
                if time.tzinfo is None:
                    raise scalars.expected("a time with its offset", value)
                message.FromDatetime(time)
            case _:
                self.message(message, value)

    def scalar(self, field: FieldDescriptor, value: object) -> object:
        if field.enum_type:
            return scalars.variant(field.enum_type, value)
        match field.type:
            case field.TYPE_STRING if field.GetOptions().Extensions[common_pb2.json]:  # type: ignore[index]
                return self.json(pasted(value))
            case field.TYPE_STRING:
                return scalars.text(value)
            case field.TYPE_BOOL:
                return scalars.boolean(value)
            case field.TYPE_DOUBLE | field.TYPE_FLOAT:
                return scalars.number(value)
            case field.TYPE_BYTES:
                raise ValueError("a file cannot set this")
        return scalars.integer(value)

    def json(self, value: object) -> str:
        parts = []
        if isinstance(value, Mapping):
            for key, item in value.items():
                with self.at(f".{key}", key):
                    name = json.dumps("null" if key is None else str(key), ensure_ascii=False)
                    parts.append(f"{name}:{self.json(item)}")
            return "{" + ",".join(parts) + "}"
        if isinstance(value, list | tuple):
            for index, item in enumerate(value):
                with self.at(f"[{index}]", item):
                    parts.append(self.json(item))
            return "[" + ",".join(parts) + "]"
        return scalars.json_scalar(value)


def pasted(value: object) -> object:
    """A schema that was pasted in as a string of JSON means that JSON, and not a string."""
    if isinstance(value, str) and value.lstrip().startswith("{"):
        with suppress(ValueError):
            return json.loads(value, parse_int=Plain, parse_float=Plain)
    return value
