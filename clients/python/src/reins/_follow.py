"""Follows a run across any number of broken connections, until it ends or waits for a person."""

import time
import uuid
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from contextlib import aclosing

from grpc import StatusCode

from reins import v1
from reins._client_tools import ClientTools
from reins._errors import ApiError, RunError
from reins._gateway import Backoff, Gateway
from reins._text import Draft, Reasoning, Text
from reins.api import AsyncApi

Update = Text | Reasoning | v1.RunEvent
Response = v1.StreamRunResponse | v1.WatchRunResponse

# After one of these events the run may have ended, or may need something of its caller.
STOPS = {"input_requested", "child_waiting", "outcome_lost", "run_paused", "run_ended"}
UNFINISHED = {v1.RUN_STATE_QUEUED, v1.RUN_STATE_RUNNING, v1.RUN_STATE_WAITING}
# A stream that stays open for this many seconds was a success, even if it was silent.
HEALTHY_SECONDS = 5


class Follower:
    def __init__(
        self,
        gateway: Gateway,
        source: str | Callable[[], Awaitable[v1.RunSpec]],
        tools: ClientTools,
        *,
        request_id: str = "",
        after: int = 0,
        through_waits: bool = False,
    ) -> None:
        """`source` is the id of a run, or makes the spec of a new one."""
        self.connection = gateway.connection
        self.api = AsyncApi(gateway)
        self.source = source
        self.tools = tools
        self.through_waits = through_waits
        self.request_id = request_id or str(uuid.uuid4())
        self.spec: v1.RunSpec | None = None
        self.run_id = source if isinstance(source, str) else ""
        self.cursor = after
        # The cursor from which the run's present state is worth a look.
        self.look_at: int | None = after or None
        self.reply = Draft(Text)
        self.reasoning = Draft(Reasoning)
        # The run as it was left.
        self.run: v1.Run | None = None

    async def updates(self) -> AsyncGenerator[Update, None]:
        """Gives each event once, in order. A second call goes on from where the first was left."""
        if self.run is not None and self.run.state in UNFINISHED:
            self.run, self.look_at = None, self.cursor
        try:
            if self.spec is None and not isinstance(self.source, str):
                self.spec = await self.source()
            await self._look()
            if self.run is None:
                async with aclosing(self._responses()) as responses:
                    async for response in responses:
                        for update in self._take(response):
                            yield update
                        await self._look()
                        if self.run is not None:
                            break
        except ApiError as error:
            error.run_id = self.run_id
            error.request_id = self.request_id if self.spec is not None else ""
            if self.run_id and error.code == StatusCode.UNAVAILABLE:
                error.add_note(f"The run goes on. Resume with client.wait({self.run_id!r}).")
            raise
        assert self.run is not None
        if self.run.state not in (v1.RUN_STATE_SUCCEEDED, v1.RUN_STATE_WAITING):
            raise RunError(self.run)

    async def result(self) -> v1.Run:
        async for _ in self.updates():
            pass
        assert self.run is not None
        return self.run

    async def _responses(self) -> AsyncGenerator[Response, None]:
        await self.connection.reach()
        backoff = Backoff(self.connection)
        while True:
            self.reply.restart()
            self.reasoning.restart()
            opened = time.monotonic()
            stream: AsyncGenerator[Response, None]
            if self.spec is not None and not self.run_id:
                stream = self.api.stream_run(spec=self.spec, request_id=self.request_id)
            else:
                stream = self.api.watch_run(run_id=self.run_id, after_sequence=self.cursor)
            try:
                async with aclosing(stream):
                    async for response in stream:
                        backoff.reset()
                        yield response
                raise ApiError(StatusCode.UNAVAILABLE, "the stream ended before the run did")
            except ApiError as error:
                if error.reason == "JOURNAL_REWOUND":
                    self.cursor, self.look_at = 0, None
                if self.run_id and time.monotonic() - opened > HEALTHY_SECONDS:
                    # An attempt to connect may hang for as long, so make sure with a short call.
                    await self.api.get_run(run_id=self.run_id)
                    backoff.reset()
                await backoff.pause_or_raise(error)

    def _take(self, response: Response) -> Iterator[Update]:
        """Skips kinds of update that this version does not know."""
        match response.WhichOneof("update"):
            case "delta":
                yield from self.reply.add(response.delta)
            case "reasoning":
                yield from self.reasoning.add(response.reasoning)
            case "event":
                event = response.event
                kind = event.WhichOneof("kind")
                if kind == "model_replied":
                    replied = event.model_replied
                    yield from self.reply.complete(replied.step, replied.message.text)
                self.run_id = self.run_id or event.run_accepted.run_id
                self.cursor = event.sequence
                if kind in STOPS and (self.look_at is None or kind == "run_ended"):
                    self.look_at = self.cursor
                yield event

    async def _look(self) -> None:
        """Acts on the run's present state, since a wait in its journal may be long over."""
        while self.look_at is not None and self.look_at <= self.cursor:
            run = (await self.api.get_run(run_id=self.run_id)).run
            if run.last_sequence > self.cursor:
                self.look_at = run.last_sequence
            elif run.state not in UNFINISHED:
                self.run, self.look_at = run, None
            elif await self.tools.perform(run.pending_calls):
                continue
            elif self._waits_for_a_person(run) and not self.through_waits:
                self.run, self.look_at = run, None
            else:
                self.look_at = self.cursor + 1 if run.pending_calls else None

    def _waits_for_a_person(self, run: v1.Run) -> bool:
        # A call to one of these tools is now in the hands of another client, which will finish it.
        is_at_work = any(self.tools.owns(call) for call in run.pending_calls)
        return run.state == v1.RUN_STATE_WAITING and bool(run.pending_calls) and not is_at_work
