//! Finds the run that a client's history ends with.
//!
//! A history has only what was said. The run's conversation also has the agent's calls, who has taken
//! over, the deferred calls, and the mark of untrusted content. So each run's `request_id` begins with
//! a digest of the messages that led to it, and the next request has those same messages.

use std::collections::BTreeMap;

use prost::Message;
use reins_proto::v1::{
    EarlierMessage, GetRunRequest, GetRunResponse, ListRunsRequest, ListRunsResponse, Role, Run,
    RunState,
};
use ring::digest::{Context, SHA256};
use tonic::{Code, Status};

use super::client::Client;
use super::request::Request;

/// How many answers to the same messages are compared, since a chat UI can go back to an older one.
const ALTERNATIVES: i32 = 4;

/// A digest of a request's messages, and of what else must stay the same within a chat.
#[derive(Clone)]
pub(super) struct Transcript(Context);

/// The last reply in a history.
pub(super) struct LastReply {
    /// What came before it, up to the user's message.
    pub transcript: Transcript,
    /// The run that was waiting when the user wrote that message.
    pub waiting_run: Option<String>,
    pub text: String,
}

impl Transcript {
    /// The start of a chat. An application's instructions are for one turn, and so may change.
    pub fn new(client: &Client, Request { spec, previous, .. }: &Request) -> Self {
        let setting = serde_json::json!([
            spec.agent,
            spec.conversation_id,
            previous.as_ref().map(ToString::to_string),
            BTreeMap::from_iter(&spec.variables),
            client.header("x-reins-roles"),
            (!client.holder.is_application()).then_some(&spec.instructions),
        ]);
        let mut digest = Context::new(&SHA256);
        digest.update(setting.to_string().as_bytes());
        Self(digest)
    }

    pub fn with(mut self, messages: &[EarlierMessage]) -> Self {
        for message in messages {
            self.0.update(&message.encode_length_delimited_to_vec());
        }
        self
    }

    /// The start of the `request_id` of a run that answers these messages.
    pub fn prefix(&self) -> String {
        format!("http:{}:", hex::encode(&self.0.clone().finish().as_ref()[..16]))
    }
}

impl LastReply {
    /// `history` is all that comes before the new message.
    pub fn of(
        history: &[EarlierMessage],
        start: &Transcript,
        waiting_run: Option<String>,
    ) -> Option<Self> {
        let reply = history.last().filter(|last| last.role() == Role::Assistant)?;
        let asked = history.iter().rposition(|message| message.role() == Role::User)?;
        let transcript = start.clone().with(&history[..=asked]);
        Some(Self { transcript, waiting_run, text: reply.text.clone() })
    }

    /// The user's run that gave this reply. There is none if the client has edited its history.
    pub async fn run(&self, client: &Client) -> Result<Option<Run>, Status> {
        let request = ListRunsRequest {
            page_size: ALTERNATIVES,
            request_id_prefix: self.transcript.prefix(),
            state: RunState::Succeeded.into(),
            on_behalf_of: client.on_behalf_of(),
            ..ListRunsRequest::default()
        };
        let listed = client.call::<ListRunsResponse>(&request).await?.runs;
        for run_id in listed.into_iter().map(|run| run.id).chain(self.waiting_run.clone()) {
            let request = GetRunRequest { run_id, on_behalf_of: client.on_behalf_of() };
            match client.call::<GetRunResponse>(&request).await {
                Ok(GetRunResponse { run: Some(run) }) if self.is_from(&run) => {
                    return Ok(Some(run));
                }
                Err(status) if status.code() != Code::NotFound => return Err(status),
                _ => {}
            }
        }
        Ok(None)
    }

    /// A stream has also shown what the model said in its earlier steps.
    fn is_from(&self, run: &Run) -> bool {
        let (text, answer) = (self.text.trim(), run.output.trim());
        !answer.is_empty() && (text == answer || run.turns > 1 && text.ends_with(answer))
    }
}
