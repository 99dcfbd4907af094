"""Turns deltas, which may be lost, repeated or replaced, into text that is given out once."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

from reins import v1


@dataclass(frozen=True)
class Text:
    """A piece of the model's reply. Together, the pieces of a step are its whole reply."""

    text: str
    step: int
    replaces: bool = False
    """Whether to discard the step's earlier pieces, because the model has started again."""


@dataclass(frozen=True)
class Reasoning:
    """A piece of the model's reasoning, if the agent has `stream_reasoning`. Some may be lost."""

    text: str
    step: int
    replaces: bool = False


Piece = TypeVar("Piece", Text, Reasoning)


class Draft(Generic[Piece]):
    """The text of the step that the model is writing."""

    def __init__(self, piece: type[Piece]) -> None:
        self.piece: type[Piece] = piece
        self.step = 0
        self.attempt = 0
        self.given = ""
        # What was given of other steps, which come again if the journal is rewound.
        self.earlier: dict[int, str] = {}
        # How much of `given` the present attempt and connection have sent.
        self.position = 0

    def restart(self) -> None:
        """Notes that the next delta is again the beginning of its message."""
        self.position = 0

    def add(self, delta: v1.TextDelta) -> Iterator[Piece]:
        self._enter(delta.step)
        if delta.attempt != self.attempt:
            self.attempt, self.position = delta.attempt, 0
        start, self.position = self.position, self.position + len(delta.text)
        if start == len(self.given):
            self.given += delta.text
            if delta.text:
                yield self.piece(delta.text, self.step)
        elif not self.given.startswith(delta.text, start):
            yield from self._become(self.given[:start] + delta.text)

    def complete(self, step: int, whole: str) -> Iterator[Piece]:
        self._enter(step)
        return self._become(whole)

    def _enter(self, step: int) -> None:
        if step != self.step:
            self.earlier[self.step] = self.given
            self.step, self.given, self.position = step, self.earlier.get(step, ""), 0

    def _become(self, text: str) -> Iterator[Piece]:
        given, self.given = self.given, text
        if not text.startswith(given):
            yield self.piece(text, self.step, replaces=True)
        elif text != given:
            yield self.piece(text[len(given) :], self.step)
