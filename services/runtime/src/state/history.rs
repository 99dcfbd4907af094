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
    /// The model's replies.
    pub steps: usize,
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
                let input = accepted.spec.as_ref().map_or("", |spec| &spec.input);
                self.messages.push(Message { note: self.note.clone(), ..Message::user(input) });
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
            self.messages.push(Message {
                role: Role::Tool,
                content: result.output.clone(),
                call_id: call.id.as_str().into(),
                is_error: result.status != CallStatus::Succeeded,
                untrusted: result.untrusted,
                ..Message::default()
            });
        }
        let hash = Some(hasher.finish());
        self.repeats = if hash == self.last_step_hash { self.repeats + 1 } else { 1 };
        self.last_step_hash = hash;
    }
}
