//! The run's own part of the conversation, with every result whole.

use std::hash::{DefaultHasher, Hash, Hasher};

use reins_models::{Content, Message};
use reins_proto::v1::run_event::Kind;
use reins_proto::v1::{CallStatus, Role};

use super::Call;

#[derive(Clone, Debug, Default)]
pub struct History {
    /// A step's results are added together, in the order of their calls. So this is a valid
    /// history whenever no call is open.
    pub messages: Vec<Message>,
    /// The user's messages that have come since, and have yet to join them.
    pub inbox: Vec<Message>,
    /// The `request_id` of each message that has come.
    pub received: Vec<String>,
    /// The model's replies, with those that a fork has taken over.
    pub steps: usize,
    /// How many of them a fork has taken over.
    pub inherited_steps: usize,
    /// The answers that broke the output schema.
    pub rejected_answers: usize,
    /// The steps in a row, up to the latest, that had the same calls and the same results.
    pub repeats: usize,
    /// The size of all replies and results so far.
    pub bytes: usize,
    last_step_hash: Option<u64>,
    /// What the model reads with the user's message.
    note: Content,
}

impl History {
    pub(super) fn new(note: &str) -> Self {
        Self { note: note.into(), ..Self::default() }
    }

    pub(super) fn apply(&mut self, kind: &Kind) {
        match kind {
            Kind::RunAccepted(accepted) => {
                let content =
                    accepted.spec.as_ref().map(|it| Content::new(&it.input, &it.attachments));
                let (note, content) = (self.note.clone(), content.unwrap_or_default());
                self.messages.push(Message {
                    role: Role::User,
                    note,
                    content,
                    ..Message::default()
                });
            }
            Kind::Forked(forked) => {
                self.messages.extend(forked.messages.iter().map(Message::from));
                self.bytes += prost::Message::encoded_len(forked);
                self.steps = (forked.step - 1).max(0) as usize;
                self.inherited_steps = self.steps;
            }
            Kind::MessageReceived(received) => {
                self.inbox.extend(received.message.as_ref().map(Message::from));
                self.received.push(received.request_id.clone());
            }
            Kind::MessagesDelivered(_) => {
                self.messages.append(&mut self.inbox);
                self.last_step_hash = None;
                self.repeats = 0;
            }
            Kind::ModelReplied(reply) => {
                self.steps += 1;
                self.bytes += prost::Message::encoded_len(reply);
                self.messages.push(reply.message.as_ref().map(Message::from).unwrap_or_default());
            }
            Kind::CallFinished(finished) => self.bytes += finished.output.len(),
            Kind::AnswerRejected(rejection) => {
                self.rejected_answers += 1;
                self.messages.push(Message::user(&rejection.feedback));
            }
            _ => {}
        }
    }

    pub(super) fn push_results(&mut self, step: &[Call]) {
        let mut hasher = DefaultHasher::new();
        for (call, result) in step.iter().filter_map(|call| Some((call, call.result()?))) {
            (&call.tool, &call.arguments, result.output.text()).hash(&mut hasher);
            result
                .output
                .attachments()
                .iter()
                .for_each(|attachment| attachment.id.hash(&mut hasher));
            self.messages.push(Message {
                role: Role::Tool,
                content: result.output.clone(),
                call_id: call.id.as_str().into(),
                is_error: !matches!(result.status, CallStatus::Succeeded | CallStatus::Deferred),
                untrusted: result.untrusted,
                ..Message::default()
            });
        }
        let hash = Some(hasher.finish());
        self.repeats = if hash == self.last_step_hash { self.repeats + 1 } else { 1 };
        self.last_step_hash = hash;
    }
}
