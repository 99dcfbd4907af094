"""What the generated `reins.api` is made of. A method has the signature of its request's class."""

from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from typing import Any, Concatenate, ParamSpec

from google.protobuf.message import Message

from reins._gateway import Gateway, M
from reins._io import finish, iterate

P = ParamSpec("P")


class Methods:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway


def async_unary(
    path: str, request: Callable[P, Message], response: type[M]
) -> Callable[Concatenate[Methods, P], Coroutine[Any, Any, M]]:
    async def method(self: Methods, /, *args: P.args, **fields: P.kwargs) -> M:
        return await self._gateway.unary(path, request(*args, **fields), response)

    return method


def async_stream(
    path: str, request: Callable[P, Message], response: type[M]
) -> Callable[Concatenate[Methods, P], AsyncGenerator[M, None]]:
    def method(self: Methods, /, *args: P.args, **fields: P.kwargs) -> AsyncGenerator[M, None]:
        return self._gateway.stream(path, request(*args, **fields), response)

    return method


def unary(
    path: str, request: Callable[P, Message], response: type[M]
) -> Callable[Concatenate[Methods, P], M]:
    def method(self: Methods, /, *args: P.args, **fields: P.kwargs) -> M:
        return finish(self._gateway.unary(path, request(*args, **fields), response))

    return method


def stream(
    path: str, request: Callable[P, Message], response: type[M]
) -> Callable[Concatenate[Methods, P], Generator[M, None, None]]:
    def method(self: Methods, /, *args: P.args, **fields: P.kwargs) -> Generator[M, None, None]:
        return iterate(self._gateway.stream(path, request(*args, **fields), response))

    return method
