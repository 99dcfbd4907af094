//! Sorts a request's input into what was said before, the answers to a paused run, and the new message.

use std::collections::{BTreeSet, HashMap, HashSet};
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
use super::transcript::{LastReply, Transcript};

/// The runs that one request's references may name, and how many are read at once.
const MAX_REFERENCED_RUNS: usize = 256;
const READ_AT_ONCE: usize = 4;

pub(super) struct Messages {
    pub history: Vec<EarlierMessage>,
    pub answers: Vec<(PendingId, Answer)>,
    pub new: Content,
    /// The last of the user's messages that make up `new`.
    pub last_text: String,
    /// The response that the last reply names, if that said that its run waits.
    pub waiting: Option<ResponseId>,
    pub transcript: Transcript,
    pub last_reply: Option<LastReply>,
}

pub(super) enum Answer {
    Result(Content),
    Decision { approve: bool, reason: String },
}

impl Messages {
    /// `start` is the transcript before any message.
    pub async fn sort(
        client: &Arc<Client>,
        input: Vec<Input>,
        start: Transcript,
    ) -> Result<Self, Status> {
        let Reading { mut history, answers, waiting, waited } =
            Reading::of(resolve(client, input).await?)?;
        let transcript = start.clone().with(&history);
        let earlier =
            history.iter().rposition(|it| it.role() != Role::User).map_or(0, |last| last + 1);
        let (mut new, mut last_text) = (Content::default(), String::new());
        for message in history.split_off(earlier) {
            new.add_text(&message.text);
            new.attachments.extend(message.attachments);
            last_text = message.text;
        }
        let last_reply = LastReply::of(&history, &start, waited.map(|id| id.run_id));
        Ok(Self { history, answers, new, last_text, waiting, transcript, last_reply })
    }
}

/// A request's input, before its new message is told apart from its history.
#[derive(Default)]
pub(super) struct Reading {
    pub history: Vec<EarlierMessage>,
    answers: Vec<(PendingId, Answer)>,
    /// The responses that the last reply names, and the one before it.
    waiting: Option<ResponseId>,
    waited: Option<ResponseId>,
}

impl Reading {
    /// A reference that has not been resolved adds nothing.
    pub fn of(input: Vec<Input>) -> Result<Self, Status> {
        let unknown =
            || invalid("spec.input", "has an `approval_request_id` that Reins did not give");
        let mut read = Self::default();
        for input in input {
            match input {
                Input::Message(message) => read.add(message),
                Input::Approval { id, approve, reason } => {
                    let id = PendingId::parse(PendingId::APPROVAL, &id).ok_or_else(unknown)?;
                    read.answers.push((id, Answer::Decision { approve, reason }));
                }
                Input::Reference(_) => {}
            }
        }
        make_calls_plain(&mut read.history);
        Ok(read)
    }

    fn add(&mut self, mut message: EarlierMessage) {
        match message.role() {
            Role::Assistant => {
                // The answers so far have had their reply.
                self.answers.clear();
                if self.history.last().is_some_and(|last| last.role() == Role::User) {
                    self.waited = self.waiting.take();
                }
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

/// Gives each call a name and an id that every model API takes. A tool's name in the catalogue may be
/// any text, and other servers write ids such as `functions.find:0`, or use one in every turn.
fn make_calls_plain(history: &mut [EarlierMessage]) {
    let plain = |text: &str| {
        let keep = |c: char| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' };
        String::from_iter(text.chars().take(64).map(keep))
    };
    let (mut taken, mut renamed) = (HashSet::new(), HashMap::new());
    let mut spare_ids = (0_u64..).map(|number| format!("renamed_{number}"));
    for message in history {
        if let Some(id) = renamed.remove(&message.call_id) {
            message.call_id = id;
        }
        for call in &mut message.tool_calls {
            call.name = plain(&call.name);
            if plain(&call.id) != call.id || taken.contains(&call.id) {
                let id = spare_ids.find(|id| !taken.contains(id)).expect("there is no last number");
                renamed.insert(std::mem::replace(&mut call.id, id.clone()), id);
            }
            taken.insert(call.id.clone());
        }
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
    let call = |id: &str, name, arguments| EarlierMessage {
        tool_calls: vec![ToolCall { id: id.into(), name, arguments }],
        ..said.clone()
    };
    match item {
        Item::Message { text, .. } => vec![EarlierMessage { text, ..said }],
        Item::Function { call_id, name, arguments, .. } => vec![call(&call_id, name, arguments)],
        Item::Call { id, name, arguments, result, .. } => {
            let output = result.unwrap_or_else(|error| error);
            vec![
                call(&id, name, arguments),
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
