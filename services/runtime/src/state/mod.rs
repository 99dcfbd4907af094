//! A run's state: its events, folded together. Each part applies the events that concern it.

mod agents;
mod calls;
mod context;
mod history;
mod lifecycle;
mod summary;
mod view;
pub mod wait;

use reins_proto::time;
use reins_proto::v1::run_event::Kind;
use reins_proto::v1::{CallStatus, ChildWaiting, Passage, RunEvent, RunResumed, RunSpec, Usage};

pub use self::agents::Agents;
pub use self::calls::{Call, CallRef, CallResult, Calls, Phase, Write};
pub use self::context::{ContextState, Overflow};
pub use self::history::History;
pub use self::lifecycle::{Lifecycle, MAX_CRASHES, Status};
use crate::metadata::RunMetadata;

const MAX_SOURCES: usize = 200;
const SILENT: &str = "the model made its calls and then said nothing, even when asked again";
const REWOUND: &str =
    "the database went back in time, so this run may have done more than it shows";

#[derive(Clone, Debug, Default)]
pub struct State {
    /// The number of the latest event.
    pub sequence: i64,
    pub spec: RunSpec,
    /// The person whose reply the run adds to its conversation, if that is what it is for.
    pub author: String,
    pub agents: Agents,
    pub lifecycle: Lifecycle,
    pub history: History,
    pub calls: Calls,
    pub context: ContextState,
    /// What the run and its finished children have consumed.
    pub usage: Usage,
    /// Whether the run has read untrusted content.
    pub untrusted: bool,
    pub warnings: Vec<String>,
    /// The passages that the run and its finished children have been given.
    pub sources: Vec<Passage>,
}

impl State {
    /// The state before any event.
    pub fn new(metadata: &RunMetadata) -> Self {
        Self {
            history: History::new(metadata.first_note()),
            untrusted: metadata.untrusted,
            ..Self::default()
        }
    }

    pub fn fold(metadata: &RunMetadata, events: &[RunEvent]) -> Self {
        let mut state = Self::new(metadata);
        events.iter().for_each(|event| state.apply(event));
        state
    }

    pub fn apply(&mut self, event: &RunEvent) {
        self.sequence = event.sequence;
        let Some(kind) = &event.kind else { return };
        let now = event.time.as_ref().map_or(self.lifecycle.last_event_at, time::millis);

        self.lifecycle.apply(kind, now, &self.calls);
        self.context.apply(kind, self.history.messages.len());
        self.agents.apply(kind);
        self.history.apply(kind);
        self.calls.apply(kind, event.sequence, now, self.untrusted);
        if let Some(step) = self.calls.take_finished_step() {
            self.history.push_results(step);
        }
        self.apply_to_totals(kind);
    }

    /// As [`Self::apply`], for a reader that needs no text of a tool's result.
    pub fn skim(&mut self, mut event: RunEvent) {
        if let Some(Kind::CallFinished(finished)) = &mut event.kind
            && finished.resolved_by.is_empty()
        {
            // The start of an error is the reason in the call's summary.
            let has_failed = finished.status() != CallStatus::Succeeded;
            let kept = if has_failed { summary::REASON_BYTES } else { 0 };
            finished.output.truncate(finished.output.floor_char_boundary(kept));
        }
        self.apply(&event);
    }

    fn apply_to_totals(&mut self, kind: &Kind) {
        match kind {
            Kind::RunAccepted(accepted) => {
                self.spec = accepted.spec.clone().unwrap_or_default();
                self.author.clone_from(&accepted.author);
            }
            Kind::ToolsResolved(tools) => self.warn(&tools.warnings),
            Kind::ContextAssembled(context) => {
                self.warn(context.report.as_ref().map_or(&[], |report| &report.warnings));
                self.cite(context.report.as_ref().map_or(&[], |report| &report.sources));
                self.untrusted |= context.untrusted;
            }
            Kind::SummaryWritten(summary) => self.usage += summary.usage.unwrap_or_default(),
            Kind::ModelReplied(reply) => {
                self.usage += reply.usage.unwrap_or_default();
                if reply
                    .message
                    .as_ref()
                    .is_some_and(|it| it.text.is_empty() && it.tool_calls.is_empty())
                {
                    self.warn(&[SILENT.into()]);
                }
            }
            Kind::ContextOverflowed(overflow) => self.usage += overflow.usage.unwrap_or_default(),
            Kind::CallFinished(finished) => {
                self.warn(&finished.warnings);
                self.cite(&finished.sources);
                self.usage += finished.usage.unwrap_or_default();
                self.untrusted |= finished.untrusted;
            }
            Kind::JournalRewound(_) => self.warn(&[REWOUND.into()]),
            Kind::RunEnded(ended) => self.usage = ended.usage.unwrap_or_default(),
            _ => {}
        }
    }

    fn warn(&mut self, warnings: &[String]) {
        for warning in warnings {
            if !self.warnings.contains(warning) {
                self.warnings.push(warning.clone());
            }
        }
    }

    fn cite(&mut self, passages: &[Passage]) {
        for passage in passages {
            if self.sources.len() < MAX_SOURCES && !self.sources.contains(passage) {
                self.sources.push(passage.clone());
            }
        }
    }

    /// Makes `kind` the next event.
    pub fn record(&mut self, kind: Kind, now: i64) -> RunEvent {
        let time = Some(time::timestamp(now));
        let event = RunEvent { sequence: self.sequence + 1, time, kind: Some(kind) };
        self.apply(&event);
        event
    }

    /// Records events from outside the loop, and resumes the run if it is paused.
    pub fn interrupt(&mut self, mut kinds: Vec<Kind>, now: i64) -> Vec<RunEvent> {
        if self.lifecycle.status == Status::Paused {
            kinds.push(Kind::RunResumed(RunResumed { taken_over: false }));
        }
        kinds.into_iter().map(|kind| self.record(kind, now)).collect()
    }

    /// Tells a run that one of its children has been interrupted. This is recorded even if the
    /// child is not known to wait, because a report that it waits may be on its way.
    pub fn wake_child(&mut self, child_id: &str, now: i64) -> Vec<RunEvent> {
        let call = self.calls.open().find(|(_, call)| call.child_id.as_deref() == Some(child_id));
        let Some(call_id) = call.map(|(_, call)| call.id.clone()) else { return Vec::new() };
        let goes_on = ChildWaiting { call_id, pending_calls: Vec::new() };
        self.interrupt(vec![Kind::ChildWaiting(goes_on)], now)
    }
}
