//! One run's calls to the memory service.

use std::collections::HashMap;
use std::time::Duration;

use reins_mesh::retry::retry_while_unavailable;
use reins_mesh::{Channel, MAX_MESSAGE};
use reins_proto::v1::assemble_context_response::Result as Assembled;
use reins_proto::v1::conversation_service_client::ConversationServiceClient;
use reins_proto::v1::memory_service_client::MemoryServiceClient;
use reins_proto::v1::{
    AppendTurnRequest, AssembleContextRequest, Caller, ForgetRequest, Invocation, ModelTask,
    RecallRequest, RecallResponse, RememberRequest, StoreExtractionRequest, StoreTurnRequest, Turn,
    UpdateConversationStateRequest,
};
use tonic::{Code, Status};

use super::{RPC_TIMEOUT, request};
use crate::conversation;
use crate::metadata::RunMetadata;
use crate::runtime::Runtime;

/// How long a tool call waits for long-term memory, which a run can do without.
const TOOL_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Memory {
    channel: Channel,
    /// Whose memory the run uses.
    caller: Caller,
    turn: Turn,
    is_writable: bool,
    /// In a replay, the agent that had the real conversation.
    recorded_holder: Option<String>,
    has_long_term: bool,
}

impl Memory {
    pub(super) fn new(runtime: &Runtime, metadata: &RunMetadata, turn: Turn) -> Self {
        let (channel, caller) = (runtime.memory.clone(), metadata.memory_caller());
        Self {
            channel,
            caller,
            turn,
            is_writable: metadata.remembers(),
            recorded_holder: metadata
                .recorded()
                .map(|it| it.holder.clone())
                .filter(|it| !it.is_empty()),
            has_long_term: !metadata.without_memory,
        }
    }

    pub(super) async fn assemble(
        &self,
        asked: &AssembleContextRequest,
    ) -> Result<Option<Assembled>, Status> {
        let assemble =
            || async { self.client().assemble_context(request(&self.caller, asked.clone())).await };
        Ok(retry_while_unavailable(assemble).await?.into_inner().result)
    }

    /// The agent that has taken over the turns that are addressed to `turn.agent`, if one has.
    pub(super) async fn holder(&self, turn: Turn) -> Result<Option<String>, Status> {
        if self.recorded_holder.is_some() {
            return Ok(self.recorded_holder.clone());
        }
        let Turn { conversation_id, branch, agent, .. } = turn;
        let get = || {
            conversation::get(
                &self.channel,
                &self.caller,
                &conversation_id,
                &branch,
                Some(RPC_TIMEOUT),
            )
        };
        match retry_while_unavailable(get).await {
            Err(status) if status.code() == Code::NotFound => Ok(None),
            Err(status) if status.code() == Code::PermissionDenied => Err(Status::unimplemented(
                "the memory service does not let the runtime call GetConversation, which `handoffs` needs",
            )),
            found => Ok(found?.filter(|it| it.addressed_agent == agent).map(|it| it.agent)),
        }
    }

    /// Gives an experiment's scratch memory the facts that its case starts with.
    pub(super) async fn seed(&self, texts: Vec<String>) -> Result<(), Status> {
        if texts.is_empty() {
            return Ok(());
        }
        let source = "experiment".into();
        let seed = RememberRequest { turn: self.turn(false), source, texts, ..Default::default() };
        let remember =
            || async { self.client().remember(request(&self.caller, seed.clone())).await };
        retry_while_unavailable(remember).await.map(drop)
    }

    /// Gives an experiment's scratch conversation the state that its case starts with.
    pub(super) async fn seed_state(&self, values: HashMap<String, String>) -> Result<(), Status> {
        if values.is_empty() {
            return Ok(());
        }
        let conversation_id = self.turn.conversation_id.clone();
        let state =
            UpdateConversationStateRequest { conversation_id, values, ..Default::default() };
        let update = || async {
            let mut client = ConversationServiceClient::new(self.channel.clone());
            client.update_conversation_state(request(&self.caller, state.clone())).await
        };
        retry_while_unavailable(update).await.map(drop)
    }

    /// Stores the facts that a call has learnt, and returns their ids.
    pub(super) async fn remember(
        &self,
        call: &Invocation,
        texts: Vec<String>,
        replaces: String,
        untrusted: bool,
    ) -> Result<Vec<String>, Status> {
        self.check_long_term()?;
        if !self.is_writable {
            return Err(Status::failed_precondition("this run has no memory"));
        }
        let (call_id, source) = (call.call_id.clone(), call.tool.clone());
        let facts =
            RememberRequest { turn: self.turn(untrusted), call_id, source, texts, replaces };
        let remember =
            || async { self.client().remember(request(&self.caller, facts.clone())).await };
        Ok(retry_with_timeout(remember).await?.into_inner().ids)
    }

    pub(super) async fn forget(&self, id: &str) -> Result<(), Status> {
        self.check_long_term()?;
        let forget = || async {
            self.client().forget(request(&self.caller, ForgetRequest { id: id.into() })).await
        };
        retry_with_timeout(forget).await.map(drop)
    }

    pub(super) async fn recall(&self, search: RecallRequest) -> Result<RecallResponse, Status> {
        if !search.knowledge {
            self.check_long_term()?;
        }
        let search = RecallRequest { turn: self.turn(false), ..search };
        let recall = || async { self.client().recall(request(&self.caller, search.clone())).await };
        match retry_with_timeout(recall).await {
            Err(status) if status.code() == Code::Unimplemented => {
                Err(Status::unimplemented("the memory service does not serve MemoryService.Recall"))
            }
            found => Ok(found?.into_inner()),
        }
    }

    /// Stores a finished turn, however long memory is away. It returns what memory would like a
    /// model to do with the turn.
    pub async fn store_turn(
        &self,
        turn: impl Fn() -> StoreTurnRequest,
    ) -> Result<Option<ModelTask>, Status> {
        let store = || async { self.client().store_turn(request(&self.caller, turn())).await };
        Ok(retry_while_unavailable(store).await?.into_inner().extract)
    }

    pub async fn append_turn(&self, turn: AppendTurnRequest) -> Result<(), Status> {
        let append =
            || async { self.client().append_turn(request(&self.caller, turn.clone())).await };
        retry_while_unavailable(append).await.map(drop)
    }

    pub(super) async fn append_history(&self, history: AppendTurnRequest) -> Result<(), Status> {
        self.append_turn(history).await.map_err(|status| match status.code() {
            Code::Unimplemented => Status::unimplemented(
                "the memory service does not serve MemoryService.AppendTurn, which `history` needs",
            ),
            _ => status,
        })
    }

    /// Returns a warning for each part of the reply that was not stored.
    pub(super) async fn store_extraction(
        &self,
        reply: String,
        untrusted: bool,
    ) -> Result<Vec<String>, Status> {
        let extraction = StoreExtractionRequest { turn: self.turn(untrusted), reply };
        let store = || async {
            self.client().store_extraction(request(&self.caller, extraction.clone())).await
        };
        Ok(retry_while_unavailable(store).await?.into_inner().warnings)
    }

    fn check_long_term(&self) -> Result<(), Status> {
        if self.has_long_term {
            return Ok(());
        }
        Err(Status::failed_precondition("this run has no long-term memory"))
    }

    fn turn(&self, untrusted: bool) -> Option<Turn> {
        Some(Turn { untrusted, ..self.turn.clone() })
    }

    fn client(&self) -> MemoryServiceClient<Channel> {
        MemoryServiceClient::new(self.channel.clone()).max_decoding_message_size(MAX_MESSAGE)
    }
}

async fn retry_with_timeout<T, F: Future<Output = Result<T, Status>>>(
    attempt: impl FnMut() -> F,
) -> Result<T, Status> {
    let answer = tokio::time::timeout(TOOL_TIMEOUT, retry_while_unavailable(attempt)).await;
    answer.unwrap_or_else(|_| Err(Status::unavailable("long-term memory is not available")))
}
