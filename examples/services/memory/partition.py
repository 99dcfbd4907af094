"""The long-term memories of one user, or the shared ones of a tenant."""

import re
import time
import uuid
from itertools import pairwise

from grpc import StatusCode

from reins import mesh
from reins.v1.long_term_memory_pb2 import Memory

MAX_TEXT_BYTES = 8 << 10
STOP_WORDS = {"a", "an", "and", "are", "for", "in", "is", "of", "on", "the", "to", "what"}


def draft(given: Memory, source: str, field: str) -> Memory:
    """Checks what a writer gave, and leaves out the fields that are output only."""
    if not 0 < len(given.text.strip().encode()) <= MAX_TEXT_BYTES:
        raise mesh.invalid(f"{field}.text", "must have from 1 byte to 8 KiB")
    memory = Memory(id=given.id, text=given.text.strip(), speaker=given.speaker, source=source)
    memory.create_time.GetCurrentTime()
    memory.event_time.CopyFrom(
        given.event_time if given.HasField("event_time") else memory.create_time
    )
    if given.HasField("expire_time"):
        memory.expire_time.CopyFrom(given.expire_time)
    return memory


class Partition:
    def __init__(self) -> None:
        self.by_id: dict[str, Memory] = {}

    def all(self) -> list[Memory]:
        """The latest written first."""
        for memory in list(self.by_id.values()):
            if memory.HasField("expire_time") and memory.expire_time.seconds <= time.time():
                del self.by_id[memory.id]
        return list(reversed(self.by_id.values()))

    def current(self) -> list[Memory]:
        return [memory for memory in self.all() if not memory.superseded_by]

    def get(self, memory_id: str) -> Memory:
        for memory in self.all():
            if memory.id == memory_id:
                return memory
        raise mesh.StatusError(StatusCode.NOT_FOUND, f"there is no memory `{memory_id[:128]}`")

    def history(self, memory_id: str) -> list[Memory]:
        """What a memory corrected, directly or not."""
        found, successors = [], {memory_id}
        for memory in self.all():
            if memory.superseded_by in successors:
                found.append(memory)
                successors.add(memory.id)
        return found

    def add(self, new: Memory, replaces: str = "") -> Memory:
        """Stores a draft, unless its fact is there already. Returns the memory that holds it."""
        corrected = self.get(replaces) if replaces else self.by_id.get(new.id)
        twins = (it for it in self.current() if new.id in ("", it.id))
        kept = next((it for it in twins if (it.text, it.speaker) == (new.text, new.speaker)), new)
        if kept is new:
            if namesake := self.by_id.pop(new.id, None):
                self.retire(namesake)
            new.id = new.id or uuid.uuid4().hex[:16]
            self.by_id[new.id] = new
        if corrected is not None and corrected is not kept:
            corrected.superseded_by = kept.id
        return kept

    def retire(self, memory: Memory) -> None:
        """Gives a memory another id, and leaves its own to its correction."""
        memory.superseded_by, memory.id = memory.id, uuid.uuid4().hex[:16]
        self.by_id[memory.id] = memory

    def remove(self, memory_id: str) -> None:
        for memory in [self.get(memory_id), *self.history(memory_id)]:
            del self.by_id[memory.id]


def terms(text: str) -> set[str]:
    """Words, and pairs of Chinese characters, which have no spaces between their words."""
    words = set(re.findall(r"[^\W\u4e00-\u9fff]+", text.lower())) - STOP_WORDS
    return words | {
        a + b for run in re.findall(r"[\u4e00-\u9fff]+", text) for a, b in pairwise(run)
    }


def rank(memories: list[Memory], query: str) -> list[Memory]:
    """The memories that share terms with the query, the best first."""
    wanted, hits = terms(query), []
    for memory in memories:
        if shared := len(wanted & terms(memory.text)):
            hit = Memory(score=shared, relevant=True)
            hit.MergeFrom(memory)
            hits.append(hit)
    return sorted(hits, key=lambda hit: -hit.score)
