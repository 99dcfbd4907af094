//! Asking the memory service for a conversation.

use std::time::Duration;

use reins_mesh::Channel;
use reins_proto::v1::conversation_service_client::ConversationServiceClient;
use reins_proto::v1::{Caller, Conversation, GetConversationRequest};
use tonic::Status;

/// Reads one of `caller`'s conversations. `branch` is empty where no particular branch is meant.
pub async fn get(
    memory: &Channel,
    caller: &Caller,
    id: &str,
    branch: &str,
    timeout: Option<Duration>,
) -> Result<Option<Conversation>, Status> {
    let asked = GetConversationRequest {
        conversation_id: id.into(),
        branch: branch.into(),
        on_behalf_of: None,
    };
    let mut request = reins_mesh::request(caller, asked);
    if let Some(timeout) = timeout {
        request.set_timeout(timeout);
    }
    let response = ConversationServiceClient::new(memory.clone()).get_conversation(request).await?;
    Ok(response.into_inner().conversation)
}
