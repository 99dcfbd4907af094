//! The messages of turns that memory does not have yet: for their user, and for an approver.

use std::sync::Arc;

use reins_mesh::{error, page};
use reins_proto::v1::conversation_service_client::ConversationServiceClient;
use reins_proto::v1::run_event::Kind;
use reins_proto::v1::{
    self, Caller, CannedResult, ConversationMessage, ListCallMessagesRequest,
    ListCallMessagesResponse, ListConversationMessagesRequest, ListConversationMessagesResponse,
    PendingCall, Role, RunState,
};
use reins_proto::{role, time};
use tonic::{Code, Status};

use super::{Api, no_such_run};
use crate::metadata::RunMetadata;

/// What the messages of unfinished turns may take of a page.
const PAGE_BYTES: usize = 1 << 20;
/// The prefixes of the results of the model's own searches.
const SEARCH_RESULTS: [&str; 3] = ["<memories>\n", "<episodes>\n", "<documents>\n"];

impl Api {
    /// A turn that is merely at work is left out, since its caller follows it as a run.
    pub(super) async fn waiting_messages(
        &self,
        caller: &Caller,
        conversation_id: &str,
        branch: &str,
    ) -> Result<Vec<ConversationMessage>, Status> {
        let unfinished =
            self.runtime.journal.conversation(caller, conversation_id).await?.unfinished;
        let waiting = unfinished.into_iter().skip_while(|run| run.state() != RunState::Waiting);
        let is_meant =
            |run: &v1::Run| branch.is_empty() || run.branch.is_empty() || run.branch == branch;
        self.messages_of(&caller.tenant, waiting.filter(is_meant).map(|run| run.id).collect()).await
    }

    pub(super) async fn call_messages(
        &self,
        person: &Caller,
        request: ListCallMessagesRequest,
    ) -> Result<ListCallMessagesResponse, Status> {
        let journal = &self.runtime.journal;
        let (root, call) = self.call_to_decide(person, &request.run_id, &request.call_id).await?;
        let may_look = person.user != call.user || person.has_role(role::ADMIN);
        let lookups = match may_look && request.page_token.is_empty() {
            true => self.lookups_of(&call).await?,
            false => Vec::new(),
        };
        let Some(conversation_id) = journal.conversation_of(&root.id).await? else {
            return Ok(ListCallMessagesResponse { lookups, ..Default::default() });
        };
        let source = root.deferral.as_ref().map_or(&root.id, |deferral| &deferral.run_id);
        // The token says whether the turn that made the call has been shown, and then holds memory's.
        let token: String = page::after(&request.page_token)?.unwrap_or_default();
        let (was_shown, page_token) = token.split_once(' ').unwrap_or_default();
        let asked = ListConversationMessagesRequest {
            conversation_id: conversation_id.clone(),
            branch: root.branch().to_owned(),
            page_size: 1000,
            page_token: page_token.into(),
            on_behalf_of: None,
        };
        let mut memory = ConversationServiceClient::new(self.runtime.memory.clone())
            .max_decoding_message_size(reins_mesh::MAX_MESSAGE);
        let ListConversationMessagesResponse { mut messages, next_page_token } =
            match memory.list_conversation_messages(reins_mesh::request(&root.caller, asked)).await
            {
                Err(status) if status.code() == Code::NotFound => Default::default(),
                page => page?.into_inner(),
            };
        let is_shown = was_shown == "true" || messages.iter().any(|it| it.run_id == *source);
        let next_page_token = if next_page_token.is_empty() {
            let unfinished = journal.conversation(&root.caller, &conversation_id).await?.unfinished;
            let is_alike = |run: &v1::Run| ["", root.branch()].contains(&run.branch.as_str());
            let mut ids = Vec::from_iter(unfinished.into_iter().filter(is_alike).map(|run| run.id));
            ids.retain(|id| messages.iter().all(|it| it.run_id != *id));
            if !is_shown && !ids.contains(source) {
                ids.insert(0, source.clone());
            }
            messages.extend(self.messages_of(&person.tenant, ids).await?);
            String::new()
        } else {
            page::token(format!("{is_shown} {next_page_token}"))
        };
        messages.iter_mut().flat_map(|it| &mut it.message).for_each(withhold_recalled);
        Ok(ListCallMessagesResponse { messages, next_page_token, lookups })
    }

    /// What the rules saw when they last asked for the call's approval.
    async fn lookups_of(&self, call: &PendingCall) -> Result<Vec<CannedResult>, Status> {
        let lookups = self.runtime.journal.find_last(&call.run_id, |event| match event.kind? {
            Kind::ApprovalRequested(it) if it.pending.as_ref()?.call_id == call.call_id => {
                Some(it.lookups)
            }
            _ => None,
        });
        Ok(lookups.await?.unwrap_or_default())
    }

    /// A waiting call and its top-level run, if `person` may decide the call or may see the run.
    pub(super) async fn call_to_decide(
        &self,
        person: &Caller,
        run_id: &str,
        call_id: &str,
    ) -> Result<(Arc<RunMetadata>, PendingCall), Status> {
        let journal = &self.runtime.journal;
        let pending = journal.pending_in(&person.tenant, run_id).await?;
        let mut meant = pending.iter().filter(|call| call_id.is_empty() || call.call_id == call_id);
        let call = meant.find(|call| person.may_complete(call) || person.may_see(&call.user));
        let call = call.ok_or_else(|| no_such_call(run_id))?;
        let root = journal.record(&person.tenant, &call.root_run_id).await?;
        Ok((root.ok_or_else(|| no_such_run(run_id))?.metadata, call.clone()))
    }

    async fn messages_of(
        &self,
        tenant: &str,
        run_ids: Vec<String>,
    ) -> Result<Vec<ConversationMessage>, Status> {
        let (journal, mut all) = (&self.runtime.journal, Vec::new());
        for run_id in &run_ids {
            let Some(record) = journal.record(tenant, run_id).await? else { continue };
            let state = journal.state(&record.metadata).await?;
            if !state.spec.tool.is_empty() {
                continue;
            }
            let history = state.history.messages.iter().chain(&state.history.inbox);
            let share = PAGE_BYTES / run_ids.len() / history.clone().count();
            for mut message in history.map(v1::Message::from) {
                if !state.author.is_empty() {
                    message = v1::Message {
                        role: Role::Assistant.into(),
                        text: message.text,
                        author: state.author.clone(),
                        ..Default::default()
                    };
                }
                message.provider_data = None;
                let room = share / (1 + message.tool_calls.len());
                let arguments = message.tool_calls.iter_mut().map(|call| &mut call.arguments);
                arguments.chain([&mut message.text]).for_each(|text| cut(text, room));
                all.push(ConversationMessage {
                    run_id: run_id.clone(),
                    message: Some(message),
                    create_time: Some(time::timestamp(state.lifecycle.accepted_at)),
                    state: Some(state.run_state())
                        .filter(|it| !it.is_final())
                        .unwrap_or_default()
                        .into(),
                });
            }
        }
        Ok(all)
    }
}

/// A text is cut between words, so that the start of a secret does not pass the output filter.
fn cut(text: &mut String, bytes: usize) {
    if text.len() > bytes {
        let kept = &text[..text.floor_char_boundary(bytes)];
        text.truncate(kept.trim_end_matches(|c: char| c.is_ascii_graphic()).len());
        *text += "[cut until the turn has ended]";
    }
}

/// What was recalled comes from other conversations, or from documents that need a role.
fn withhold_recalled(message: &mut v1::Message) {
    let own = message.note.lines().filter(|line| line.starts_with("[Reins:"));
    message.note = Vec::from_iter(own).join("\n");
    if message.role() == Role::Tool && SEARCH_RESULTS.iter().any(|it| message.text.starts_with(it))
    {
        message.text = "[what a search of memory or documents found]".into();
    }
}

fn no_such_call(run_id: &str) -> Status {
    let run_id = &run_id[..run_id.floor_char_boundary(80)];
    let message =
        format!("no such call waits for this caller in a run {run_id:?}; see `reins runs pending`");
    error::status(Code::NotFound, "CALL_NOT_FOUND", message)
}
