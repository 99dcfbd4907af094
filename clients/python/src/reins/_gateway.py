"""Calls to the gateway: the credential, the end user, and which requests are sent again."""

import logging
import random
import time
import uuid
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any, TypeVar

import grpc
from google.protobuf.message import Message
from grpc import StatusCode

from reins import v1
from reins._errors import ApiError, Error
from reins._io import Io, Metadata
from reins._target import Settings, Target

M = TypeVar("M", bound=Message)

CONNECT_SECONDS = 20
GET_STATUS = "/reins.v1.StatusService/GetStatus"
READS = ("Get", "List", "Search", "Summarize", "Compare")
IDEMPOTENT = {"ApplyResources", "CancelRun", "CreateAttachment"}
# Without a `call_id` these mean the one call that is pending, which by a second try may be another.
IDEMPOTENT_FOR_A_CALL = {"ClaimCall", "CompleteCall", "DecideCall", "ResolveCall"}

log = logging.getLogger("reins")


def is_repeatable(method: str, request: Message) -> bool:
    if method in IDEMPOTENT_FOR_A_CALL:
        return bool(getattr(request, "call_id", ""))
    return method.startswith(READS) or method in IDEMPOTENT or hasattr(request, "request_id")


def is_transient(error: ApiError) -> bool:
    match error.code:
        case StatusCode.UNAVAILABLE | StatusCode.DEADLINE_EXCEEDED | StatusCode.ABORTED:
            return True
        case StatusCode.RESOURCE_EXHAUSTED:
            return error.retry_after is not None
        case StatusCode.CANCELLED | StatusCode.INTERNAL:
            # A proxy that resets a stream gives these. The gateway's own errors have a reason.
            return not error.reason
    return False


def unreachable(target: Target, error: ApiError) -> ApiError:
    remedy = "start it with `reins up`" if target.is_local else "check `server` and `ca`"
    message = f"cannot reach the gateway at {target.address}: {error.message}; {remedy}"
    return ApiError(error.code, message)


class Connection:
    """What a client shares with those that `for_user` derives from it."""

    def __init__(self, io: Io, settings: Settings, retry_for: float) -> None:
        self.io = io
        self.settings = settings
        self.retry_for = retry_for
        self.target: Target | None = settings.target()
        self.was_reached = False
        self.is_closed = False

    async def reach(self) -> None:
        """Makes the first call. A wrong address or CA is told at once, and is not tried again."""
        backoff = Backoff(self)
        while not self.was_reached:
            target, metadata = self.route()
            try:
                _, headers = await self.io.unary(target, GET_STATUS, b"", metadata, CONNECT_SECONDS)
            except grpc.RpcError as failure:
                error = self.failed(failure)
                if not error.reason:
                    raise unreachable(target, error) from None
                await backoff.pause_or_raise(error)
                continue
            if "reins-version" not in dict(headers):
                # Reins 0.1.0 silently drops the fields that it does not know, such as `bind`.
                message = f"the gateway at {target.address} is older than this package; upgrade it"
                raise ApiError(StatusCode.FAILED_PRECONDITION, message)
            self.was_reached = True

    def route(self) -> tuple[Target, Metadata]:
        if self.is_closed:
            raise Error("the client is closed")
        target = self.target = self.target or self.settings.target()
        return target, (("authorization", self.settings.authorization(target)),)

    def failed(self, failure: grpc.RpcError) -> ApiError:
        error = ApiError.from_grpc(failure)
        if error.code == StatusCode.UNAVAILABLE:
            self.target = None
        return error

    async def close(self) -> None:
        self.is_closed = True
        await self.io.close()


class Backoff:
    """The pauses between a series of failures."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.since: float | None = None

    def reset(self) -> None:
        self.since = None

    async def pause_or_raise(self, error: ApiError) -> None:
        now = time.monotonic()
        self.since = self.since or now
        broken_for = now - self.since
        pause = min(max(broken_for / 2, 0.1), 2) * random.uniform(0.8, 1.2)
        pause = max(pause, error.retry_after or 0)
        if not is_transient(error) or broken_for + pause > self.connection.retry_for:
            raise error from None
        log.info("trying again in %.1f s: %s", pause, error)
        await self.connection.io.sleep(pause)


@dataclass(frozen=True)
class Gateway:
    connection: Connection
    user: v1.OnBehalfOf | None = None

    def prepare(self, path: str, request: Any) -> bytes:
        """Names the end user, and gives the request an id if it takes one and has none."""
        if self.user is not None:
            # Going on without the user would act with all the rights of the credential.
            if not hasattr(request, "on_behalf_of"):
                raise ValueError(f"{path.rpartition('/')[2]} cannot act for an end user")
            if request.HasField("on_behalf_of") and request.on_behalf_of != self.user:
                raise ValueError(f"this client acts only for {self.user.user!r}")
            request.on_behalf_of.CopyFrom(self.user)
        if hasattr(request, "request_id") and not request.request_id:
            request.request_id = str(uuid.uuid4())
        encoded: bytes = request.SerializeToString()
        return encoded

    async def unary(self, path: str, request: Message, response: type[M]) -> M:
        connection, encoded = self.connection, self.prepare(path, request)
        await connection.reach()
        backoff = Backoff(connection)
        while True:
            try:
                target, metadata = connection.route()
                answer, _ = await connection.io.unary(target, path, encoded, metadata, None)
                return response.FromString(answer)
            except grpc.RpcError as failure:
                error = connection.failed(failure)
            except ApiError as no_mesh:
                error = no_mesh
            error.request_id = getattr(request, "request_id", "")
            if not is_repeatable(path.rpartition("/")[2], request):
                raise error
            await backoff.pause_or_raise(error)

    async def stream(
        self, path: str, request: Message, response: type[M]
    ) -> AsyncGenerator[M, None]:
        """Makes one attempt, since only the caller knows where a stream should resume."""
        connection, encoded = self.connection, self.prepare(path, request)
        await connection.reach()
        target, metadata = connection.route()
        try:
            async with aclosing(connection.io.stream(target, path, encoded, metadata)) as answers:
                async for answer in answers:
                    yield response.FromString(answer)
        except grpc.RpcError as failure:
            raise connection.failed(failure) from None
