"""The asynchronous client, which also holds the logic of the synchronous one."""

import copy
import functools
from collections.abc import (
    AsyncGenerator,
    Awaitable,
    Callable,
    Iterable,
    Mapping,
)
from typing import Any, ClassVar, ParamSpec, Self, TypedDict, TypeVar, Unpack

import pydantic_core

from reins import _resources, v1
from reins._attachments import Attachments, attach
from reins._client_tools import ClientTools
from reins._follow import Follower
from reins._gateway import Connection, Gateway
from reins._io import AsyncIo, BlockingIo
from reins._stream import AsyncStream
from reins._target import Settings, StrPath
from reins._tools import AnyTool, Result
from reins.api import AsyncApi

P = ParamSpec("P")
T = TypeVar("T")


class RunOptions(TypedDict, total=False):
    conversation_id: str
    """Turns with the same id share a history. The default is a new conversation."""
    tools: Iterable[AnyTool]
    """Functions that this process runs, if the agent has `client_tools: true`."""
    attachments: Attachments
    variables: Mapping[str, object]
    """Values for the agent's `variables`. One that is not a string is sent as JSON."""
    time_zone: str
    """The user's IANA time zone, such as `Asia/Shanghai`. The default is UTC."""
    labels: Mapping[str, str]
    branch: str
    agent_version: int
    request_id: str
    """Makes the call safe for you to repeat, even from another process: it gets the same run."""
    spec: v1.RunSpec
    """Any other field of the request."""


class BaseClient:
    _io: ClassVar[type[AsyncIo | BlockingIo]]

    def __init__(
        self,
        server: str | None = None,
        *,
        api_key: str | Callable[[], str] | None = None,
        ca: StrPath | None = None,
        server_name: str | None = None,
        home: StrPath | None = None,
        retry_for: float = 60,
    ) -> None:
        """Finds the gateway as the command line does. It connects on first use.

        Args:
            server: A remote gateway's `HOST:PORT`, or REINS_SERVER. The default is the local mesh.
            api_key: An API key or a JWT, or REINS_API_KEY. A function is asked for each call. The
                default is the local mesh's admin key, which is never sent to a `server`.
            ca: The file with the CA of the gateway's certificate, or REINS_CA.
            server_name: The name to expect in that certificate, or REINS_SERVER_NAME.
            home: The local mesh's folder, or REINS_HOME. The default is `~/.reins`.
            retry_for: How many seconds to keep trying a call that is safe to repeat.
        """
        settings = Settings(server, api_key, ca, server_name, home).with_environment()
        self._gateway = Gateway(Connection(self._io(), settings, retry_for))

    def for_user(self, user: str, roles: Iterable[str] = ()) -> Self:
        """A client that acts for one of your end users, on the same connection.

        The credential needs the role `delegate`. An RPC that cannot act for a user is refused.
        """
        if not user:
            raise ValueError("the user's id is empty; give each guest an id of their own")
        if isinstance(roles, str):
            raise TypeError(f"`roles` takes a list, such as [{roles!r}]")
        if self._gateway.user is not None:
            raise ValueError(f"this client acts only for {self._gateway.user.user!r}")
        client = copy.copy(self)
        client._gateway = Gateway(self._gateway.connection, v1.OnBehalfOf(user=user, roles=roles))
        return client


class AsyncClient(BaseClient):
    """A client of a Reins gateway, for asyncio."""

    _io = AsyncIo

    @property
    def api(self) -> AsyncApi:
        """Every RPC, as in `await client.api.list_runs(agent="support")`."""
        return AsyncApi(self._gateway)

    async def run(self, agent: str, input: str = "", **options: Unpack[RunOptions]) -> v1.Run:
        """Runs an agent, and returns when it has an `output` or has `pending_calls` for a person.

        Raises:
            RunError: The run failed or was cancelled.
            OutcomeUnknownError: A write among `tools` raised an exception.
        """
        return await self.stream(agent, input, **options).result()

    def stream(
        self,
        agent: str,
        input: str = "",
        *,
        through_waits: bool = False,
        **options: Unpack[RunOptions],
    ) -> AsyncStream:
        """As `run`, with text and events as they come. A broken connection is resumed.

        With `through_waits`, the stream stays open while someone else decides on a call.
        """
        tools = ClientTools(self._gateway, options.get("tools", ()))
        follower = Follower(
            self._gateway,
            functools.partial(self._spec, agent, input, tools, options),
            tools,
            request_id=options.get("request_id", ""),
            through_waits=through_waits,
        )
        return AsyncStream(follower)

    async def start(self, agent: str, input: str = "", **options: Unpack[RunOptions]) -> v1.Run:
        """Returns as soon as the run is durable. Its `tools` run once you `wait` with them."""
        tools = ClientTools(self._gateway, options.get("tools", ()))
        spec = await self._spec(agent, input, tools, options)
        return (await self.api.create_run(spec=spec, request_id=options.get("request_id"))).run

    async def wait(
        self, run: v1.Run | str, *, tools: Iterable[AnyTool] = (), through_waits: bool = False
    ) -> v1.Run:
        """Follows a run that any process has started, and returns as `run` does."""
        now = (await self.api.get_run(run_id=id_of(run))).run
        stream = self.watch(now, after=now.last_sequence, tools=tools, through_waits=through_waits)
        return await stream.result()

    def watch(
        self,
        run: v1.Run | str,
        *,
        after: int = 0,
        tools: Iterable[AnyTool] = (),
        through_waits: bool = False,
    ) -> AsyncStream:
        """Streams a run that any process has started, from its start or `after` a cursor."""
        performer = ClientTools(self._gateway, tools)
        return AsyncStream(
            Follower(self._gateway, id_of(run), performer, after=after, through_waits=through_waits)
        )

    async def fork(
        self,
        run: v1.Run | str,
        input: str = "",
        *,
        step: int = 1,
        attachments: Attachments = (),
        model: str = "",
        agent_version: int = 0,
        repeat_writes: bool = False,
        request_id: str = "",
        tools: Iterable[AnyTool] = (),
    ) -> v1.Run:
        """Runs again from a step, on a new branch, and returns as `run` does.

        With no other argument it regenerates the answer, and with `input` it edits the message.
        """
        tools = list(ClientTools(self._gateway, tools).tools.values())
        forked = await self.api.fork_run(
            run_id=id_of(run),
            step=step,
            input=input,
            attachments=await attach(self._gateway, attachments),
            model=model,
            agent_version=agent_version,
            repeat_writes=repeat_writes,
            request_id=request_id,
        )
        return await self.watch(forked.run, tools=tools).result()

    async def send(
        self, run: v1.Run | str, text: str, *, attachments: Attachments = (), withdraw: bool = False
    ) -> v1.Run:
        """Sends a message to a run that has not ended. `withdraw` also ends its waits."""
        attached = await attach(self._gateway, attachments)
        sent = await self.api.send_message(
            run_id=id_of(run), text=text, attachments=attached, withdraw=withdraw
        )
        return sent.run

    async def cancel(self, run: v1.Run | str) -> v1.Run:
        """Stops a run and its children. Nothing else does: a run outlives its client."""
        return (await self.api.cancel_run(run_id=id_of(run))).run

    async def approve(self, call: v1.PendingCall, comment: str = "") -> None:
        """Lets a call run with exactly the arguments that it shows."""
        await self.api.decide_call(
            run_id=call.run_id, call_id=call.call_id, decision=v1.DECISION_APPROVE, comment=comment
        )

    async def deny(self, call: v1.PendingCall, comment: str = "") -> None:
        """Refuses a call. The model reads the comment."""
        await self.api.decide_call(
            run_id=call.run_id, call_id=call.call_id, decision=v1.DECISION_DENY, comment=comment
        )

    async def answer(self, call: v1.PendingCall, answer: object) -> None:
        """Answers the model's question. Anything but a string is sent as JSON."""
        await self.api.complete_call(
            run_id=call.run_id, call_id=call.call_id, answer=as_text(answer)
        )

    async def complete(self, call: v1.PendingCall, result: object, *, failed: bool = False) -> None:
        """Says what became of a write that is in doubt, or of a call to one of your own tools.

        The model reads `result`. Say `failed` only if the call certainly had no effect.
        """
        told = Result.of(result)
        if call.kind == v1.PENDING_KIND_UNKNOWN_OUTCOME:
            await self.api.resolve_call(
                run_id=call.run_id,
                call_id=call.call_id,
                resolution=v1.RESOLUTION_FAILED if failed else v1.RESOLUTION_SUCCEEDED,
                output=told.marked_text(),
            )
        else:
            await self.api.complete_call(
                run_id=call.run_id,
                call_id=call.call_id,
                claim_id=call.claim_id,
                output=told.marked_text(),
                attachments=told.attachments,
                is_error=failed,
            )

    async def apply(
        self, *sources: _resources.Source, dry_run: bool = False, draft: bool = False
    ) -> list[v1.AppliedResource]:
        """Applies files, folders, or dictionaries with a file's keys. It is all or none of them."""
        io = self._gateway.connection.io
        resources = await io.call(functools.partial(_resources.load, sources))
        applied = await self.api.apply_resources(
            resources=resources, validate_only=dry_run, draft=draft
        )
        return list(applied.results)

    async def pages(
        self, method: Callable[P, Awaitable[T]], /, *args: P.args, **fields: P.kwargs
    ) -> AsyncGenerator[T, None]:
        """Every page of a list, as in `client.pages(client.api.list_runs, agent="support")`."""
        while True:
            yield (page := await method(*args, **fields))
            fields["page_token"] = next_token(page)
            if not fields["page_token"]:
                return

    async def close(self) -> None:
        """Closes the connection. A client from `for_user` only borrows it, and leaves it open."""
        if self._gateway.user is None:
            await self._gateway.connection.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _spec(
        self, agent: str, input: str, tools: ClientTools, options: RunOptions
    ) -> v1.RunSpec:
        if unknown := sorted(options.keys() - RunOptions.__annotations__.keys()):
            raise TypeError(f"a run has no option {', '.join(unknown)}")
        spec = v1.RunSpec(
            agent=agent,
            input=input,
            conversation_id=options.get("conversation_id"),
            client_tools=tools.declared,
            attachments=await attach(self._gateway, options.get("attachments", ())),
            variables={key: as_text(it) for key, it in options.get("variables", {}).items()},
            time_zone=options.get("time_zone"),
            labels=options.get("labels"),
            branch=options.get("branch"),
            agent_version=options.get("agent_version"),
        )
        spec.MergeFrom(options.get("spec", v1.RunSpec()))
        return spec


def id_of(run: v1.Run | str) -> str:
    return run if isinstance(run, str) else run.id


def as_text(value: object) -> str:
    """A value whose JSON is a string, such as a UUID or a date, is sent without the quotes."""
    plain = pydantic_core.to_jsonable_python(value)
    return plain if isinstance(plain, str) else pydantic_core.to_json(plain).decode()


def next_token(page: Any) -> str:
    return str(page.next_page_token)
