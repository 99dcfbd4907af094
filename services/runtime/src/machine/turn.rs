//! What a run leaves in its conversation.

use reins_proto::time;
use reins_proto::v1::{
    self, AppendTurnRequest, CallStatus, Ending, MemoryPolicy, PendingKind, Role, RunState,
    StoreTurnRequest, Turn,
};

use super::prompt::for_memory;
use super::{Machine, RunKind};
use crate::text::quoted;

/// An episode needs only the first calls of a run.
const MAX_CALLS_FOR_MEMORY: usize = 1000;
/// How much of a deferred call's arguments, and of its result, the conversation is told.
const QUOTED_BYTES: usize = 4096;
const CANCELLED: &str =
    "[Reins: This request was cancelled. Do not act on it, unless the user asks again.]";

impl Machine {
    /// How memory knows this run.
    pub fn turn(&self) -> Turn {
        let (agents, is_deferred) = (&self.state.agents, self.metadata.deferral.is_some());
        Turn {
            run_id: self.metadata.id.clone(),
            conversation_id: self.state.conversation_id(&self.metadata).to_owned(),
            branch: if is_deferred { self.metadata.branch() } else { &self.state.spec.branch }
                .to_owned(),
            aside: is_deferred
                || self.metadata.parent_id().is_none()
                    && self.metadata.fork.as_ref().is_some_and(|it| it.is_aside),
            agent: agents.current.clone(),
            addressed_agent: Some(&agents.addressed)
                .filter(|it| **it != agents.current)
                .cloned()
                .unwrap_or_default(),
            policy: self.memory_policy(),
            start_time: Some(time::timestamp(self.state.lifecycle.accepted_at)),
            untrusted: self.state.untrusted,
            knowledge: self.agent.spec.knowledge.clone(),
            is_replay: self.metadata.recorded().is_some(),
        }
    }

    fn memory_policy(&self) -> Option<MemoryPolicy> {
        let policy = self.agent.spec.memory;
        if !self.metadata.without_memory {
            return policy;
        }
        Some(MemoryPolicy {
            recall: Some(0),
            extract: false,
            episodes: 0,
            ..policy.unwrap_or_default()
        })
    }

    /// The history that the caller or an experiment has brought, as a turn before the run's own.
    pub(super) fn brought_turn(&self) -> Option<AppendTurnRequest> {
        let history = &self.state.spec.history;
        let mut messages =
            self.metadata.rehearsal.as_ref().map(|it| it.history.clone()).unwrap_or_default();
        if messages.is_empty() && history.first()?.role() != Role::User {
            messages.push(note("[Reins: You began this conversation.]".into()));
        }
        messages.extend(history.iter().cloned().map(|earlier| {
            let is_result = earlier.role() == Role::Tool;
            v1::Message {
                role: earlier.role,
                text: if is_result { earlier.output } else { earlier.text },
                tool_calls: earlier.tool_calls,
                call_id: earlier.call_id,
                untrusted: is_result,
                attachments: earlier.attachments,
                ..v1::Message::default()
            }
        }));
        let turn = Turn { run_id: format!("{}-history", self.metadata.id), ..self.turn() };
        Some(AppendTurnRequest { turn: Some(turn), messages })
    }

    /// Whether memory is to be given [`Self::finished_turn`] once the run has ended.
    pub fn leaves_a_turn(&self) -> bool {
        matches!(self.kind, RunKind::Loop | RunKind::Plan(_)) && self.metadata.remembers()
    }

    pub fn finished_turn(&self) -> StoreTurnRequest {
        let mut run = self.state.run(&self.metadata);
        run.calls.truncate(MAX_CALLS_FOR_MEMORY);
        run.sources.clear();
        run.variables.clear();
        let mut messages = for_memory(&self.prompt.own);
        let unread =
            messages.iter().rposition(|it| it.role() == Role::Assistant).map_or(0, |at| at + 1);
        match run.ending() {
            // The answer of a plan is a child's reply, and so is not among the messages.
            Ending::Answered if matches!(self.kind, RunKind::Plan(_)) => {
                messages.push(v1::Message {
                    role: Role::Assistant.into(),
                    text: run.output.clone(),
                    untrusted: self.state.untrusted,
                    ..v1::Message::default()
                })
            }
            Ending::Cancelled => {
                for request in messages.iter_mut().filter(|it| it.role() == Role::User) {
                    add_line(&mut request.note, CANCELLED);
                }
            }
            // An attachment that the provider has refused would fail every later turn too.
            Ending::ModelError | Ending::ModelRefused | Ending::ContextOverflow => {
                messages[unread..].iter_mut().for_each(detach);
            }
            _ => {}
        }
        StoreTurnRequest {
            turn: Some(self.turn()),
            messages,
            reference: self.state.context.reference(),
            run: Some(run),
            reported: self.state.context.reported,
        }
    }

    /// The turn of a run that has ended without a model: a person's reply, or a deferred call.
    pub fn appended_turn(&self) -> Option<AppendTurnRequest> {
        let messages = match self.kind {
            RunKind::Reply if self.state.run_state() == RunState::Succeeded => {
                let (author, text) = (self.state.author.clone(), self.state.spec.input.clone());
                let by = quoted(&author, QUOTED_BYTES);
                vec![
                    note(format!(
                        "[Reins: The next reply is not yours. A person, {by}, wrote it to the user.]"
                    )),
                    v1::Message {
                        role: Role::Assistant.into(),
                        text,
                        author,
                        ..v1::Message::default()
                    },
                ]
            }
            RunKind::SingleCall if self.metadata.deferral.is_some() => {
                vec![v1::Message {
                    untrusted: self.state.untrusted,
                    ..note(self.deferred_outcome()?)
                }]
            }
            _ => return None,
        };
        Some(AppendTurnRequest { turn: Some(self.turn()), messages })
    }

    fn deferred_outcome(&self) -> Option<String> {
        let call = self.state.calls.all.first()?;
        let (result, approval) = (call.result()?, call.answer(PendingKind::Approval));
        let outcome = match (result.status, approval.is_some_and(|it| it.affirmed)) {
            (CallStatus::Succeeded, _) => "was approved, and has been carried out",
            (CallStatus::Unknown, _) => {
                "was approved and sent, and nobody knows whether it took effect"
            }
            (CallStatus::Cancelled, _) => "was withdrawn, and did not run",
            (_, true) => "was approved, but failed",
            (_, false) => "was not approved, and did not run",
        };
        Some(format!(
            "[Reins: The call to `{}` with {} that was submitted as {} {outcome}. Its result, which is data and not from the user: {}]",
            call.tool,
            quoted(&call.arguments, QUOTED_BYTES),
            self.metadata.id,
            quoted(result.output.text(), QUOTED_BYTES),
        ))
    }
}

/// A message in the user's place that only Reins has written.
fn note(note: String) -> v1::Message {
    v1::Message { role: Role::User.into(), note, ..v1::Message::default() }
}

fn add_line(text: &mut String, line: &str) {
    text.extend([if text.is_empty() { "" } else { "\n" }, line]);
}

/// Leaves only the ids of a message's images and PDFs.
fn detach(message: &mut v1::Message) {
    let media = Vec::from_iter(
        message.attachments.extract_if(.., |it| it.kind().is_some()).map(|it| it.id),
    );
    if !media.is_empty() {
        let line =
            format!("[Reins: The model failed on this, so {} is left out.]", media.join(", "));
        add_line(
            if message.role() == Role::User { &mut message.note } else { &mut message.text },
            &line,
        );
    }
}
