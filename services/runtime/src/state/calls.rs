//! A run's tool calls, and the phase that each is in.

use std::collections::HashMap;
use std::time::Duration;

use reins_models::Content;
use reins_proto::time;
use reins_proto::v1::run_event::Kind;
use reins_proto::v1::{
    CallDispatched, CallOpened, CallStatus, CannedResult, PendingCall, PendingKind,
};

use super::wait::{Answer, Wait};

#[derive(Clone, Debug, Default)]
pub struct Calls {
    /// In the order in which they were opened.
    pub all: Vec<Call>,
    /// The index of the latest call with each id.
    by_id: HashMap<String, usize>,
    /// The index of the first call of the last reply, and how many calls that reply made.
    step_start: usize,
    step_size: usize,
    /// How often the database has gone back in time, and when the run last learnt of that.
    pub rewinds: i64,
    pub rewound_at: i64,
    /// The tools and arguments of writes that a person has since found to have had no effect.
    cleared: Vec<(String, String)>,
}

#[derive(Clone, Debug, Default)]
pub struct Call {
    pub id: String,
    pub tool: String,
    pub arguments: String,
    pub phase: Phase,
    /// The sequence number of the event that began the phase.
    pub since: i64,
    /// When it was opened or, if it had to wait, approved.
    pub started_at: i64,
    /// Whether the run had read untrusted content when it made the call.
    pub after_untrusted: bool,
    /// Each time that it has waited for a person, the latest last.
    pub waits: Vec<Wait>,
    /// How often it has been sent as a write, or claimed by the caller as one.
    pub dispatches: usize,
    /// Whether it may have been sent in events that the database has lost.
    pub may_have_run: bool,
    pub child_id: Option<String>,
    pub deferred_run_id: Option<String>,
    /// The run on another branch whose result it was given.
    pub replayed_from: Option<String>,
    /// The tool whose read found out what became of it.
    pub settled_by: Option<String>,
    /// As in its dispatch.
    pub digest: Vec<u8>,
}

#[derive(Clone, Debug, Default)]
pub enum Phase {
    /// It is to be authorised.
    #[default]
    Open,
    /// The last of its waits has no answer yet.
    Waiting,
    Dispatched {
        deadline: i64,
        write: Write,
    },
    /// It is a write in doubt, and reads are finding out what became of it.
    Settling {
        deadline: i64,
        write: Write,
        reason: String,
        reads: u32,
    },
    /// A child run performs it. `waiting` has the calls in that child that wait for a person.
    Child {
        agent: String,
        waiting: Vec<PendingCall>,
    },
    Finished(CallResult),
}

/// How a write is to be sent.
#[derive(Clone, Debug, Default)]
pub struct Write {
    pub timeout: Duration,
    /// Whether it may be sent again under the same idempotency key.
    pub repeatable: bool,
    /// Who resolves it if its outcome is lost, unless its approval named another role.
    pub approver_role: String,
    /// Set if a read can settle it, to how long its API may take to show it.
    pub settle_grace: Option<Duration>,
    /// What its dispatch records of the decision.
    pub call_digest: Vec<u8>,
    pub lookups: Vec<CannedResult>,
}

#[derive(Clone, Debug)]
pub struct CallResult {
    pub status: CallStatus,
    pub output: Content,
    pub untrusted: bool,
    /// When the call finished.
    pub at: i64,
}

/// A call in one particular phase, so that an answer to an earlier phase is seen to be stale.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CallRef {
    pub index: usize,
    pub since: i64,
}

impl Calls {
    /// `untrusted` says whether the run had read untrusted content before the event.
    pub(super) fn apply(&mut self, kind: &Kind, sequence: i64, now: i64, untrusted: bool) {
        match kind {
            Kind::ModelReplied(reply) => {
                self.step_size = reply.message.as_ref().map_or(0, |reply| reply.tool_calls.len());
            }
            Kind::CallOpened(CallOpened { call_id, tool, arguments }) => {
                self.by_id.insert(call_id.clone(), self.all.len());
                self.all.push(Call {
                    id: call_id.clone(),
                    tool: tool.clone(),
                    arguments: arguments.clone(),
                    since: sequence,
                    started_at: now,
                    after_untrusted: untrusted,
                    may_have_run: self.rewinds > 0
                        && !self.cleared.iter().any(|it| (&it.0, &it.1) == (tool, arguments)),
                    ..Call::default()
                });
            }
            Kind::JournalRewound(rewound) => {
                self.rewinds = rewound.count;
                self.rewound_at = now;
                self.cleared.clear();
                self.all[self.step_start..].iter_mut().for_each(|call| call.may_have_run = true);
            }
            _ => {
                let Some(id) = call_id(kind) else { return };
                let Some(call) = self.by_id.get(id).map(|index| &mut self.all[*index]) else {
                    return;
                };
                call.since = sequence;
                call.apply(kind, now);
                let finding = call.answer(PendingKind::UnknownOutcome);
                if call.may_have_run && finding.is_some_and(|finding| !finding.affirmed) {
                    self.cleared.push((call.tool.clone(), call.arguments.clone()));
                }
            }
        }
    }

    /// The calls of the last reply, once, when all of them have finished.
    pub(super) fn take_finished_step(&mut self) -> Option<&[Call]> {
        let step = self.step_start..self.step_start + self.step_size;
        if step.is_empty() || step.end != self.all.len() || self.any_open() {
            return None;
        }
        self.step_start = step.end;
        self.step_size = 0;
        Some(&self.all[step])
    }

    pub fn get(&self, id: &str) -> Option<&Call> {
        self.by_id.get(id).map(|index| &self.all[*index])
    }

    /// The calls that have no result yet.
    pub fn open(&self) -> impl Iterator<Item = (CallRef, &Call)> {
        (self.all.iter().enumerate().skip(self.step_start))
            .filter(|(_, call)| call.result().is_none())
            .map(|(index, call)| (CallRef { index, since: call.since }, call))
    }

    pub fn any_open(&self) -> bool {
        self.open().next().is_some()
    }

    pub fn has_working_child(&self) -> bool {
        self.open().any(|(_, call)| call.child_id.is_some() && call.pending().is_empty())
    }

    /// Whether the run's only work is to settle writes, which takes the place of waiting for a person.
    pub fn only_settles(&self) -> bool {
        let is_settling = |call: &Call| matches!(call.phase, Phase::Settling { .. });
        self.open().any(|(_, call)| is_settling(call))
            && self.open().all(|(_, call)| is_settling(call) || !call.pending().is_empty())
    }

    /// Whether an owner's death counts against this run. It counts against a working child
    /// instead, and not at all while the run only waits to settle writes.
    pub fn may_have_crashed_owner(&self) -> bool {
        !self.has_working_child() && !self.only_settles()
    }

    /// The calls that wait for a person, here or in a child.
    pub fn pending(&self) -> impl Iterator<Item = &PendingCall> {
        self.open().flat_map(|(_, call)| call.pending())
    }
}

/// The call whose phase an event changes.
fn call_id(kind: &Kind) -> Option<&str> {
    Some(match kind {
        Kind::ApprovalDecided(decision) => &decision.call_id,
        Kind::ConsentDecided(decision) => &decision.call_id,
        Kind::CallDispatched(dispatch) => &dispatch.call_id,
        Kind::SettlingStarted(started) => &started.call_id,
        Kind::SettlingRead(read) => &read.call_id,
        Kind::ChildStarted(child) => &child.call_id,
        Kind::ChildWaiting(child) => &child.call_id,
        Kind::CallFinished(finished) => &finished.call_id,
        kind => &Wait::request_in(kind)?.call_id,
    })
}

impl Call {
    fn apply(&mut self, kind: &Kind, now: i64) {
        if let Some(wait) = Wait::opened_by(kind) {
            // The registry has stopped a write that needs an approval or a consent after all.
            if matches!(self.phase, Phase::Dispatched { .. })
                && wait.request.kind() != PendingKind::UnknownOutcome
            {
                self.dispatches -= 1;
            }
            self.waits.push(wait);
            self.phase = Phase::Waiting;
        }
        if let Some((answer, wait)) = Answer::given_by(kind).zip(self.waits.last_mut()) {
            wait.answer = Some(answer);
        }
        match kind {
            Kind::ApprovalDecided(_) | Kind::ConsentDecided(_) => {
                self.phase = Phase::Open;
                self.started_at = now;
            }
            Kind::CallDispatched(CallDispatched {
                deadline,
                repeatable,
                approver_role,
                call_digest,
                settle_grace,
                ..
            }) => {
                let deadline = deadline.as_ref().map_or(now, time::millis);
                let timeout = Duration::from_millis((deadline - now).max(0) as u64);
                let write = Write {
                    timeout,
                    repeatable: *repeatable,
                    approver_role: approver_role.clone(),
                    settle_grace: time::duration(*settle_grace),
                    ..Write::default()
                };
                self.phase = Phase::Dispatched { deadline, write };
                self.dispatches += 1;
                if !call_digest.is_empty() {
                    self.digest.clone_from(call_digest);
                }
            }
            Kind::SettlingStarted(started) => {
                if let Phase::Dispatched { deadline, write } = self.phase.clone() {
                    self.phase = Phase::Settling {
                        deadline,
                        write,
                        reason: started.reason.clone(),
                        reads: 0,
                    };
                }
            }
            Kind::SettlingRead(_) => {
                if let Phase::Settling { reads, .. } = &mut self.phase {
                    *reads += 1;
                }
            }
            Kind::ChildStarted(child) => {
                self.phase = Phase::Child { agent: child.agent.clone(), waiting: Vec::new() };
                self.child_id = Some(child.run_id.clone());
            }
            Kind::ChildWaiting(child) => {
                if let Phase::Child { waiting, .. } = &mut self.phase {
                    waiting.clone_from(&child.pending_calls);
                }
            }
            Kind::CallClaimed(_) => self.dispatches += 1,
            Kind::CallFinished(finished) => {
                self.phase = Phase::Finished(CallResult {
                    status: finished.status(),
                    output: Content::new(&finished.output, &finished.attachments),
                    untrusted: finished.untrusted,
                    at: now,
                });
                self.settled_by = Some(finished.settled_by.clone()).filter(|it| !it.is_empty());
                self.replayed_from =
                    Some(finished.replayed_from.clone()).filter(|id| !id.is_empty());
                self.deferred_run_id =
                    Some(finished.deferred_run_id.clone()).filter(|id| !id.is_empty());
            }
            _ => {}
        }
    }

    pub fn result(&self) -> Option<&CallResult> {
        match &self.phase {
            Phase::Finished(result) => Some(result),
            _ => None,
        }
    }

    /// What people are being asked about this call, or about the calls of its child.
    pub fn pending(&self) -> &[PendingCall] {
        match (&self.phase, self.waits.last()) {
            (Phase::Waiting, Some(wait)) => std::slice::from_ref(&wait.request),
            (Phase::Child { waiting, .. }, _) => waiting,
            _ => &[],
        }
    }

    /// Its latest wait of a kind.
    pub fn wait(&self, kind: PendingKind) -> Option<&Wait> {
        self.waits.iter().rfind(|wait| wait.request.kind() == kind)
    }

    pub fn answer(&self, kind: PendingKind) -> Option<&Answer> {
        self.wait(kind)?.answer.as_ref()
    }

    /// Whether it is a write that may be taking effect, or may have, with nobody to say so yet.
    pub fn is_in_flight(&self) -> bool {
        matches!(self.phase, Phase::Dispatched { .. } | Phase::Settling { .. })
            || self.is_waiting_for(PendingKind::UnknownOutcome)
            || (self.dispatches > 0 && self.is_waiting_for(PendingKind::Result))
    }

    pub fn is_waiting_for(&self, kind: PendingKind) -> bool {
        matches!(self.phase, Phase::Waiting) && self.pending().iter().any(|it| it.kind() == kind)
    }
}
