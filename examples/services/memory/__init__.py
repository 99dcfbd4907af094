"""A memory service that keeps everything in its process, and searches by words."""

from collections.abc import Callable

from memory.conversations import Conversations
from memory.long_term import LongTerm
from memory.runs import Runs
from memory.store import Erasure, Scope, Store
from reins import mesh
from reins.v1 import conversation_pb2, erasure_pb2, long_term_memory_pb2, memory_pb2


def routes() -> list[mesh.Route]:
    store = Store()

    def for_caller(answerer: type[Scope]) -> Callable[[mesh.Call], Scope]:
        return lambda call: answerer(store, mesh.caller_of(call))

    return [
        mesh.Route(memory_pb2.DESCRIPTOR, {"runtime"}, for_caller(Runs)),
        mesh.Route(conversation_pb2.DESCRIPTOR, {"gateway"}, for_caller(Conversations)),
        mesh.Route(long_term_memory_pb2.DESCRIPTOR, {"gateway"}, for_caller(LongTerm)),
        mesh.Route(erasure_pb2.DESCRIPTOR, {"gateway", "runtime"}, for_caller(Erasure)),
    ]
