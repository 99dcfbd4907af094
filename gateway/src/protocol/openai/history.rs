//! Sorts a request's input into what was said before, the answers to a paused run, and the new message.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use reins_mesh::error::{self, invalid};
use reins_proto::v1::{EarlierMessage, Role, ToolCall};
use tonic::{Code, Status};

use super::client::Client;
use super::content::{Content, append};
use super::follower::Follower;
use super::ids::{self, PendingId, ResponseId};
use super::notice;
use super::output::{Item, Output};
use super::request::Input;

/// The runs that one request's references may name, and how many are read at once.
const MAX_REFERENCED_RUNS: usize = 256;
const READ_AT_ONCE: usize = 4;

#[derive(Default)]
pub(super) struct Messages {
    pub history: Vec<EarlierMessage>,
    pub answers: Vec<(PendingId, Answer)>,
    pub new: Content,
    /// The response that the last reply names, if that said that its run waits.
    pub waiting: Option<ResponseId>,
}

pub(super) enum Answer {
    Result(Content),
    Decision { approve: bool, reason: String },
}

impl Messages {
    pub async fn sort(client: &Arc<Client>, input: Vec<Input>) -> Result<Self, Status> {
        let mut sorted = Self::default();
        for input in resolve(client, input).await? {
            match input {
                Input::Message(message) => sorted.add(message),
                Input::Approval { id, approve, reason } => {
                    let id = PendingId::parse(PendingId::APPROVAL, &id);
                    let id = id.ok_or_else(|| {
                        invalid(
                            "spec.input",
                            "has an `approval_request_id` that Reins did not give",
                        )
                    })?;
                    sorted.answers.push((id, Answer::Decision { approve, reason }));
                }
                Input::Reference(_) => unreachable!("references have been resolved"),
            }
        }
        let earlier = sorted
            .history
            .iter()
            .rposition(|it| it.role() != Role::User)
            .map_or(0, |last| last + 1);
        for message in sorted.history.split_off(earlier) {
            sorted.new.add_text(&message.text);
            sorted.new.attachments.extend(message.attachments);
        }
        Ok(sorted)
    }

    fn add(&mut self, mut message: EarlierMessage) {
        match message.role() {
            Role::Assistant => {
                // The answers so far have had their reply.
                self.answers.clear();
                self.waiting = notice::take_reference(&mut message.text);
                if let Some(last) =
                    self.history.last_mut().filter(|last| last.role() == Role::Assistant)
                {
                    append(&mut last.text, &message.text);
                    return last.tool_calls.extend(message.tool_calls);
                }
            }
            Role::Tool => {
                if let Some(id) = PendingId::parse(PendingId::CALL, &message.call_id) {
                    let result = Content {
                        text: message.output.clone(),
                        attachments: message.attachments.clone(),
                    };
                    self.answers.push((id, Answer::Result(result)));
                }
            }
            _ => {}
        }
        self.history.push(message);
    }
}

/// Replaces each reference with the messages that its item stands for.
async fn resolve(client: &Arc<Client>, input: Vec<Input>) -> Result<Vec<Input>, Status> {
    let ids = input
        .iter()
        .filter_map(|input| if let Input::Reference(id) = input { Some(id) } else { None });
    let runs = ids
        .map(|id| ids::run_of(id).ok_or_else(|| no_such_item(id)))
        .collect::<Result<BTreeSet<_>, _>>()?;
    if runs.len() > MAX_REFERENCED_RUNS {
        let problem =
            format!("refers to over {MAX_REFERENCED_RUNS} responses; use `previous_response_id`");
        return Err(invalid("spec.input", problem));
    }
    let read = |run_id: String| async move {
        let output = Output::of_whole_run(run_id.clone(), client.origin());
        match Follower::new(client.clone(), output).catch_up().await {
            Err(status) if status.code() == Code::NotFound => Err(no_such_item(&run_id)),
            follower => Ok(follower?.output.items),
        }
    };
    let items: Vec<Item> =
        stream::iter(runs).map(read).buffer_unordered(READ_AT_ONCE).try_concat().await?;
    let mut items: HashMap<_, _> =
        items.into_iter().map(|item| (item.id().to_owned(), item)).collect();
    let mut resolved = Vec::new();
    for input in input {
        match input {
            // What only a live stream had, such as reasoning, is not there. A second reference adds nothing.
            Input::Reference(id) => {
                let item = items.remove(&id).or_else(|| items.remove(id.rsplit_once('_')?.0));
                resolved.extend(item.into_iter().flat_map(messages).map(Input::Message));
            }
            other => resolved.push(other),
        }
    }
    Ok(resolved)
}

fn messages(item: Item) -> Vec<EarlierMessage> {
    let said = EarlierMessage { role: Role::Assistant.into(), ..EarlierMessage::default() };
    let call = |id: &str, name: &str, arguments| {
        // A tool's name in the catalogue may be any text.
        let plain = name
            .chars()
            .take(64)
            .map(|c| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' });
        EarlierMessage {
            tool_calls: vec![ToolCall { id: id.into(), name: plain.collect(), arguments }],
            ..said.clone()
        }
    };
    match item {
        Item::Message { text, .. } => vec![EarlierMessage { text, ..said }],
        Item::Function { call_id, name, arguments, .. } => vec![call(&call_id, &name, arguments)],
        Item::Call { id, name, arguments, result, .. } => {
            let output = result.unwrap_or_else(|error| error);
            vec![
                call(&id, &name, arguments),
                EarlierMessage {
                    role: Role::Tool.into(),
                    call_id: id,
                    output,
                    ..Default::default()
                },
            ]
        }
        Item::Reasoning { .. } | Item::Approval { .. } => Vec::new(),
    }
}

fn no_such_item(id: &str) -> Status {
    error::status(Code::NotFound, "ITEM_NOT_FOUND", format!("this user has no item of {id:.80}"))
}
