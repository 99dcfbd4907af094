"""Fits a conversation into a model's window, by leaving out what is oldest."""

import json
from dataclasses import asdict, dataclass

from grpc import StatusCode

from reins import mesh
from reins.v1.message_pb2 import ROLE_ASSISTANT, ROLE_TOOL, ROLE_USER, Message

SHORTEST_RESULT = 100


@dataclass
class Reference:
    """With the run's own messages, all that it takes to assemble the same context again."""

    earlier_messages: int
    note: str
    memory_ids: list[str]
    untrusted: bool
    # The tokens that the messages may take.
    room: int

    def encode(self) -> bytes:
        return json.dumps(asdict(self), ensure_ascii=False).encode()

    @staticmethod
    def decode(encoded: bytes) -> "Reference":
        try:
            return Reference(**json.loads(encoded))
        except (ValueError, TypeError):
            raise mesh.invalid("reference", "is not one of this service's") from None


def tokens(*texts: str) -> int:
    """A high estimate, which holds for Chinese too."""
    return 8 + sum(len(text.encode()) for text in texts) // 2


def size(messages: list[Message]) -> int:
    return sum(8 + message.ByteSize() // 2 for message in messages)


def fit(history: list[Message], own: list[Message], room: int) -> list[Message]:
    """Drops whole turns, then shortens results, then drops whole steps, so no call loses its
    result."""
    turns = split(history, ROLE_USER)
    excess = size(history) + size(own) - room
    while turns and excess > 0:
        excess -= size(turns.pop(0))

    longest = max(len(message.text) for message in own)
    while size(own) > room and longest > SHORTEST_RESULT:
        longest //= 2
        own = [shorten(message, longest) for message in own]

    request, steps = own[:1], split(own[1:], ROLE_ASSISTANT)
    excess = size(own) - room
    while steps and excess > 0:
        excess -= size(steps.pop(0))
    if excess > 0:
        problem = f"the message takes {size(request)} tokens, and there is room for {room}"
        raise mesh.StatusError(StatusCode.OUT_OF_RANGE, problem)
    return [message for part in [*turns, request, *steps] for message in part]


def split(messages: list[Message], role: int) -> list[list[Message]]:
    """Parts that each begin with a message of `role`."""
    parts: list[list[Message]] = []
    for message in messages:
        if message.role == role or not parts:
            parts.append([])
        parts[-1].append(message)
    return parts


def shorten(message: Message, characters: int) -> Message:
    if message.role != ROLE_TOOL or len(message.text) <= characters:
        return message
    short = Message(text=message.text[:characters] + " [cut to save room]")
    short.role, short.call_id = message.role, message.call_id
    short.is_error, short.untrusted = message.is_error, message.untrusted
    return short
