//! A conversation's messages: memory has its finished turns, and the runtime one that waits.

use std::time::Duration;

use reins_mesh::MAX_MESSAGE;
use reins_proto::v1::conversation_service_client::ConversationServiceClient;
use reins_proto::v1::runtime_service_client::RuntimeServiceClient;
use reins_proto::v1::{
    ListConversationMessagesRequest, ListConversationMessagesResponse, ListWaitingMessagesRequest,
};
use tonic::{Code, Status};

use super::Call;
use crate::backend::explain_break;

const RUNTIME_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) async fn messages(
    call: &Call,
    request: ListConversationMessagesRequest,
) -> Result<ListConversationMessagesResponse, Status> {
    let backends = &call.gateway.backends;
    let (conversation_id, branch) = (request.conversation_id.clone(), request.branch.clone());
    let mut memory = ConversationServiceClient::new(backends.memory.clone())
        .max_decoding_message_size(MAX_MESSAGE);
    let (mut page, missing) = match memory.list_conversation_messages(call.request(request)).await {
        Ok(page) => (page.into_inner(), None),
        // A conversation whose first turn waits is not stored yet.
        Err(status) if status.code() == Code::NotFound && branch.is_empty() => {
            (Default::default(), Some(status))
        }
        Err(status) => return Err(explain_break(status)),
    };
    if page.next_page_token.is_empty() {
        let mut request = call.request(ListWaitingMessagesRequest { conversation_id, branch });
        request.set_timeout(RUNTIME_TIMEOUT);
        let mut runtime = RuntimeServiceClient::new(backends.runtime.clone())
            .max_decoding_message_size(MAX_MESSAGE);
        // The finished turns can be read without the runtime.
        if let Ok(waiting) = runtime.list_waiting_messages(request).await {
            page.messages.extend(waiting.into_inner().messages);
        }
    }
    match missing {
        Some(not_found) if page.messages.is_empty() => Err(not_found),
        _ => Ok(page),
    }
}
