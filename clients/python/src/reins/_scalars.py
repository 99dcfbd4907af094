"""Single values as a resource file spells them. A wrong one is a `ValueError`."""

import difflib
import json
import math
import re
from collections.abc import Iterable
from datetime import timedelta

from google.protobuf.descriptor import EnumDescriptor

from reins._documents import Plain

BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
UNITS = {
    "ms|msec|millis": timedelta(milliseconds=1),
    "s|secs?|seconds?": timedelta(seconds=1),
    "m|mins?|minutes?": timedelta(minutes=1),
    "h|hrs?|hours?": timedelta(hours=1),
    "d|days?": timedelta(days=1),
    "w|weeks?": timedelta(weeks=1),
}
JSON_LITERAL = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?|true|false")


def expected(what: str, value: object) -> ValueError:
    shapes = {dict: "a mapping", list: "a list", type(None): "nothing"}
    return ValueError(f"expected {what}, found {shapes.get(type(value)) or f'`{value!s:.60}`'}")


def unknown(what: str, found: str, valid: Iterable[str]) -> ValueError:
    valid = list(valid)
    if close := difflib.get_close_matches(found, valid, n=1):
        return ValueError(f"unknown {what} `{found:.60}`; did you mean `{close[0]}`?")
    return ValueError(f"unknown {what} `{found:.60}`; expected one of: {', '.join(valid)}")


def fold(name: str) -> str:
    return re.sub("[-_]", "", name.strip().lower())


def text(value: object, what: str = "text") -> str:
    if isinstance(value, bool):
        return json.dumps(value)
    if isinstance(value, str):
        # `str()` would give the name of an enum's member, and not its value.
        return str.__str__(value)
    if isinstance(value, int | float):
        return str(value)
    raise expected(what, value)


def boolean(value: object) -> bool:
    word = text(value, "true or false").lower()
    if word not in BOOLEANS:
        raise expected("true or false", value)
    return BOOLEANS[word]


def number(value: object, what: str = "a number") -> float:
    try:
        parsed = float(text(value))
    except ValueError:
        parsed = math.nan
    if not math.isfinite(parsed):
        raise expected(what, value)
    return parsed


def integer(value: object) -> int:
    """Takes `200_000` and `2e5`, but not `200,000`, which much of the world reads as 200."""
    try:
        return int(text(value))
    except ValueError:
        parsed = number(value, "a whole number")
    if not parsed.is_integer() or abs(parsed) >= 2**53:
        raise expected("a whole number", value)
    return int(parsed)


def duration(value: object) -> timedelta:
    if isinstance(value, timedelta):
        return value
    wrong = expected("a duration with its unit, such as 30s or 5m", value)
    part = r"\s*([0-9]{1,8}(?:\.[0-9]+)?)\s*([a-z]+)\s*"
    if not isinstance(value, str) or len(value) > 100 or not re.fullmatch(f"({part})+", value):
        raise wrong
    total = timedelta()
    for amount, word in re.findall(part, value):
        unit = next((unit for words, unit in UNITS.items() if re.fullmatch(words, word)), None)
        if unit is None:
            raise wrong
        total += float(amount) * unit
    return total


def variant(enum: EnumDescriptor, value: object) -> int:
    """`idempotent-write` stands for `EFFECT_IDEMPOTENT_WRITE`."""
    written = text(value, "a word")
    prefix = enum.values_by_number[0].name.removesuffix("UNSPECIFIED")
    named = (each for each in enum.values if each.number)
    words = {each.name.removeprefix(prefix).lower().replace("_", "-"): each for each in named}
    for word, each in words.items():
        if fold(word) == fold(written) or each.name == written:
            return each.number
    raise unknown("value", written, words)


def json_scalar(value: object) -> str:
    """An unquoted number keeps its digits. `007` is more likely an id than the number 7."""
    if isinstance(value, Plain):
        if JSON_LITERAL.fullmatch(value):
            return str(value)
        if value in ("True", "TRUE", "False", "FALSE"):
            return value.lower()
        if re.fullmatch(r"\+[0-9]+", value):
            return str(int(value))
        if re.fullmatch(r"[-+]?([0-9]+\.[0-9]*|\.[0-9]+)", value):
            return str(float(value)).removesuffix(".0")
    try:
        return json.dumps(value, ensure_ascii=False, allow_nan=False)
    except (TypeError, ValueError):
        raise expected("a JSON value", value) from None
