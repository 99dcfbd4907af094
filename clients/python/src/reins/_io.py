"""All that differs between the synchronous client and the asynchronous one.

The rest of the package is written once, as coroutines that wait only through an `Io`. Those of
`BlockingIo` block and never suspend, so `finish` runs such a coroutine to its end on the caller's
own thread, with no event loop.
"""

import asyncio
import contextvars
import inspect
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Generator, Sequence
from concurrent.futures import Future
from typing import Any, TypeVar

import grpc

from reins._target import Target

T = TypeVar("T")
Metadata = tuple[tuple[str, str], ...]

OPTIONS = {
    "grpc.max_receive_message_length": 64 << 20,
    # Only `Gateway` knows which requests are safe to send again.
    "grpc.enable_retries": 0,
    # Pings find a dead connection under a stream that is silent for hours.
    "grpc.keepalive_time_ms": 30_000,
    "grpc.http2.max_pings_without_data": 0,
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 2_000,
    # Otherwise a new client would inherit the failed connection of an old one.
    "grpc.use_local_subchannel_pool": 1,
}


class Io(ABC):
    """A connection to the gateway, and the ways to wait. Messages are bytes here."""

    def __init__(self) -> None:
        self._channel: Any = None
        self._owner: object = None
        self._lock = threading.Lock()

    def _connect(self, open_: Callable[..., Any], target: Target, loop: object = None) -> Any:
        with self._lock:
            if self._channel is None or self._owner != (target, loop):
                options: dict[str, int | str] = {**OPTIONS}
                if target.is_local:
                    options["grpc.enable_http_proxy"] = 0
                if target.server_name:
                    options["grpc.ssl_target_name_override"] = target.server_name
                credentials = grpc.ssl_channel_credentials(target.ca)
                self._channel = open_(f"dns:///{target.address}", credentials, [*options.items()])
                self._owner = (target, loop)
            return self._channel

    @abstractmethod
    async def unary(
        self, target: Target, path: str, request: bytes, metadata: Metadata, seconds: float | None
    ) -> tuple[bytes, Metadata]:
        """Returns the response and its headers."""

    @abstractmethod
    def stream(
        self, target: Target, path: str, request: bytes, metadata: Metadata
    ) -> AsyncGenerator[bytes, None]: ...

    @abstractmethod
    async def sleep(self, seconds: float) -> None: ...

    @abstractmethod
    async def call(self, function: Callable[[], Any]) -> Any:
        """Calls a function that may block, or an `async` one."""

    @abstractmethod
    async def each(self, step: Callable[[T], Awaitable[None]], items: Sequence[T]) -> None:
        """Takes the step for each item. No step is under way when this returns or raises."""

    @abstractmethod
    async def close(self) -> None: ...


class BlockingIo(Io):
    async def unary(
        self, target: Target, path: str, request: bytes, metadata: Metadata, seconds: float | None
    ) -> tuple[bytes, Metadata]:
        method = self._connect(grpc.secure_channel, target).unary_unary(path)
        response, call = method.with_call(request, metadata=metadata, timeout=seconds)
        return response, tuple(call.initial_metadata())

    async def stream(
        self, target: Target, path: str, request: bytes, metadata: Metadata
    ) -> AsyncGenerator[bytes, None]:
        method = self._connect(grpc.secure_channel, target).unary_stream(path)
        call = method(request, metadata=metadata)
        try:
            for response in call:
                yield response
        finally:
            call.cancel()

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)  # noqa: ASYNC251

    async def call(self, function: Callable[[], Any]) -> Any:
        result = function()
        if inspect.iscoroutine(result):
            # This thread may already have a running loop, as in a notebook.
            return in_thread(lambda: asyncio.run(result)).result()
        return result

    async def each(self, step: Callable[[T], Awaitable[None]], items: Sequence[T]) -> None:
        for item in items:
            await step(item)

    async def close(self) -> None:
        channel, self._channel = self._channel, None
        if channel is not None:
            channel.close()


class AsyncIo(Io):
    def _aio_channel(self, target: Target) -> Any:
        # A channel works only on the loop that opened it.
        return self._connect(grpc.aio.secure_channel, target, asyncio.get_running_loop())

    async def unary(
        self, target: Target, path: str, request: bytes, metadata: Metadata, seconds: float | None
    ) -> tuple[bytes, Metadata]:
        method = self._aio_channel(target).unary_unary(path)
        call = method(request, metadata=metadata, timeout=seconds)
        return await call, tuple(await call.initial_metadata())

    async def stream(
        self, target: Target, path: str, request: bytes, metadata: Metadata
    ) -> AsyncGenerator[bytes, None]:
        call = self._aio_channel(target).unary_stream(path)(request, metadata=metadata)
        try:
            while (response := await call.read()) is not grpc.aio.EOF:
                yield response
        finally:
            call.cancel()

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def call(self, function: Callable[[], Any]) -> Any:
        return await call_off_loop(function, [])

    async def each(self, step: Callable[[T], Awaitable[None]], items: Sequence[T]) -> None:
        outcomes = await asyncio.gather(*map(step, items), return_exceptions=True)
        if errors := [outcome for outcome in outcomes if isinstance(outcome, BaseException)]:
            for other in errors[1:]:
                errors[0].add_note(f"Also: {other}")
            raise errors[0]

    async def close(self) -> None:
        channel, self._channel = self._channel, None
        if channel is not None:
            await channel.close()


def finish(coroutine: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine that waits only through a `BlockingIo`."""
    try:
        coroutine.send(None)
    except StopIteration as stop:
        result: T = stop.value
        return result
    raise AssertionError("a coroutine of the synchronous client was suspended")


def iterate(items: AsyncGenerator[T, None]) -> Generator[T, None, None]:
    """As `finish`, for a generator."""
    try:
        while True:
            yield finish(anext(items))
    except StopAsyncIteration:
        pass
    finally:
        finish(items.aclose())


def in_thread(function: Callable[[], T]) -> Future[T]:
    """Starts the function at once, on a thread that does not keep the process from exiting."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def work() -> None:
        try:
            future.set_result(function())
        except (StopIteration, SystemExit) as error:
            # An event loop can pass on neither of these.
            failure = RuntimeError(f"the function raised {error!r}")
            failure.__cause__ = error
            future.set_exception(failure)
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=[work], daemon=True).start()
    return future


async def call_off_loop(function: Callable[[], Any], threads: list[Future[Any]]) -> Any:
    """Awaits a function without blocking the loop. Any thread that it starts joins `threads`."""
    if inspect.iscoroutinefunction(function):
        return await function()
    threads.append(in_thread(function))
    result = await asyncio.wrap_future(threads[-1])
    # A plain decorator hides that the function under it is `async`.
    return await result if inspect.iscoroutine(result) else result
