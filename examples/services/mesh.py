"""What any member of the mesh does: mutual TLS, checking who calls, health, and a graceful end."""

import asyncio
import logging
import os
import re
import signal
import ssl
import sys
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import grpc
from google.protobuf.descriptor import FileDescriptor, MethodDescriptor
from google.protobuf.message import DecodeError, Message
from google.protobuf.message_factory import GetMessageClass
from grpc import StatusCode
from grpc_health.v1 import health_pb2

from reins.v1.common_pb2 import Caller

Call = grpc.aio.ServicerContext[Any, Any]

DRAIN_SECONDS = 25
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


@dataclass(frozen=True)
class Route:
    """The gRPC service of one proto file, and the members of the mesh that may call it."""

    file: FileDescriptor
    peers: Collection[str]
    # Gives the object that answers a call: `GetMemory` is its `async def get_memory(request)`.
    answerer: Callable[[Call], object]

    def admits(self, call: Call) -> bool:
        """Whether the client's certificate names just one member, and that one may call."""
        names = call.auth_context().get("x509_subject_alternative_name", ())
        members = [name.decode() for name in names if name.endswith(b".reins.internal")]
        return any(members == [f"{peer}.reins.internal"] for peer in self.peers)

    def handlers(self) -> grpc.GenericRpcHandler:
        (service,) = self.file.services_by_name.values()
        unary = [method for method in service.methods if not method.server_streaming]
        handlers = {method.name: self.handler(method) for method in unary}
        return grpc.method_handlers_generic_handler(service.full_name, handlers)

    def handler(self, method: MethodDescriptor) -> "grpc.RpcMethodHandler[Any, Any]":
        name = re.sub(r"(?<=.)(?=[A-Z])", "_", method.name).lower()

        async def handle(request: Message, call: Call) -> Any:
            try:
                if not self.admits(call):
                    raise StatusError(StatusCode.PERMISSION_DENIED, "this peer may not call that")
                answer = getattr(self.answerer(call), name, None)
                if answer is None:
                    raise StatusError(StatusCode.UNIMPLEMENTED, f"there is no {method.name} here")
                return await answer(request)
            except StatusError as error:
                await call.abort(error.code, str(error))

        return grpc.unary_unary_rpc_method_handler(
            handle, GetMessageClass(method.input_type).FromString, lambda it: it.SerializeToString()
        )


class Health:
    async def check(self, _: health_pb2.HealthCheckRequest) -> health_pb2.HealthCheckResponse:
        return health_pb2.HealthCheckResponse(status="SERVING")


def credentials(folder: Path) -> grpc.ServerCredentials:
    """Demands a certificate of the mesh, and reads the files again for each new connection."""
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
        sys.exit(f"the certificates in {folder} are unusable: {error}")
    assert first is not None
    return grpc.dynamic_ssl_server_credentials(
        first,
        read_again,  # type: ignore[arg-type]  # The stubs leave out None, which keeps the old set.
        require_client_authentication=True,
    )


async def serve(routes: list[Route]) -> None:
    """Serves at REINS_LISTEN with the certificates in REINS_TLS_DIR, until SIGTERM or Ctrl-C."""
    logging.basicConfig(level=logging.WARNING)
    log.setLevel(logging.INFO)
    folder = os.environ.get("REINS_TLS_DIR")
    if not folder:
        sys.exit("set REINS_TLS_DIR to the folder with this service's tls.crt, tls.key and ca.crt")
    address = os.environ.get("REINS_LISTEN", "0.0.0.0:7443")

    watchers = {"gateway"}.union(*(route.peers for route in routes))
    health = Route(cast("FileDescriptor", health_pb2.DESCRIPTOR), watchers, lambda _: Health())
    server = grpc.aio.server(options=OPTIONS)
    server.add_generic_rpc_handlers([route.handlers() for route in [*routes, health]])
    try:
        port = server.add_secure_port(address, credentials(Path(folder)))
    except RuntimeError:
        sys.exit(f"cannot listen on {address}; set REINS_LISTEN to another HOST:PORT")

    stopping = asyncio.Event()
    for stop in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(stop, stopping.set)
    await server.start()
    log.info("listening on %s:%d", address.rpartition(":")[0], port)
    await stopping.wait()
    await server.stop(DRAIN_SECONDS)
