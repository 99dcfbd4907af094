"""The synchronous client, which runs the coroutines of `AsyncClient` without an event loop."""

import functools
from collections.abc import Callable, Coroutine, Generator
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from reins._client import AsyncClient, BaseClient, next_token
from reins._io import BlockingIo, finish
from reins._stream import AsyncStream, Stream
from reins.api import Api

P = ParamSpec("P")
T = TypeVar("T")


def blocking(
    method: Callable[Concatenate[AsyncClient, P], Coroutine[Any, Any, T]],
) -> "Callable[Concatenate[Client, P], T]":
    @functools.wraps(method)
    def call(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return finish(method(self._as_async(), *args, **kwargs))

    return call


def blocking_stream(
    method: Callable[Concatenate[AsyncClient, P], AsyncStream],
) -> "Callable[Concatenate[Client, P], Stream]":
    @functools.wraps(method)
    def call(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> Stream:
        return Stream(method(self._as_async(), *args, **kwargs)._follower)

    return call


class Client(BaseClient):
    """A client of a Reins gateway, whose calls block. Threads may share one."""

    _io = BlockingIo

    @property
    def api(self) -> Api:
        """Every RPC, as in `client.api.list_runs(agent="support")`."""
        return Api(self._gateway)

    run = blocking(AsyncClient.run)
    stream = blocking_stream(AsyncClient.stream)
    start = blocking(AsyncClient.start)
    wait = blocking(AsyncClient.wait)
    watch = blocking_stream(AsyncClient.watch)
    fork = blocking(AsyncClient.fork)
    send = blocking(AsyncClient.send)
    cancel = blocking(AsyncClient.cancel)
    approve = blocking(AsyncClient.approve)
    deny = blocking(AsyncClient.deny)
    answer = blocking(AsyncClient.answer)
    complete = blocking(AsyncClient.complete)
    apply = blocking(AsyncClient.apply)
    close = blocking(AsyncClient.close)

    def pages(
        self, method: Callable[P, T], /, *args: P.args, **fields: P.kwargs
    ) -> Generator[T, None, None]:
        """Every page of a list, as in `client.pages(client.api.list_runs, agent="support")`."""
        while True:
            yield (page := method(*args, **fields))
            fields["page_token"] = next_token(page)
            if not fields["page_token"]:
                return

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _as_async(self) -> AsyncClient:
        """An `AsyncClient` over this client's `BlockingIo`, whose coroutines never suspend."""
        client = AsyncClient.__new__(AsyncClient)
        client._gateway = self._gateway
        return client
