"""A run as something to iterate over."""

from collections.abc import AsyncGenerator, Generator
from contextlib import aclosing

from reins import v1
from reins._follow import Follower, Update
from reins._io import finish, iterate
from reins._text import Text

__all__ = ["AsyncStream", "Stream", "Update"]


class _Position:
    def __init__(self, follower: Follower) -> None:
        self._follower = follower

    @property
    def run_id(self) -> str:
        """The run's id. For a new run it is empty until the first event."""
        return self._follower.run_id

    @property
    def cursor(self) -> int:
        """The sequence number of the last event, for `watch(run_id, after=cursor)`."""
        return self._follower.cursor


class AsyncStream(_Position):
    """The updates of a run, until it ends or waits for a person.

    Nothing is sent until you iterate. Leaving the loop leaves the run going, and a second loop
    continues from there. If the run fails, the loop raises `RunError` after the last event.
    """

    def __aiter__(self) -> AsyncGenerator[Update, None]:
        return self._follower.updates()

    async def text(self) -> AsyncGenerator[str, None]:
        """Only the model's words. A blank line comes before a new step or a new attempt."""
        step = None
        async with aclosing(self._follower.updates()) as updates:
            async for update in updates:
                if isinstance(update, Text):
                    is_new = step is not None and (update.replaces or update.step != step)
                    step = update.step
                    yield "\n\n" + update.text if is_new else update.text

    async def result(self) -> v1.Run:
        """Skips any updates that are left, and returns the run."""
        return await self._follower.result()


class Stream(_Position):
    __doc__ = AsyncStream.__doc__

    def __iter__(self) -> Generator[Update, None, None]:
        return iterate(self._follower.updates())

    def text(self) -> Generator[str, None, None]:
        """Only the model's words. A blank line comes before a new step or a new attempt."""
        return iterate(AsyncStream(self._follower).text())

    def result(self) -> v1.Run:
        """Skips any updates that are left, and returns the run."""
        return finish(self._follower.result())
