"""`ConversationService`"""

from copy import deepcopy

from grpc import StatusCode

from memory.store import Scope, Thread, page
from reins import mesh
from reins.v1 import conversation_pb2 as pb

MAX_STATE_BYTES = 8 << 10


class Conversations(Scope):
    async def list_conversations(
        self, request: pb.ListConversationsRequest
    ) -> pb.ListConversationsResponse:
        latest_first = [thread.head for thread in reversed(self.user.threads.values())]
        heads, token = page(latest_first, request.page_size, request.page_token)
        response = pb.ListConversationsResponse(conversations=heads, next_page_token=token)
        for conversation in response.conversations:
            conversation.ClearField("state")
        return response

    async def get_conversation(
        self, request: pb.GetConversationRequest
    ) -> pb.GetConversationResponse:
        return pb.GetConversationResponse(conversation=self.thread(request.conversation_id).head)

    async def list_conversation_messages(
        self, request: pb.ListConversationMessagesRequest
    ) -> pb.ListConversationMessagesResponse:
        thread = self.thread(request.conversation_id)
        messages, token = page(thread.messages, request.page_size, request.page_token)
        messages = deepcopy(messages)
        for stored in messages:
            stored.message.ClearField("provider_data")
        return pb.ListConversationMessagesResponse(messages=messages, next_page_token=token)

    async def update_conversation_state(
        self, request: pb.UpdateConversationStateRequest
    ) -> pb.UpdateConversationStateResponse:
        if not request.conversation_id:
            raise mesh.invalid("conversation_id", "must not be empty")
        known = self.user.threads.get(request.conversation_id)
        old = known.head.state.items() if known else ()
        state = {key: value for key, value in old if key not in request.remove_keys}
        state.update(request.values)
        if sum(len((key + value).encode()) for key, value in state.items()) > MAX_STATE_BYTES:
            raise mesh.invalid("values", "the state may take 8 KiB")
        head = self.user.touch(request.conversation_id).head
        head.state.clear()
        head.state.update(state)
        return pb.UpdateConversationStateResponse(conversation=head)

    async def delete_conversation(
        self, request: pb.DeleteConversationRequest
    ) -> pb.DeleteConversationResponse:
        del self.user.threads[self.thread(request.conversation_id).head.id]
        return pb.DeleteConversationResponse()

    def thread(self, conversation_id: str) -> Thread:
        if conversation_id not in self.user.threads:
            problem = f"this user has no conversation `{conversation_id[:256]}`"
            raise mesh.StatusError(StatusCode.NOT_FOUND, problem)
        return self.user.threads[conversation_id]
