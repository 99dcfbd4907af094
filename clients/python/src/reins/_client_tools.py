"""Performs the calls that a run makes to the tools that its caller has brought."""

import threading
import uuid
from collections.abc import Iterable
from datetime import UTC

from grpc import StatusCode

from reins import v1
from reins._errors import ApiError, OutcomeUnknownError
from reins._gateway import Gateway, log
from reins._tools import AnyTool, Call, Result, by_name
from reins.api import AsyncApi


class ClientTools:
    def __init__(self, gateway: Gateway, tools: Iterable[AnyTool]) -> None:
        self.io = gateway.connection.io
        self.api = AsyncApi(gateway)
        self.tools = by_name(tools)
        self.declared = [declare(tool) for tool in self.tools.values()]
        self.begun: set[tuple[str, str]] = set()

    def owns(self, call: v1.PendingCall) -> bool:
        tool = self.tools.get(call.tool)
        if call.kind != v1.PENDING_KIND_RESULT or tool is None:
            return False
        if tool.is_write and not (call.needs_claim or call.claim_id):
            raise ValueError(f"the run takes `{tool.name}` for a read, so it cannot be claimed")
        return True

    async def perform(self, pending: Iterable[v1.PendingCall]) -> bool:
        """Performs those calls that nobody has begun, and says whether there were any."""
        calls = [
            call
            for call in pending
            if self.owns(call)
            and not call.claim_id
            and (call.run_id, call.call_id) not in self.begun
        ]
        await self.io.each(self._perform, calls)
        return bool(calls)

    async def _perform(self, call: v1.PendingCall) -> None:
        tool, key, claim_id = self.tools[call.tool], (call.run_id, call.call_id), ""
        if call.needs_claim:
            claim_id = str(uuid.uuid4())
            claimed = await self._claim(call, claim_id)
            # Whoever has won, this client is done with it. That holds even if the journal rewinds.
            self.begun.add(key)
            if claimed is None:
                return
            call = claimed
        context = Call(
            user=call.user,
            run_id=call.run_id,
            idempotency_key=call.idempotency_key,
            deadline=call.expire_time.ToDatetime(UTC),
            _stop=(stop := threading.Event()),
        )
        try:
            result = await tool.perform(call.arguments, context, self.io.call, bool(claim_id))
        except Exception as error:
            raise OutcomeUnknownError(call) from error
        finally:
            stop.set()
        await self._complete(call, claim_id, result)
        self.begun.add(key)

    async def _claim(self, call: v1.PendingCall, claim_id: str) -> v1.PendingCall | None:
        """Returns nothing if another client has the call, or if it has stopped waiting."""
        try:
            claimed = await self.api.claim_call(
                run_id=call.run_id, call_id=call.call_id, claim_id=claim_id
            )
        except ApiError as error:
            if error.code != StatusCode.FAILED_PRECONDITION:
                raise
            return None
        return claimed.pending_call if claimed.HasField("pending_call") else None

    async def _complete(self, call: v1.PendingCall, claim_id: str, result: Result) -> None:
        try:
            await self.api.complete_call(
                run_id=call.run_id,
                call_id=call.call_id,
                claim_id=claim_id,
                output=result.marked_text(),
                is_error=result.is_error,
                attachments=result.attachments,
            )
        except ApiError as error:
            if error.code != StatusCode.FAILED_PRECONDITION:
                error.add_note(f"`{call.tool}` has run, and gave {result.text[:200]!r}.")
                raise
            log.warning("the result of `%s` came too late: %s", call.tool, error)


def declare(tool: AnyTool) -> v1.ClientTool:
    """Refuses settings that only the registry enforces, since a run would ignore them."""
    definition = tool.definition
    settings = {field.name: value for field, value in definition.ListFields()}
    if definition.approval == v1.APPROVAL_POLICY_NEVER:
        del settings["approval"]
    if unheeded := sorted(settings.keys() - v1.ClientTool.DESCRIPTOR.fields_by_name.keys()):
        raise ValueError(
            f"`{tool.name}` has {', '.join(unheeded)}, which a tool that is passed to a run "
            "cannot have; serve it with `reins.serve`"
        )
    return v1.ClientTool(name=tool.name, **settings)
