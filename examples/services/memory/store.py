"""What is kept, and whose it is. No handler awaits, so each call is atomic without a lock."""

import time
from collections import defaultdict
from dataclasses import dataclass, field
from typing import TypeVar

from google.protobuf.timestamp_pb2 import Timestamp

from memory.partition import Partition, rank
from reins import mesh
from reins.v1.common_pb2 import Caller
from reins.v1.conversation_pb2 import Conversation, ConversationMessage
from reins.v1.erasure_pb2 import EraseUserRequest, EraseUserResponse
from reins.v1.long_term_memory_pb2 import Memory

Item = TypeVar("Item")


@dataclass
class Thread:
    """A conversation with its messages."""

    head: Conversation
    messages: list[ConversationMessage] = field(default_factory=list)


@dataclass
class User:
    # In the order of their last change.
    threads: dict[str, Thread] = field(default_factory=dict)
    memories: Partition = field(default_factory=Partition)
    erased_at_ns: int = -1

    def touch(self, conversation_id: str) -> Thread:
        """A conversation that is about to change, begun if need be."""
        now = Timestamp(seconds=int(time.time()))
        new = Thread(Conversation(id=conversation_id, create_time=now))
        thread = self.threads[conversation_id] = self.threads.pop(conversation_id, new)
        thread.head.update_time.CopyFrom(now)
        return thread


class Store:
    def __init__(self) -> None:
        self.users: defaultdict[tuple[str, str], User] = defaultdict(User)
        self.shared: defaultdict[str, Partition] = defaultdict(Partition)


class Scope:
    """All that one call may reach. It comes from the Caller, and from nothing in the request."""

    def __init__(self, store: Store, caller: Caller) -> None:
        self.store, self.caller = store, caller
        self.user = store.users[caller.tenant, caller.user]
        self.shared = store.shared[caller.tenant]

    def search(self, query: str, limit: int) -> list[Memory]:
        return rank(self.user.memories.current() + self.shared.current(), query)[:limit]


class Erasure(Scope):
    async def erase_user(self, request: EraseUserRequest) -> EraseUserResponse:
        if not request.user:
            raise mesh.invalid("user", "must not be empty")
        self.store.users[self.caller.tenant, request.user] = User(erased_at_ns=time.time_ns())
        return EraseUserResponse(done=True)


def page(items: list[Item], size: int, token: str) -> tuple[list[Item], str]:
    """One page of `items`, and the token of the next."""
    if size < 0:
        raise mesh.invalid("page_size", "must not be negative")
    if token and not (token.isdecimal() and len(token) < 20):
        raise mesh.invalid("page_token", "is not the token of a previous page")
    start = int(token or 0)
    end = start + min(size or 50, 1000)
    return items[start:end], str(end) if end < len(items) else ""
