//! Folds a run's events into one response. Nothing here does I/O.

mod item;
#[cfg(test)]
mod tests;
mod text;

use std::collections::HashMap;

use reins_proto::v1::run_event::Kind;
use reins_proto::v1::watch_run_response::Update;
use reins_proto::v1::{
    CallFinished, CallOpened, CallStatus, ModelReplied, PendingCall, PendingKind, RunAccepted,
    RunEnded, RunEvent, RunSpec, Usage,
};

pub(super) use self::item::{Item, Outcome, Phase, failure_code};
use self::text::Writing;
use super::ids::{PendingId, ResponseId};
use super::notice;

/// How much of a call's result a response shows. `ListRunEvents` has the whole.
const RESULT_BYTES: usize = 16 << 10;

/// What a stream has yet to be told. Each names an item by its index.
pub(super) enum Change {
    Began,
    Opened(usize),
    Grew(usize, String),
    Closed(usize),
    Ended,
}

#[derive(Default)]
pub(super) struct Output {
    pub id: ResponseId,
    /// The run's request, without its messages.
    pub spec: RunSpec,
    /// The last event that was taken.
    pub cursor: i64,
    pub items: Vec<Item>,
    pub changes: Vec<Change>,
    pub usage: Usage,
    pub outcome: Option<Outcome>,
    /// When the response began and when it ended, in seconds.
    pub created_at: i64,
    pub ended_at: Option<i64>,
    pub is_queued: bool,
    /// The calls of the pause that the response goes on from, and of the one that ends it.
    pub waited: Vec<PendingCall>,
    pub waiting: Vec<PendingCall>,
    /// Whether text is passed on while it is written.
    pub wants_deltas: bool,
    /// Where the console is.
    origin: String,
    is_structured: bool,
    spans_pauses: bool,
    has_answer: bool,
    /// The open calls that Reins makes, each with the request for its approval.
    calls: HashMap<String, (CallOpened, Option<String>)>,
    writing: Writing,
}

impl Output {
    pub fn new(id: ResponseId, origin: String) -> Self {
        Self { id, origin, ..Self::default() }
    }

    /// The items of all of a run's responses.
    pub fn of_whole_run(run_id: String, origin: String) -> Self {
        Self {
            spans_pauses: true,
            ..Self::new(ResponseId { run_id, ..ResponseId::default() }, origin)
        }
    }

    pub fn has_begun(&self) -> bool {
        self.created_at > 0
    }

    /// The events of a background response must be the same on every reading. A structured answer
    /// may yet be rejected.
    fn is_live(&self) -> bool {
        self.wants_deltas && !self.id.is_background && !self.is_structured
    }

    pub fn take(&mut self, update: Update) {
        match update {
            _ if self.outcome.is_some() => {}
            Update::Event(event) if event.sequence > self.cursor => self.take_event(event),
            Update::Event(_) => {}
            Update::Delta(delta) => self.take_delta(delta),
            Update::Reasoning(delta) => self.take_reasoning(delta),
        }
    }

    fn take_event(&mut self, RunEvent { sequence, time, kind }: RunEvent) {
        self.cursor = sequence;
        let (now, is_own) = (time.map_or(1, |time| time.seconds), sequence > self.id.after);
        match kind {
            Some(Kind::RunAccepted(accepted)) => self.accept(accepted, now),
            Some(Kind::RunResumed(_)) => self.is_queued = false,
            Some(Kind::CallOpened(call)) => {
                drop(self.calls.insert(call.call_id.clone(), (call, None)))
            }
            Some(Kind::InputRequested(input)) => {
                drop(input.pending.map(|call| self.calls.remove(&call.call_id)))
            }
            Some(Kind::CallFinished(finished)) => self.finish_call(finished, is_own),
            Some(Kind::RunPaused(pause)) if is_own => self.pause(pause.pending_calls, now),
            Some(Kind::RunPaused(pause)) if sequence == self.id.after => {
                self.note_approvals(&pause.pending_calls);
                self.waited = pause.pending_calls;
                self.begin(now);
            }
            _ if !is_own => {}
            Some(Kind::ModelReplied(reply)) => self.take_reply(reply),
            Some(Kind::SummaryWritten(summary)) => self.usage += summary.usage.unwrap_or_default(),
            Some(Kind::RunEnded(ended)) => self.take_ending(ended, now),
            _ => {}
        }
    }

    fn accept(&mut self, accepted: RunAccepted, now: i64) {
        self.id.run_id = accepted.run_id;
        self.spec = RunSpec {
            input: String::new(),
            history: Vec::new(),
            ..accepted.spec.unwrap_or_default()
        };
        self.is_structured = accepted.is_structured;
        self.is_queued = accepted.queued;
        if self.id.after == 0 {
            self.begin(now);
        }
    }

    fn begin(&mut self, now: i64) {
        self.created_at = now;
        self.changes.push(Change::Began);
    }

    fn take_reply(&mut self, reply: ModelReplied) {
        let message = reply.message.unwrap_or_default();
        self.usage += reply.usage.unwrap_or_default();
        self.has_answer = message.tool_calls.is_empty() && !self.is_structured;
        let text = if self.is_structured { "" } else { &message.text };
        self.finish_text(
            reply.step,
            text,
            if self.has_answer { Phase::Answer } else { Phase::Commentary },
        );
    }

    fn finish_call(&mut self, finished: CallFinished, is_own: bool) {
        let call = self.calls.remove(&finished.call_id);
        if !is_own {
            return;
        }
        let Some((CallOpened { tool: name, arguments, .. }, approval_id)) = call else {
            return;
        };
        self.usage += finished.usage.unwrap_or_default();
        let has_failed = !matches!(finished.status(), CallStatus::Succeeded | CallStatus::Deferred);
        let mut output = finished.output;
        if output.len() > RESULT_BYTES {
            let total = output.len();
            output.truncate(output.floor_char_boundary(RESULT_BYTES));
            output += &format!(" [cut from {total} bytes]");
        }
        let id = format!("mcp_{}_{}", self.id.run_id, self.cursor);
        self.add(Item::Call {
            id,
            name,
            arguments,
            result: if has_failed { Err(output) } else { Ok(output) },
            approval_id,
        });
    }

    /// A run pauses again after each call that is claimed or completed, while others still wait.
    fn pause(&mut self, calls: Vec<PendingCall>, now: i64) {
        let is_same = |a: &PendingCall, b: &PendingCall| {
            (&a.run_id, &a.call_id, a.kind) == (&b.run_id, &b.call_id, b.kind)
        };
        let has_new_call =
            calls.iter().any(|call| !self.waited.iter().any(|old| is_same(old, call)));
        if !has_new_call && calls.len() + self.id.answered > self.waited.len() {
            return;
        }
        self.note_approvals(&calls);
        if let Some(text) = notice::write(&calls, &self.id, &self.origin) {
            let id = format!("note_{}_{}", self.id.run_id, self.cursor);
            let index =
                self.open(Item::Message { id, text: text.clone(), phase: Phase::Commentary });
            self.changes.extend([Change::Grew(index, text), Change::Closed(index)]);
        }
        for (index, call) in calls.iter().enumerate() {
            let (id, name, arguments) =
                (self.pending_id(index), call.tool.clone(), call.arguments.clone());
            match call.kind() {
                PendingKind::Approval => {
                    self.add(Item::Approval { id: id.with(PendingId::APPROVAL), name, arguments })
                }
                PendingKind::Result => {
                    self.add(Item::Function {
                        id: id.with("fc"),
                        call_id: id.with(PendingId::CALL),
                        name,
                        arguments,
                    });
                }
                _ => {}
            }
        }
        if self.spans_pauses {
            // The next notice names the response that it ends.
            self.id.after = self.cursor;
            return;
        }
        self.waiting = calls;
        self.end(Outcome::Completed, now);
    }

    fn pending_id(&self, index: usize) -> PendingId {
        PendingId { run_id: self.id.run_id.clone(), pause: self.cursor, index }
    }

    fn note_approvals(&mut self, calls: &[PendingCall]) {
        for (index, call) in calls.iter().enumerate() {
            let id = self.pending_id(index).with(PendingId::APPROVAL);
            if call.kind() == PendingKind::Approval
                && call.run_id == self.id.run_id
                && let Some((_, approval_id)) = self.calls.get_mut(&call.call_id)
            {
                *approval_id = Some(id);
            }
        }
    }

    fn take_ending(&mut self, mut ended: RunEnded, now: i64) {
        let answer = std::mem::take(&mut ended.output);
        let outcome = Outcome::from(ended);
        match outcome {
            Outcome::Completed if !self.has_answer => self.finish_text(0, &answer, Phase::Answer),
            Outcome::Incomplete("max_output_tokens") if !self.id.is_background => {
                self.finish_text(0, &self.writing.text.clone(), Phase::CutShort);
            }
            _ => self.close_message(Phase::CutShort),
        }
        self.end(outcome, now);
    }

    fn end(&mut self, outcome: Outcome, now: i64) {
        self.outcome = Some(outcome);
        self.ended_at = Some(now);
        self.changes.push(Change::Ended);
    }

    fn open(&mut self, item: Item) -> usize {
        self.changes.push(Change::Opened(self.items.len()));
        self.items.push(item);
        self.items.len() - 1
    }

    fn add(&mut self, item: Item) {
        let index = self.open(item);
        self.changes.push(Change::Closed(index));
    }
}
