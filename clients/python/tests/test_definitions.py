"""What `@reins.tool` makes of a function, and what a stream makes of deltas."""

import asyncio
import enum
import functools
import json
import random
import unittest
from dataclasses import dataclass
from datetime import UTC, date, datetime
from typing import Annotated, Literal

import pydantic

import reins
from reins import v1
from reins._io import BlockingIo
from reins._text import Draft


class Size(enum.Enum):
    SMALL = "S"
    LARGE = "L"


@dataclass
class Item:
    name: str
    size: Size


@reins.tool(timeout="5s", rules=[{"when": "args.count > 9", "action": "deny"}])
def order(
    items: "list[Item]",
    /,
    day: date,
    call: reins.Call,
    count: Annotated[int, pydantic.Field(ge=1, description="How many")] = 1,
    *,
    json: Literal["a", "b"] | None = None,
    note: str = pydantic.Field("none", description="A note"),
):
    """Places an order.

    It ships within a day.

    Args:
        items: What to order
        day: 送货日期
    """
    return repr((items, day, call.user, count, json, note))


def perform(tool, arguments):
    call = reins.Call(user="li", run_id="", idempotency_key="", deadline=datetime.now(UTC))
    return asyncio.run(tool.perform(json.dumps(arguments), call, BlockingIo().call, True))


class Definitions(unittest.TestCase):
    def test_annotations_and_the_docstring_make_the_definition(self):
        definition = order.definition
        self.assertEqual(definition.description, "Places an order.\n\nIt ships within a day.")
        self.assertEqual((definition.effect, definition.timeout.seconds), (v1.EFFECT_WRITE, 5))
        self.assertEqual(definition.rules[0].action, v1.TOOL_RULE_ACTION_DENY)
        schema = json.loads(definition.parameters)
        properties = schema["properties"]
        self.assertEqual(list(properties), ["items", "day", "count", "json", "note"])
        self.assertEqual(schema["required"], ["items", "day"])
        self.assertIs(schema["additionalProperties"], False)
        day = {"description": "送货日期", "format": "date", "type": "string"}
        self.assertEqual(properties["day"], day)
        count = {"default": 1, "description": "How many", "minimum": 1, "type": "integer"}
        self.assertEqual(properties["count"], count)

    def test_arguments_arrive_as_their_types(self):
        arguments = {"items": [{"name": "tea", "size": "L"}], "day": "2030-01-31", "json": "b"}
        expected = ([Item("tea", Size.LARGE)], date(2030, 1, 31), "li", 1, "b", "none")
        self.assertEqual(perform(order, arguments).text, repr(expected))

    def test_wrong_arguments_fail_a_write_before_it_begins(self):
        result = perform(order, {"items": [], "day": "soon", "call": {"user": "root"}})
        self.assertTrue(result.is_error)
        self.assertRegex(result.text, "call: Extra inputs")
        self.assertRegex(result.text, "day: Input should be a valid date")

    def test_a_tool_is_still_its_function_and_a_bound_method_can_be_one(self):
        class Shop:
            def price(self, count: int):
                """Gives the price.

                :param count: How many
                """
                return count * 3

        price = reins.tool(Shop().price)
        self.assertEqual((price(2), perform(price, {"count": 3}).text), (6, "9"))
        self.assertIn("How many", price.definition.parameters)

    def test_an_optional_call_is_hidden_too(self):
        @reins.tool
        def whose(call: reins.Call | None = None):
            """Says whose call it is."""
            return call.user

        self.assertEqual(json.loads(whose.definition.parameters)["properties"], {})
        self.assertEqual(perform(whose, {}).text, "li")

    def test_a_function_that_cannot_be_a_tool_is_refused_with_the_cause(self):
        def silent(text: str): ...

        def untyped(text):
            """Does it."""

        def open_ended(**more: str):
            """Does it."""

        def fine():
            """Does it."""

        for complaint, make in {
            "needs a docstring": lambda: reins.tool(silent),
            "`text` of `untyped` needs a type": lambda: reins.tool(untyped),
            "name each parameter": lambda: reins.tool(open_ended),
            "did you mean `approval`": lambda: reins.tool(aproval="never")(fine),
            "timeout: expected a duration": lambda: reins.tool(timeout=5)(fine),
            "cannot have http": lambda: reins.tool(http={})(fine),
            "use a closure": lambda: reins.tool(functools.partial(silent, text="secret")),
            "decorate it": lambda: reins.Pool([fine]),
            "two tools": lambda: reins.Pool([reins.tool(fine), reins.tool(fine)]),
        }.items():
            with (
                self.subTest(complaint),
                self.assertRaisesRegex((TypeError, ValueError), complaint),
            ):
                make()


class Deltas(unittest.TestCase):
    def test_pieces_add_up_to_the_reply_through_any_reconnections_and_attempts(self):
        for seed in range(500):
            chance, draft, pieces = random.Random(seed), Draft(reins.Text), []
            attempts = chance.randint(1, 3)
            for attempt in range(attempts):
                whole = "".join(chance.choices("a茶", k=chance.randint(0, 12)))
                for connection in range(chance.randint(1, 3)):
                    if connection:
                        draft.restart()
                    sent, size = whole[: chance.randint(0, 12)], chance.randint(1, 4)
                    for at in range(0, len(sent), size):
                        delta = v1.TextDelta(step=1, attempt=attempt, text=sent[at : at + size])
                        pieces += draft.add(delta)
            shown = ""
            for piece in [*pieces, *draft.complete(1, whole)]:
                self.assertTrue(attempts > 1 or not piece.replaces, seed)
                shown = piece.text if piece.replaces else shown + piece.text
            self.assertEqual(shown, whole, seed)
