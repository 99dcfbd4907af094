"""`LongTermMemoryService`, without episodes."""

from grpc import StatusCode

from memory.partition import Partition, draft
from memory.store import Scope, page
from reins import mesh
from reins.v1 import long_term_memory_pb2 as pb

MAX_IMPORT = 1000


class LongTerm(Scope):
    async def create_memory(self, request: pb.CreateMemoryRequest) -> pb.CreateMemoryResponse:
        partition, new = self.writable(request.shared), draft(request.memory, "api", "memory")
        new.shared = request.shared
        kept = partition.add(new, request.replaces)
        return pb.CreateMemoryResponse(memory=kept, merged=kept is not new)

    async def import_memories(self, request: pb.ImportMemoriesRequest) -> pb.ImportMemoriesResponse:
        partition, response = self.writable(request.shared), pb.ImportMemoriesResponse()
        if len(request.memories) > MAX_IMPORT:
            raise mesh.invalid("memories", f"send at most {MAX_IMPORT} at a time")
        drafts = [draft(it, "import", f"memories[{at}]") for at, it in enumerate(request.memories)]
        for new in [] if request.validate_only else drafts:
            new.shared, has_namesake = request.shared, new.id in partition.by_id
            if partition.add(new) is not new:
                response.unchanged += 1
            elif has_namesake:
                response.corrected += 1
            else:
                response.created += 1
        return response

    async def search_memories(self, request: pb.SearchMemoriesRequest) -> pb.SearchMemoriesResponse:
        if not request.query.strip():
            raise mesh.invalid("query", "must not be empty")
        if request.limit < 0:
            raise mesh.invalid("limit", "must not be negative")
        limit = min(request.limit or 10, 100)
        return pb.SearchMemoriesResponse(memories=self.search(request.query, limit))

    async def list_memories(self, request: pb.ListMemoriesRequest) -> pb.ListMemoriesResponse:
        partition = self.readable(request.shared)
        listed = partition.all() if request.show_superseded else partition.current()
        memories, token = page(listed, request.page_size, request.page_token)
        return pb.ListMemoriesResponse(memories=memories, next_page_token=token)

    async def get_memory(self, request: pb.GetMemoryRequest) -> pb.GetMemoryResponse:
        partition = self.readable(request.shared)
        history = partition.history(request.id)[:100]
        return pb.GetMemoryResponse(memory=partition.get(request.id), history=history)

    async def delete_memory(self, request: pb.DeleteMemoryRequest) -> pb.DeleteMemoryResponse:
        self.writable(request.shared).remove(request.id)
        return pb.DeleteMemoryResponse()

    async def get_search_status(self, _: pb.GetSearchStatusRequest) -> pb.GetSearchStatusResponse:
        return pb.GetSearchStatusResponse(detail="the Python example, which searches by words")

    def readable(self, shared: bool) -> Partition:
        return self.shared if shared else self.user.memories

    def writable(self, shared: bool) -> Partition:
        """A shared memory reaches every user's prompts."""
        if shared and "admin" not in self.caller.roles:
            problem = "changing shared memories needs the role `admin`"
            raise mesh.StatusError(StatusCode.PERMISSION_DENIED, problem)
        return self.readable(shared)
