"""Python functions as tools."""

import functools
import json
import logging
import threading
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Generic, Literal, ParamSpec, TypeVar, overload

import pydantic
import pydantic_core

from reins import v1
from reins._decode import decode
from reins._errors import ToolError
from reins._signature import Signature

P = ParamSpec("P")
R = TypeVar("R")

MAX_OUTPUT_BYTES = 1 << 20
# The keys of a Tool resource that say how something other than a function performs it.
FOREIGN_SETTINGS = {"http", "command", "agent", "pool", "env", "sandbox", "no_effect_statuses"}

log = logging.getLogger("reins")


@dataclass(frozen=True, kw_only=True)
class Call:
    """Who a call is for. A parameter of this type gets it, and the model does not see that one."""

    user: str
    run_id: str
    idempotency_key: str
    """The same for every attempt at this call. Pass it on to the API that you write to."""
    deadline: datetime
    tenant: str = ""
    """Known only in a pool, like `roles`."""
    roles: Sequence[str] = ()
    _stop: threading.Event = field(default_factory=threading.Event, repr=False)

    @property
    def is_cancelled(self) -> bool:
        """Whether to stop. A thread cannot be stopped from outside, so look before a late write."""
        return self._stop.is_set() or datetime.now(UTC) >= self.deadline


@dataclass(frozen=True)
class Result:
    """What the model is told of a call."""

    text: str
    is_error: bool = False
    attachments: Sequence[v1.Attachment] = ()

    @staticmethod
    def of(value: object) -> "Result":
        parts = list(value) if isinstance(value, list | tuple) else [value]
        attachments = [part for part in parts if isinstance(part, v1.Attachment)]
        if attachments:
            texts = [Result.of(part).text for part in parts if not isinstance(part, v1.Attachment)]
            return Result("\n".join(texts), attachments=attachments)
        if value is None:
            return Result("Done.")
        if isinstance(value, str):
            return Result(value)
        try:
            encoded = pydantic_core.to_json(value, fallback=str, inf_nan_mode="strings")
        except pydantic_core.PydanticSerializationError:
            # The tool has done its work, so a result that is not JSON must not put that in doubt.
            return Result(repr(value))
        return Result(encoded.decode())

    def cut(self, limit: int) -> tuple[str, bool]:
        """Returns at most `limit` bytes of valid text, and whether there was more."""
        encoded = self.text.encode(errors="replace")
        return encoded[:limit].decode(errors="ignore"), len(encoded) > limit

    def marked_text(self) -> str:
        marker = "\n[the rest of the output was dropped]"
        text, is_cut = self.cut(MAX_OUTPUT_BYTES - len(marker))
        return text + marker if is_cut else text


class Tool(Generic[P, R]):
    """A function with its definition. It can still be called as the function that it was."""

    def __init__(self, function: Callable[P, R], name: str | None = None, **settings: Any) -> None:
        if isinstance(function, functools.partial):
            # Its keyword arguments are only defaults, which the model would read and could replace.
            raise TypeError("a tool cannot be a `partial`; use a closure or a bound method")
        functools.update_wrapper(self, function, updated=())
        self.function = function
        self.name = name or function.__name__
        self._signature = Signature(function, self.name, hidden=Call)
        if foreign := sorted(settings.keys() & {*FOREIGN_SETTINGS, "parameters"}):
            raise ValueError(f"`{self.name}` is a function, and cannot have {', '.join(foreign)}")
        described = {"description": self._signature.description, "effect": "write"}
        self.definition = decode(v1.Tool(), described | settings, f"the tool `{self.name}`")
        self.definition.parameters = json.dumps(self._signature.schema, ensure_ascii=False)
        if not self.definition.description:
            raise ValueError(f"`{self.name}` needs a docstring, which tells the model what it does")

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    @property
    def is_write(self) -> bool:
        return self.definition.effect != v1.EFFECT_READ

    async def perform(
        self,
        arguments: str,
        call: Call,
        run: Callable[[Callable[[], Any]], Awaitable[Any]],
        is_write: bool,
    ) -> Result:
        """Has `run` call the function. It raises only if a write may have taken effect."""
        has_begun = False
        try:
            bound = self._bind(arguments, call)
            has_begun = True
            return Result.of(await run(bound))
        except ToolError as error:
            return Result(str(error) or "The tool refused the call.", is_error=True)
        except Exception as error:
            if is_write and has_begun:
                raise
            # The exception's text is only logged, since it may hold a secret.
            log.exception("the tool `%s` failed", self.name)
            return Result(f"The tool failed with {type(error).__name__}.", is_error=True)

    def _bind(self, arguments: str, call: Call) -> Callable[[], Any]:
        try:
            bound = self._signature.bind(arguments, call)
        except pydantic.ValidationError as error:
            faults = (f"{'.'.join(map(str, it['loc']))}: {it['msg']}" for it in error.errors())
            raise ToolError(f"invalid arguments: {'; '.join(faults)}") from None
        return functools.partial(self.function, *bound.args, **bound.kwargs)


AnyTool = Tool[..., Any]


@overload
def tool(function: Callable[P, R], /) -> Tool[P, R]: ...
@overload
def tool(
    *,
    effect: Literal["read", "idempotent-write", "write"] = "write",
    name: str | None = None,
    **settings: Any,
) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
def tool(function: Callable[..., Any] | None = None, /, **settings: Any) -> Any:
    """Makes a tool of a function, from its annotations and its docstring.

    A tool is a write unless `effect` says otherwise. `settings` are the other keys of a Tool
    resource, as a file spells them: `timeout="5s"`, `approval="never"`, `roles=["finance"]`.
    """
    return functools.partial(Tool, **settings) if function is None else Tool(function, **settings)


def by_name(tools: Iterable[AnyTool]) -> dict[str, AnyTool]:
    named: dict[str, AnyTool] = {}
    for each in tools:
        if not isinstance(each, Tool):
            raise TypeError(f"{each!r} is not a tool; decorate it with `@reins.tool`")
        if named.setdefault(each.name, each) is not each:
            raise ValueError(f"two tools are named `{each.name}`")
    return named
