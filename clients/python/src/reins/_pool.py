"""Serves tools as an executor pool. An executor's duty is to be exact about failure."""

import asyncio
import os
import threading
from collections import Counter
from collections.abc import Collection, Iterable
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager
from datetime import UTC, datetime
from functools import partial
from typing import Any

from grpc import StatusCode

from reins import mesh, v1
from reins._io import call_off_loop
from reins._target import StrPath, local_home
from reins._tools import MAX_OUTPUT_BYTES, AnyTool, Call, Result, by_name
from reins.v1 import tool_executor_pb2

Outcome = v1.ExecuteToolResponse


class Slots:
    """Counts the calls in progress, and keeps some room for other tenants and users."""

    def __init__(self, size: int) -> None:
        self.free = self.size = size
        self.held: Counter[tuple[str, ...]] = Counter()
        self.all_free = asyncio.Event()
        self.all_free.set()

    def take(self, tenant: str, user: str) -> bool:
        """One user can fill four fifths of the slots, and one tenant nine tenths."""
        if self.held[tenant, user] >= 4 * self.free or self.held[(tenant,)] >= 9 * self.free:
            return False
        self.held.update([(tenant,), (tenant, user)])
        self.free -= 1
        self.all_free.clear()
        return True

    def give_back(self, tenant: str, user: str) -> None:
        self.held -= Counter([(tenant,), (tenant, user)])
        self.free += 1
        if self.free == self.size:
            self.all_free.set()


class Pool:
    """An executor of these tools. `serve` makes one the whole process.

    Args:
        tenants: The tenants that get the tools, or `"all"`. A user's id is unique only within a
            tenant, so tools that serve several must heed `Call.tenant`.
        max_calls: How many calls may be in progress, or REINS_MAX_CALLS. The default is 256.
    """

    def __init__(
        self,
        tools: Iterable[AnyTool],
        *,
        tenants: Collection[str] = ("default",),
        max_calls: int | None = None,
    ) -> None:
        if isinstance(tenants, str) and tenants != "all":
            raise TypeError(f"`tenants` takes a list, such as [{tenants!r}]")
        if max_calls is None:
            max_calls = int(os.environ.get("REINS_MAX_CALLS", "256"))
        if max_calls < 1:
            raise ValueError("`max_calls` and REINS_MAX_CALLS must be at least 1")
        self._tools = by_name(tools)
        self._tenants = tenants
        self._turned_away: set[str] = set()
        self._slots = Slots(max_calls)
        self._is_draining = False

    def listening(
        self, listen: str | None = None, tls_dir: StrPath | None = None
    ) -> AbstractAsyncContextManager[str]:
        """Serves for as long as an `async with` block lasts, and then drains.

        Args:
            listen: `HOST:PORT`, or REINS_LISTEN. The default is `127.0.0.1:7502`.
            tls_dir: The folder of a `tool-executor` certificate, or REINS_TLS_DIR. The default is
                the local mesh's.
        """
        return mesh.listening(
            [mesh.Route(tool_executor_pb2.DESCRIPTOR, {"tool-registry"}, lambda _: self)],
            listen or os.environ.get("REINS_LISTEN") or "127.0.0.1:7502",
            tls_dir or os.environ.get("REINS_TLS_DIR") or local_home() / "certs/tool-executor",
            self._drain,
        )

    async def describe_tools(self, request: v1.DescribeToolsRequest) -> v1.DescribeToolsResponse:
        if request.HasField("mcp"):
            raise mesh.StatusError(StatusCode.UNIMPLEMENTED, "this executor does not speak MCP")
        tools = self._tools_of(request.tenant).values()
        return v1.DescribeToolsResponse(
            tools=[v1.ProvidedTool(name=tool.name, tool=tool.definition) for tool in tools]
        )

    async def execute_tool(self, request: v1.ExecuteToolRequest) -> Outcome:
        if not request.HasField("deadline"):
            raise mesh.invalid("deadline", "is required")
        seconds_left = (request.deadline.ToDatetime(UTC) - datetime.now(UTC)).total_seconds()
        if seconds_left <= 0:
            return Outcome(not_started="the deadline has passed")
        if datetime.now(UTC) < request.not_before.ToDatetime(UTC):
            return Outcome(not_started="the executor's clock is behind the runtime's")
        if request.HasField("time_left"):
            seconds_left = min(seconds_left, request.time_left.ToTimedelta().total_seconds())
        if self._is_draining:
            return Outcome(busy="the executor is draining")
        if not self._slots.take(request.tenant, request.user):
            return Outcome(busy="the executor has no room for this user")
        give_back = partial(self._slots.give_back, request.tenant, request.user)
        threads: list[Future[Any]] = []
        try:
            async with asyncio.timeout(seconds_left):
                return await self._perform(request, threads)
        except TimeoutError:
            return Outcome(unknown="the tool did not finish in time")
        finally:
            # A thread cannot be stopped, so it keeps its slot, and a drain waits for it.
            if threads and not threads[0].done():
                ended = asyncio.gather(asyncio.wrap_future(threads[0]), return_exceptions=True)
                ended.add_done_callback(lambda _: give_back())
            else:
                give_back()

    async def _perform(self, request: v1.ExecuteToolRequest, threads: list[Future[Any]]) -> Outcome:
        if target := request.WhichOneof("target"):
            raise mesh.StatusError(StatusCode.UNIMPLEMENTED, f"this executor has no {target} tools")
        tool = self._tools_of(request.tenant).get(request.name)
        if tool is None:
            return Outcome(error=f"this executor has no tool `{request.name}`")
        call = Call(
            tenant=request.tenant,
            user=request.user,
            roles=tuple(request.roles),
            run_id=request.run_id,
            idempotency_key=request.idempotency_key,
            deadline=request.deadline.ToDatetime(UTC),
            _stop=(stop := threading.Event()),
        )
        # A Tool resource of the same name may give it another effect.
        is_write = tool.is_write or request.effect not in (v1.EFFECT_READ, v1.EFFECT_UNSPECIFIED)
        run = partial(call_off_loop, threads=threads)
        try:
            return outcome_of(await tool.perform(request.arguments, call, run, is_write), request)
        except Exception as error:
            mesh.log.exception("the write `%s` is in doubt, in run %s", tool.name, request.run_id)
            return Outcome(unknown=f"the tool raised {type(error).__name__}")
        finally:
            stop.set()

    def _tools_of(self, tenant: str) -> dict[str, AnyTool]:
        if self._tenants == "all" or tenant in self._tenants:
            return self._tools
        if tenant not in self._turned_away:
            self._turned_away.add(tenant)
            mesh.log.info("the tenant %r gets no tools, since it is not among `tenants`", tenant)
        return {}

    async def _drain(self) -> None:
        """Answers `busy` meanwhile, since a call that meets a closing connection is in doubt."""
        self._is_draining = True
        await self._slots.all_free.wait()


def outcome_of(result: Result, request: v1.ExecuteToolRequest) -> Outcome:
    text, is_cut = result.cut(min(request.max_output_bytes or MAX_OUTPUT_BYTES, MAX_OUTPUT_BYTES))
    if result.is_error:
        return Outcome(error=text, truncated=is_cut)
    if request.takes_attachments:
        return Outcome(output=text, truncated=is_cut, attachments=result.attachments)
    names = (attachment.name or "A file" for attachment in result.attachments)
    notes = "\n".join(f"[{name} is left out, since the model takes no files]" for name in names)
    return Outcome(output=text, truncated=is_cut, notes=notes)


def serve(
    tools: Iterable[AnyTool],
    *,
    listen: str | None = None,
    tls_dir: StrPath | None = None,
    tenants: Collection[str] = ("default",),
    max_calls: int | None = None,
) -> None:
    """Serves the tools as an executor until SIGTERM or Ctrl-C. `Pool` explains the options."""
    mesh.run(Pool(tools, tenants=tenants, max_calls=max_calls).listening(listen, tls_dir))
