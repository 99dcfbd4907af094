//! `ConversationService`

use reins_mesh::error::{self, invalid};
use reins_mesh::page;
use reins_proto::v1::conversation_service_server::ConversationService;
use reins_proto::v1::{
    DeleteConversationRequest, DeleteConversationResponse, GetConversationRequest,
    GetConversationResponse, ListConversationMessagesRequest, ListConversationMessagesResponse,
    ListConversationsRequest, ListConversationsResponse, UpdateConversationStateRequest,
    UpdateConversationStateResponse,
};
use reins_store::Error;
use tonic::{Code, Request, Response, Status};

use super::{Reply, open};
use crate::Service;
use crate::conversations::{self, Page, State, Stored};
use crate::revision::Notes;
use crate::text::clip;

/// The longest id that a run can name.
const ID_BYTES: usize = 128;
const STATE_BYTES: usize = 8 << 10;
/// How often an update is tried while others get in first.
const ATTEMPTS: usize = 50;

#[tonic::async_trait]
impl ConversationService for Service {
    async fn list_conversations(
        &self,
        request: Request<ListConversationsRequest>,
    ) -> Reply<ListConversationsResponse> {
        let (caller, request) = open(request)?;
        let (after, size) = (page::after(&request.page_token)?, page::size(request.page_size)?);
        let (conversations, next_page_token) =
            conversations::list(&self.db, &caller, after, size).await?;
        Ok(Response::new(ListConversationsResponse { conversations, next_page_token }))
    }

    async fn get_conversation(
        &self,
        request: Request<GetConversationRequest>,
    ) -> Reply<GetConversationResponse> {
        let (caller, request) = open(request)?;
        let stored = Stored { db: &self.db, caller: &caller, id: &request.conversation_id };
        let conversation = stored.get(&request.branch).await?;
        let conversation = conversation.ok_or_else(|| not_found(stored.id, &request.branch))?;
        Ok(Response::new(GetConversationResponse { conversation: Some(conversation) }))
    }

    async fn list_conversation_messages(
        &self,
        request: Request<ListConversationMessagesRequest>,
    ) -> Reply<ListConversationMessagesResponse> {
        let (caller, request) = open(request)?;
        let stored = Stored { db: &self.db, caller: &caller, id: &request.conversation_id };
        let from: u32 = page::after(&request.page_token)?.unwrap_or(0);
        let size = page::size(request.page_size)?;
        let missing = || not_found(stored.id, &request.branch);
        let branch = stored.head_of(&request.branch).await?.ok_or_else(missing)?.branch;
        let Page { mut messages, memory_ids, next_token: next_page_token } =
            stored.page(&branch, from.into(), size).await?;
        if messages.is_empty() && stored.get("").await?.is_none() {
            return Err(missing());
        }
        let mut notes = Notes::showing(memory_ids);
        messages.iter_mut().flat_map(|it| &mut it.message).for_each(|it| notes.add_message(it));
        notes.revise(stored, None).await?;
        Ok(Response::new(ListConversationMessagesResponse { messages, next_page_token }))
    }

    async fn update_conversation_state(
        &self,
        request: Request<UpdateConversationStateRequest>,
    ) -> Reply<UpdateConversationStateResponse> {
        let (caller, request) = open(request)?;
        let stored = Stored { db: &self.db, caller: &caller, id: &request.conversation_id };
        if stored.id.is_empty() || stored.id.len() > ID_BYTES {
            return Err(invalid("conversation_id", format!("must have 1 to {ID_BYTES} bytes")));
        }
        if request.values.contains_key("") {
            return Err(invalid("values", "a key must not be empty"));
        }
        for _ in 0..ATTEMPTS {
            let old = stored.head().await?.state;
            let mut new = State { values: old.values.clone() };
            new.values.retain(|key, _| !request.remove_keys.contains(key));
            new.values.extend(request.values.clone());
            let bytes: usize = new.values.iter().map(|(key, value)| key.len() + value.len()).sum();
            if bytes > STATE_BYTES {
                let problem = format!("the state would take {bytes} bytes, and may take 8 KiB");
                return Err(invalid("values", problem));
            }
            match stored.replace_state(&old, &new).await {
                Err(Error::Conflict) => continue,
                outcome => outcome?,
            }
            let conversation = stored.get("").await?;
            return Ok(Response::new(UpdateConversationStateResponse { conversation }));
        }
        Err(Error::Conflict.into())
    }

    async fn delete_conversation(
        &self,
        request: Request<DeleteConversationRequest>,
    ) -> Reply<DeleteConversationResponse> {
        let (caller, request) = open(request)?;
        let stored = Stored { db: &self.db, caller: &caller, id: &request.conversation_id };
        let existed = stored.delete().await?;
        self.partitions.request_discard();
        if !existed {
            return Err(not_found(stored.id, ""));
        }
        Ok(Response::new(DeleteConversationResponse {}))
    }
}

fn not_found(id: &str, branch: &str) -> Status {
    let (id, branch) = (clip(id, ID_BYTES), clip(branch, ID_BYTES));
    if !conversations::branches::id_of(branch).is_empty() {
        let message = format!("this user has no conversation `{id}` with a branch `{branch}`");
        return error::status(Code::NotFound, "BRANCH_NOT_FOUND", message);
    }
    let message =
        format!("this user has no conversation `{id}`; one is stored when its first run ends");
    error::status(Code::NotFound, "CONVERSATION_NOT_FOUND", message)
}
