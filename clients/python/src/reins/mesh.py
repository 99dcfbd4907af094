"""What any member of the mesh does: mutual TLS, checking who calls, health, and a graceful end."""

import asyncio
import logging
import os
import re
import signal
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import grpc
from google.protobuf.descriptor import FileDescriptor, MethodDescriptor
from google.protobuf.message import DecodeError, Message
from google.protobuf.message_factory import GetMessageClass
from grpc import StatusCode

from reins._scalars import duration
from reins._target import StrPath
from reins.v1.common_pb2 import Caller

Call = grpc.aio.ServicerContext[Any, Any]

# `grpc.health.v1.HealthCheckResponse`, encoded, with the statuses SERVING and NOT_SERVING.
SERVING, NOT_SERVING = b"\x08\x01", b"\x08\x02"
OPTIONS = [
    ("grpc.max_receive_message_length", 64 << 20),
    # Peers ping every 3 seconds during a call, which by default has gRPC hang up on them.
    ("grpc.http2.min_ping_interval_without_data_ms", 1000),
    # Otherwise a second server on the same port would silently share it.
    ("grpc.so_reuseport", 0),
]

log = logging.getLogger("reins")


class StatusError(Exception):
    """Ends a call with a gRPC status."""

    def __init__(self, code: StatusCode, message: str) -> None:
        super().__init__(message)
        self.code = code


def invalid(field: str, problem: str) -> StatusError:
    return StatusError(StatusCode.INVALID_ARGUMENT, f"{field}: {problem}")


def caller_of(call: Call) -> Caller:
    """The tenant and user that a call is made for."""
    for key, value in call.invocation_metadata() or ():
        if key == "reins-caller-bin" and isinstance(value, bytes):
            try:
                caller = Caller.FromString(value)
            except DecodeError:
                break
            if caller.tenant:
                return caller
    raise StatusError(StatusCode.UNAUTHENTICATED, "the request has no valid reins-caller-bin")


async def admit(call: Call, peers: Collection[str]) -> None:
    """Ends the call unless the client's certificate names just one member, which is in `peers`."""
    names = call.auth_context().get("x509_subject_alternative_name", ())
    members = [name.decode() for name in names if name.endswith(b".reins.internal")]
    if not any(members == [f"{peer}.reins.internal"] for peer in peers):
        await call.abort(StatusCode.PERMISSION_DENIED, "this peer may not call that")


@dataclass(frozen=True)
class Route:
    """The gRPC service of one proto file, and the members of the mesh that may call it."""

    file: FileDescriptor
    peers: Collection[str]
    # Gives the object that answers a call: `GetMemory` is its `async def get_memory(request)`.
    answerer: Callable[[Call], object]

    def handlers(self) -> grpc.GenericRpcHandler:
        (service,) = self.file.services_by_name.values()
        unary = [method for method in service.methods if not method.server_streaming]
        handlers = {method.name: self.handler(method) for method in unary}
        return grpc.method_handlers_generic_handler(service.full_name, handlers)

    def handler(self, method: MethodDescriptor) -> "grpc.RpcMethodHandler[Any, Any]":
        name = re.sub(r"(?<=.)(?=[A-Z])", "_", method.name).lower()

        async def handle(request: Message, call: Call) -> Any:
            await admit(call, self.peers)
            try:
                answer = getattr(self.answerer(call), name, None)
                if answer is None:
                    raise StatusError(StatusCode.UNIMPLEMENTED, f"there is no {method.name} here")
                return await answer(request)
            except StatusError as error:
                await call.abort(error.code, str(error))

        return grpc.unary_unary_rpc_method_handler(
            handle, GetMessageClass(method.input_type).FromString, lambda it: it.SerializeToString()
        )


def health(peers: Collection[str], draining: asyncio.Event) -> grpc.GenericRpcHandler:
    async def check(_: bytes, call: Call) -> bytes:
        await admit(call, peers)
        return NOT_SERVING if draining.is_set() else SERVING

    handlers: dict[str, Any] = {"Check": grpc.unary_unary_rpc_method_handler(check)}
    return grpc.method_handlers_generic_handler("grpc.health.v1.Health", handlers)


def credentials(tls_dir: StrPath) -> grpc.ServerCredentials:
    """Demands a certificate of the mesh, and reads the files again for each new connection."""
    folder = Path(tls_dir).expanduser()
    in_use: list[bytes] = []

    def read() -> grpc.ServerCertificateConfiguration | None:
        files = [(folder / name).read_bytes() for name in ("tls.key", "tls.crt", "ca.crt")]
        # grpcio can crash if its configuration is replaced while it accepts another connection.
        if files == in_use:
            return None
        # Raises if the key is not the certificate's, as in the middle of a renewal.
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(
            folder / "tls.crt", folder / "tls.key"
        )
        key, chain, ca = in_use[:] = files
        return grpc.ssl_server_certificate_configuration([(key, chain)], ca)

    def read_again() -> grpc.ServerCertificateConfiguration | None:
        try:
            return read()
        except OSError as error:
            log.warning("kept the previous certificates: %s", error)
            return None

    try:
        first = read()
    except OSError as error:
        remedy = "run `reins certs init`, or set REINS_TLS_DIR"
        raise OSError(f"the certificates in {folder} are unusable: {error}; {remedy}") from None
    assert first is not None
    return grpc.dynamic_ssl_server_credentials(
        first,
        read_again,  # type: ignore[arg-type]  # The stubs leave out None, which keeps the old set.
        require_client_authentication=True,
    )


@asynccontextmanager
async def listening(
    routes: list[Route],
    listen: str | None = None,
    tls_dir: StrPath | None = None,
    drain: Callable[[], Awaitable[None]] | None = None,
) -> AsyncIterator[str]:
    """Serves for as long as the block lasts, and gives it the address.

    The defaults are REINS_LISTEN and REINS_TLS_DIR. At the end, `drain` and then the calls in
    progress have REINS_DRAIN_TIMEOUT between them.
    """
    listen = listen or os.environ.get("REINS_LISTEN", "0.0.0.0:7443")
    tls_dir = tls_dir or os.environ.get("REINS_TLS_DIR")
    if not tls_dir:
        raise ValueError("set REINS_TLS_DIR to the folder with tls.crt, tls.key and ca.crt")
    try:
        drain_seconds = duration(os.environ.get("REINS_DRAIN_TIMEOUT", "25s")).total_seconds()
    except ValueError as error:
        raise ValueError(f"REINS_DRAIN_TIMEOUT: {error}") from None

    draining = asyncio.Event()
    watchers = {"gateway"}.union(*(route.peers for route in routes))
    server = grpc.aio.server(options=OPTIONS)
    server.add_generic_rpc_handlers([*map(Route.handlers, routes), health(watchers, draining)])
    try:
        port = server.add_secure_port(listen, credentials(tls_dir))
    except RuntimeError:
        raise OSError(f"cannot listen on {listen}; set REINS_LISTEN to another HOST:PORT") from None
    await server.start()
    address = f"{listen.rpartition(':')[0]}:{port}"
    log.info("listening on %s", address)
    try:
        yield address
    finally:
        draining.set()
        log.info("draining")
        loop = asyncio.get_running_loop()
        deadline = loop.time() + drain_seconds
        with suppress(TimeoutError):
            async with asyncio.timeout_at(deadline):
                if drain:
                    await drain()
        await server.stop(max(deadline - loop.time(), 0))


def run(service: AbstractAsyncContextManager[object]) -> None:
    """Serves until SIGTERM or Ctrl-C, as in `mesh.run(mesh.listening(routes))`."""
    logging.basicConfig(level=logging.WARNING)
    if log.level == logging.NOTSET:
        log.setLevel(logging.INFO)

    async def until_stopped() -> None:
        stopping = asyncio.Event()
        for stop in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(stop, stopping.set)
        async with service:
            await stopping.wait()

    asyncio.run(until_stopped())
