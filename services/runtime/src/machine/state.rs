//! A run's state: its events, folded together.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use reins_proto::time;
use reins_proto::v1::run_event::Kind;
use reins_proto::v1::{
    ApprovalDecided, CallFinished, CallOpened, CallStatus, ContextAssembled, Message, ModelReplied,
    PendingCall, PromptSize, Role, RunEnded, RunEvent, RunSpec, SummaryWritten, ToolsResolved,
    Usage,
};

use super::context::weight;
use super::{CallRef, Write, result};
use crate::charter::Charter;

/// How many owners in a row may die without the run getting any further.
pub const MAX_CRASHES: usize = 5;

#[derive(Clone, Debug, Default)]
pub struct State {
    pub sequence: i64,
    pub spec: RunSpec,
    pub queued: bool,
    pub paused: bool,
    pub cancelled_at: Option<i64>,
    pub ended: Option<RunEnded>,
    pub accepted_at: i64,
    pub last_event_at: i64,
    /// Milliseconds of work up to the last event. Queues, pauses and outages do not count.
    pub elapsed: i64,

    pub tools: Option<ToolsResolved>,
    /// Whether a compaction, which loses the prompt cache anyway, has freed discovery to choose
    /// anew, and then whether it has. It would choose the same again for the rest of the run.
    pub tools_renewed: Option<bool>,
    pub context: Option<ContextAssembled>,
    /// How many of `messages` the context was assembled from.
    pub context_covers: usize,
    /// A high estimate of the tokens in the messages after those.
    pub appended: usize,
    /// A summary that memory asked for and has not yet been given.
    pub summary: Option<SummaryWritten>,
    /// Whether the provider has refused a prompt since the last reply, and then whether a smaller
    /// context has been assembled.
    pub overflow: Option<bool>,
    pub reported: Option<PromptSize>,

    /// The run's own part of the conversation. A step's results join it together, in the order of
    /// their calls, so it is a valid history whenever no call is open.
    pub messages: Arc<Vec<Message>>,
    pub calls: Vec<Call>,
    pub turns: usize,
    pub usage: Usage,
    pub untrusted: bool,
    pub warnings: Vec<String>,

    pub rejected_answers: usize,
    /// Steps in a row with the same calls and results.
    pub repeats: usize,
    /// Owners that have died since the run last got anywhere.
    pub crashes: usize,
    /// How often the current step has been started over.
    pub restarts: i32,
    /// How often the database has gone back in time, and when the run last learnt of that.
    pub rewinds: i64,
    pub rewound_at: i64,
    /// The tools and arguments of writes that a person has since found to have had no effect.
    cleared: Vec<(String, String)>,

    note: String,
    result_bytes: usize,
    /// Calls before this index are finished, and their results are in `messages`.
    settled: usize,
    /// The calls of the last reply that are still to be answered in `messages`.
    expected: usize,
    last_step: u64,
}

#[derive(Clone, Debug)]
pub struct Call {
    pub id: String,
    pub tool: String,
    pub arguments: String,
    pub phase: Phase,
    /// The sequence number of the event that began the phase.
    pub since: i64,
    pub started_at: i64,
    /// Whether the run had read untrusted content when it made the call.
    pub after_untrusted: bool,
    /// What a person was last asked about the call.
    pub asked: Option<Box<PendingCall>>,
    /// The version of the tool for which approval was asked.
    pub tool_version: i64,
    pub decision: Option<ApprovalDecided>,
    pub dispatches: usize,
    /// Whether it may have been sent in events that the database has lost.
    pub may_have_run: bool,
    pub child_id: String,
}

#[derive(Clone, Debug)]
pub enum Phase {
    Open,
    AwaitingApproval,
    Dispatched {
        deadline: i64,
        write: Write,
    },
    OutcomeLost,
    Child {
        agent: String,
        waiting: Vec<PendingCall>,
    },
    /// Once the model has the whole output in `messages`, it is no longer kept here.
    Finished(CallFinished),
}

impl State {
    /// The state before any event. The model is shown up to `result_bytes` of each result.
    pub fn new(charter: &Charter, result_bytes: usize) -> Self {
        let (note, untrusted) = (charter.note.clone(), charter.untrusted);
        Self { note, untrusted, result_bytes, ..Self::default() }
    }

    pub fn fold(charter: &Charter, result_bytes: usize, events: &[RunEvent]) -> Self {
        let mut state = Self::new(charter, result_bytes);
        events.iter().for_each(|event| state.apply(event));
        state
    }

    /// Makes `kind` the next event.
    pub fn record(&mut self, kind: Kind, now: i64) -> RunEvent {
        let time = Some(time::timestamp(now));
        let event = RunEvent { sequence: self.sequence + 1, time, kind: Some(kind) };
        self.apply(&event);
        event
    }

    pub fn apply(&mut self, event: &RunEvent) {
        let now = event.time.as_ref().map_or(self.last_event_at, time::millis);
        if self.is_running() && !matches!(event.kind, Some(Kind::RunResumed(_))) {
            self.elapsed += (now - self.last_event_at).max(0);
        }
        (self.sequence, self.last_event_at) = (event.sequence, now);

        match &event.kind {
            Some(Kind::RunAccepted(accepted)) => {
                self.spec = accepted.spec.clone().unwrap_or_default();
                (self.queued, self.accepted_at) = (accepted.queued, now);
                let note = std::mem::take(&mut self.note);
                self.push(Message { note, ..user_message(&self.spec.input) });
            }
            Some(Kind::ToolsResolved(tools)) => {
                self.warn(&tools.warnings);
                (self.tools, self.tools_renewed) =
                    (Some(tools.clone()), self.tools_renewed.map(|_| true));
            }
            Some(Kind::ContextAssembled(context)) => {
                self.warn(context.report.as_ref().map_or(&[], |report| &report.warnings));
                self.untrusted |= context.untrusted;
                if context.report.as_ref().is_some_and(|report| report.compacted)
                    && self.tools.as_ref().is_some_and(|tools| tools.searchable)
                {
                    self.tools_renewed.get_or_insert(false);
                }
                (self.context, self.context_covers) = (Some(context.clone()), self.messages.len());
                (self.summary, self.overflow) = (None, self.overflow.map(|_| true));
                (self.reported, self.appended) = (None, 0);
            }
            Some(Kind::SummaryWritten(summary)) => {
                self.usage += summary.usage.unwrap_or_default();
                self.summary = Some(summary.clone());
            }
            Some(Kind::ModelReplied(reply)) => self.apply_reply(reply),
            Some(Kind::ContextOverflowed(overflow)) => {
                self.usage += overflow.usage.unwrap_or_default();
                (self.overflow, self.restarts) = (Some(false), self.restarts + 1);
            }
            Some(Kind::AnswerRejected(rejection)) => {
                self.rejected_answers += 1;
                self.push(user_message(&rejection.feedback));
            }
            Some(Kind::CallOpened(opened)) => self.open(opened),
            Some(Kind::CallFinished(finished)) => self.finish(finished),
            Some(Kind::JournalRewound(rewound)) => self.apply_rewind(rewound.count),
            Some(Kind::RunPaused(_)) => self.paused = true,
            Some(Kind::RunResumed(resumed)) => {
                (self.queued, self.paused, self.restarts) = (false, false, self.restarts + 1);
                self.crashes += usize::from(resumed.taken_over && !self.has_working_child());
            }
            Some(Kind::CancelRequested(_)) => self.cancelled_at = self.cancelled_at.or(Some(now)),
            Some(Kind::RunEnded(ended)) => {
                self.usage = ended.usage.unwrap_or_default();
                (self.ended, self.paused) = (Some(ended.clone()), false);
            }
            Some(kind) => {
                self.apply_to_call(kind);
            }
            None => {}
        }
    }

    fn apply_reply(&mut self, reply: &ModelReplied) {
        let (usage, message) = (reply.usage.unwrap_or_default(), reply.message.clone());
        let messages = self.messages.len() as i32;
        self.reported = Some(PromptSize { input_tokens: usage.input_tokens, messages });
        self.usage += usage;
        (self.turns, self.crashes, self.restarts, self.overflow) = (self.turns + 1, 0, 0, None);
        let message = message.unwrap_or_default();
        self.expected = message.tool_calls.len();
        self.push(message);
    }

    fn apply_rewind(&mut self, count: i64) {
        self.rewinds = count;
        self.rewound_at = self.last_event_at;
        self.cleared.clear();
        self.calls[self.settled..].iter_mut().for_each(|call| call.may_have_run = true);
        self.warn(&[
            "the database went back in time, so this run may have done more than it shows".into(),
        ]);
    }

    fn open(&mut self, opened: &CallOpened) {
        let is_cleared =
            |(tool, arguments): &(_, _)| (tool, arguments) == (&opened.tool, &opened.arguments);
        let may_have_run = self.rewinds > 0 && !self.cleared.iter().any(is_cleared);
        self.calls.push(Call {
            id: opened.call_id.clone(),
            tool: opened.tool.clone(),
            arguments: opened.arguments.clone(),
            phase: Phase::Open,
            since: self.sequence,
            started_at: self.last_event_at,
            after_untrusted: self.untrusted,
            asked: None,
            tool_version: 0,
            decision: None,
            dispatches: 0,
            may_have_run,
            child_id: String::new(),
        });
    }

    fn apply_to_call(&mut self, kind: &Kind) -> Option<()> {
        let now = self.last_event_at;
        match kind {
            Kind::ApprovalRequested(request) => {
                let pending = request.pending.clone()?;
                let call = self.enter(&pending.call_id, Phase::AwaitingApproval)?;
                (call.asked, call.tool_version) = (Some(pending.into()), request.tool_version);
                call.decision = None;
            }
            Kind::ApprovalDecided(decision) => {
                let call = self.enter(&decision.call_id, Phase::Open)?;
                (call.decision, call.started_at) = (Some(decision.clone()), now);
            }
            Kind::CallDispatched(dispatch) => {
                let deadline = time::millis(dispatch.deadline.as_ref()?);
                let write = Write {
                    timeout: Duration::from_millis((deadline - now).max(0) as u64),
                    repeatable: dispatch.repeatable,
                    approver_role: dispatch.approver_role.clone(),
                };
                self.enter(&dispatch.call_id, Phase::Dispatched { deadline, write })?.dispatches +=
                    1;
            }
            Kind::OutcomeLost(lost) => {
                let pending = lost.pending.clone()?;
                let call = self.enter(&pending.call_id, Phase::OutcomeLost)?;
                call.asked = Some(pending.into());
            }
            Kind::ChildStarted(child) => {
                let phase = Phase::Child { agent: child.agent.clone(), waiting: Vec::new() };
                self.enter(&child.call_id, phase)?.child_id.clone_from(&child.run_id);
            }
            Kind::ChildWaiting(child) => {
                let Phase::Child { agent, .. } = self.call(&child.call_id)?.phase.clone() else {
                    return None;
                };
                self.enter(
                    &child.call_id,
                    Phase::Child { agent, waiting: child.pending_calls.clone() },
                );
            }
            _ => {}
        }
        Some(())
    }

    fn finish(&mut self, finished: &CallFinished) {
        self.enter(&finished.call_id, Phase::Finished(finished.clone()));
        if finished.status() == CallStatus::Failed
            && !finished.resolved_by.is_empty()
            && let Some(call) = self.call(&finished.call_id).filter(|call| call.may_have_run)
        {
            self.cleared.push((call.tool.clone(), call.arguments.clone()));
        }
        self.warn(&finished.warnings);
        self.usage += finished.usage.unwrap_or_default();
        self.untrusted |= finished.untrusted;
        // The calls that a run sees out once it is stopping do not revive it.
        if self.crashes < MAX_CRASHES {
            self.crashes = 0;
        }
        let step_is_whole = self.calls.len() == self.settled + self.expected;
        if step_is_whole && self.open_calls().next().is_none() {
            self.close_step();
        }
    }

    /// Moves the results of the last reply's calls into the history.
    fn close_step(&mut self) {
        let (mut step, mut results) = (DefaultHasher::new(), Vec::new());
        for call in &mut self.calls[self.settled..] {
            let Phase::Finished(finished) = &mut call.phase else { continue };
            (&call.tool, &call.arguments, &finished.output).hash(&mut step);
            let text = result::cut(&call.tool, finished, self.result_bytes)
                .unwrap_or_else(|| std::mem::take(&mut finished.output));
            results.push(Message {
                role: Role::Tool.into(),
                text,
                call_id: call.id.clone(),
                is_error: finished.status() != CallStatus::Succeeded,
                untrusted: finished.untrusted,
                ..Message::default()
            });
        }
        results.into_iter().for_each(|result| self.push(result));
        self.repeats = if step.finish() == self.last_step { self.repeats + 1 } else { 1 };
        (self.last_step, self.settled, self.expected) = (step.finish(), self.calls.len(), 0);
    }

    fn enter(&mut self, call_id: &str, phase: Phase) -> Option<&mut Call> {
        let call = self.calls.iter_mut().rfind(|call| call.id == call_id)?;
        (call.phase, call.since) = (phase, self.sequence);
        Some(call)
    }

    fn push(&mut self, message: Message) {
        self.appended += weight(&message);
        Arc::make_mut(&mut self.messages).push(message);
    }

    fn warn(&mut self, warnings: &[String]) {
        for warning in warnings {
            if !self.warnings.contains(warning) {
                self.warnings.push(warning.clone());
            }
        }
    }

    /// The tools that the model must go on being offered, if they are chosen.
    pub fn pinned_tools(&self) -> Option<&ToolsResolved> {
        self.tools.as_ref().filter(|_| self.tools_renewed != Some(false))
    }

    pub fn is_running(&self) -> bool {
        self.sequence > 0 && !self.queued && !self.paused && self.ended.is_none()
    }

    /// Such a parent is not blamed when its owner dies: the child counts for itself.
    pub fn has_working_child(&self) -> bool {
        self.open_calls().any(|(_, call)| !call.child_id.is_empty() && call.pending().is_empty())
    }

    pub fn call(&self, id: &str) -> Option<&Call> {
        self.calls.iter().rfind(|call| call.id == id)
    }

    pub fn open_calls(&self) -> impl Iterator<Item = (CallRef, &Call)> {
        (self.calls.iter().enumerate().skip(self.settled))
            .filter(|(_, call)| call.result().is_none())
            .map(|(index, call)| (CallRef { index, since: call.since }, call))
    }

    /// The calls that wait for a person, here or in a child.
    pub fn pending_calls(&self) -> Vec<PendingCall> {
        self.open_calls().flat_map(|(_, call)| call.pending()).cloned().collect()
    }
}

impl Call {
    pub fn result(&self) -> Option<&CallFinished> {
        match &self.phase {
            Phase::Finished(finished) => Some(finished),
            _ => None,
        }
    }

    pub fn pending(&self) -> &[PendingCall] {
        match (&self.phase, &self.asked) {
            (Phase::AwaitingApproval | Phase::OutcomeLost, Some(own)) => std::slice::from_ref(own),
            (Phase::Child { waiting, .. }, _) => waiting,
            _ => &[],
        }
    }
}

fn user_message(text: &str) -> Message {
    Message { role: Role::User.into(), text: text.to_owned(), ..Message::default() }
}
