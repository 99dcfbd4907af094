//! The life of a tool call: authorised, perhaps approved, dispatched if it writes, finished once.

use std::time::Duration;

use reins_proto::time;
use reins_proto::v1::run_event::Kind;
use reins_proto::v1::{
    self, ApprovalNeeded, ApprovalRequested, CallDispatched, CallFinished, CallOpened, CallStatus,
    ChildStarted, ChildWaiting, ConsentNeeded, Ending, PendingCall, PendingKind, SettlingRead,
};

use super::{EffectId, Machine};
use crate::state::wait::{Decision, Wait, expiry, lapse};
use crate::state::{CallRef, CallResult, Phase, Write};

/// How often an idempotent write is sent before a person is asked about it.
const MAX_DISPATCHES: usize = 3;
const DEFAULT_APPROVAL_LIFETIME: Duration = Duration::from_secs(24 * 3600);
/// How long a run waits for its user's answer or consent.
const QUESTION_LIFETIME: Duration = Duration::from_secs(24 * 3600);
/// How often a call asks for consent, if its server keeps refusing what the user has given.
const MAX_CONSENTS: usize = 3;
const WITHDRAWS_MEMORIES: [&str; 2] = ["forget", "remember"];
const REWOUND: &str = "the database went back in time, and this write may have been sent in the time \
                       that was lost, perhaps under another key";

/// What came of an effect on a call.
#[derive(Clone, Debug)]
pub enum Outcome {
    Finished(CallFinished),
    NeedsApproval(ApprovalNeeded),
    NeedsConsent(ConsentNeeded),
    /// The call is a valid question for the user.
    NeedsAnswer,
    /// The call is an authorised write, and has not been sent.
    Write(Write),
    /// The write was sent, and for this reason nobody knows what became of it.
    Unknown(String),
    /// A read has looked for a write that is in doubt.
    Read(SettlingRead),
    /// The call is authorised, and this agent performs it.
    Delegate(String),
    ChildPaused(Vec<PendingCall>),
}

impl Outcome {
    pub fn finished(status: CallStatus, output: impl Into<String>) -> Self {
        Self::Finished(CallFinished {
            status: status.into(),
            output: output.into(),
            ..Default::default()
        })
    }
}

impl Machine {
    pub(super) fn call_effects(&self) -> Vec<EffectId> {
        let (mut effects, mut attempts) = (Vec::new(), Vec::new());
        let mut is_taken = self
            .state
            .calls
            .open()
            .any(|(_, call)| call.is_in_flight() && self.takes_turns(&call.tool));
        for (at, call) in self.state.calls.open() {
            match &call.phase {
                Phase::Open if self.handoff(&call.tool).is_some() => {}
                Phase::Open if self.takes_turns(&call.tool) => {
                    attempts.extend((!is_taken).then_some(EffectId::Attempt(at)));
                    is_taken = true;
                }
                Phase::Open => attempts.push(EffectId::Attempt(at)),
                Phase::Dispatched { .. } => effects.push(EffectId::Send(at)),
                Phase::Settling { .. } => effects.push(EffectId::Settle(at)),
                Phase::Child { waiting, .. } if waiting.is_empty() => {
                    effects.push(EffectId::RunChild(at.index));
                }
                _ => {}
            }
        }
        attempts.truncate(self.agent.limits.parallel_calls.saturating_sub(effects.len()));
        effects.extend(attempts);
        effects
    }

    /// Whether a tool's calls go one at a time, so that each one's lookups see the write before.
    fn takes_turns(&self, tool: &str) -> bool {
        self.offered_tools()
            .any(|it| it.has_lookups && it.effect() != v1::Effect::Read && it.name == tool)
    }

    pub(super) fn take_outcome(&mut self, at: CallRef, outcome: Outcome) {
        if self.state.calls.all.get(at.index).is_none_or(|call| call.since != at.since) {
            return;
        }
        match outcome {
            Outcome::Finished(result) => self.finish(at.index, result),
            Outcome::Unknown(cause) => self.lose(at.index, &cause),
            Outcome::Read(read) => self.take_read(at.index, read),
            Outcome::ChildPaused(pending_calls) => self.child_waits(at.index, pending_calls),
            // A run that is stopping begins nothing.
            _ if self.stop().is_some() => {}
            Outcome::NeedsApproval(ApprovalNeeded { ref call_digest, .. })
            | Outcome::Write(Write { ref call_digest, .. })
                if self.replay(at.index, Some(call_digest)) => {}
            Outcome::NeedsApproval(need) => self.ask(at.index, need),
            Outcome::NeedsConsent(need) => self.ask_for_consent(at.index, need),
            Outcome::NeedsAnswer if self.metadata.rehearsal.is_some() => {
                self.close(at.index, CallStatus::Failed, "The user did not answer.".into());
            }
            Outcome::NeedsAnswer => {
                let question =
                    self.pending(at.index, PendingKind::Answer, "the model asks the user".into());
                self.wait_for(question, QUESTION_LIFETIME);
            }
            Outcome::Write(write) if self.state.calls.all[at.index].may_have_run => {
                let deadline = self.state.calls.rewound_at + write.timeout.as_millis() as i64;
                self.put_in_doubt(at.index, &write, deadline, REWOUND);
            }
            Outcome::Write(write) => self.dispatch(at.index, write),
            Outcome::Delegate(agent) => self.start_child(at.index, agent),
        }
    }

    /// Deals with the writes of former owners, and with waits that have expired.
    pub(super) fn review_calls(&mut self) {
        let now = self.now;
        let has_expired = |pending: &PendingCall| expiry(pending).is_some_and(|at| at <= now);
        for at in self.state.calls.open().map(|(at, _)| at).collect::<Vec<_>>() {
            let call = &self.state.calls.all[at.index];
            match call.phase {
                Phase::Dispatched { deadline, .. }
                    if !self.dispatched.contains(&(at, deadline)) =>
                {
                    self.lose(at.index, "the runtime stopped while the write was under way");
                }
                Phase::Waiting => {
                    match call.pending().iter().find(|pending| has_expired(pending)) {
                        Some(_) if call.is_in_flight() => {
                            let cause = "the caller claimed the write, and gave no result in time";
                            self.put_in_doubt(at.index, &Write::default(), now, cause);
                        }
                        Some(expired) => {
                            lapse(call, expired.kind()).into_iter().for_each(|it| self.record(it))
                        }
                        None => {}
                    }
                }
                // The child wakes, and finds that out for itself.
                Phase::Child { .. } if call.pending().iter().any(has_expired) => {
                    self.child_waits(at.index, Vec::new());
                }
                _ => {}
            }
        }
    }

    pub(super) fn proceed_with_single_call(&mut self) {
        match self.state.calls.all.first().map(|call| call.result()) {
            None => {
                let (tool, arguments) = (&self.state.spec.tool, &self.state.spec.input);
                self.open("call_1", &tool.clone(), arguments.clone());
            }
            Some(Some(result)) => self.end_with(result.clone()),
            Some(None) => {}
        }
    }

    /// Ends the run with the result of the call that it comes down to.
    pub(super) fn end_with(&mut self, result: CallResult) {
        let ending = match result.status {
            CallStatus::Succeeded => Ending::Answered,
            _ => Ending::CallFailed,
        };
        self.end(ending, result.output.text().to_owned());
    }

    /// Opens a call that no model asked for, and returns its index.
    pub(super) fn open(&mut self, id: &str, tool: &str, arguments: String) -> usize {
        self.record(Kind::CallOpened(CallOpened {
            call_id: id.into(),
            tool: tool.into(),
            arguments,
        }));
        self.state.calls.all.len() - 1
    }

    fn ask(&mut self, index: usize, need: ApprovalNeeded) {
        let lifetime = time::duration(need.lifetime).unwrap_or(DEFAULT_APPROVAL_LIFETIME);
        let mut pending = PendingCall {
            tool: need.tool,
            approver_role: need.approver_role,
            other_approver: need.other_approver,
            expire_time: Some(time::timestamp(self.now + lifetime.as_millis() as i64)),
            ..self.pending(index, PendingKind::Approval, need.reason)
        };
        if !need.arguments.is_empty() {
            pending.arguments = need.arguments;
        }
        let (tool_version, lookups) = (need.tool_version, need.lookups);
        self.record(Kind::ApprovalRequested(ApprovalRequested {
            pending: Some(pending),
            tool_version,
            lookups,
        }));
        if let Some(rehearsal) = &self.metadata.rehearsal {
            // The model would read a comment, and learn that it is under test.
            let approved = !rehearsal.deny_approvals;
            self.decide(index, &Decision::Approval { approved, comment: String::new() });
        }
    }

    fn ask_for_consent(&mut self, index: usize, need: ConsentNeeded) {
        let waits = self.state.calls.all[index].waits.iter();
        let asked = waits.filter(|wait| wait.request.consent.as_ref() == Some(&need)).count();
        if asked >= MAX_CONSENTS || self.metadata.rehearsal.is_some() {
            let output =
                format!("Error: the user has not given the access that {} needs.", need.server);
            return self.close(index, CallStatus::Failed, output);
        }
        let reason = format!("Reins needs the user's consent to act for them at {}", need.server);
        let request = PendingCall {
            consent: Some(need),
            ..self.pending(index, PendingKind::Consent, reason)
        };
        self.wait_for(request, QUESTION_LIFETIME);
    }

    /// Gives a call the result of the same write on another branch, and says whether there is one.
    pub(super) fn replay(&mut self, index: usize, call_digest: Option<&[u8]>) -> bool {
        let call = &self.state.calls.all[index];
        let recorded =
            self.metadata.recorded_result(&call.tool, &call.arguments, call_digest).cloned();
        let Some(result) = recorded else { return false };
        self.finish(index, result);
        true
    }

    pub(super) fn wait_for(&mut self, request: PendingCall, lifetime: Duration) {
        let expire_time = Some(time::timestamp(self.now + lifetime.as_millis() as i64));
        self.record(Wait::opening(PendingCall { expire_time, ..request }));
    }

    fn decide(&mut self, index: usize, decision: &Decision) {
        let events = decision.events(&self.state.calls.all[index], "");
        events.into_iter().for_each(|event| self.record(event));
    }

    fn dispatch(&mut self, index: usize, write: Write) {
        let deadline = self.now + write.timeout.as_millis() as i64;
        self.record(Kind::CallDispatched(CallDispatched {
            call_id: self.state.calls.all[index].id.clone(),
            deadline: Some(time::timestamp(deadline)),
            repeatable: write.repeatable,
            approver_role: write.approver_role,
            lookups: write.lookups,
            call_digest: write.call_digest,
            settle_grace: write.settle_grace.and_then(time::duration_field),
        }));
        self.dispatched.insert((CallRef { index, since: self.state.sequence }, deadline));
    }

    /// A write may or may not have happened. Only an idempotent one is ever sent again.
    fn lose(&mut self, index: usize, cause: &str) {
        let call = &self.state.calls.all[index];
        let Phase::Dispatched { deadline, write } = call.phase.clone() else { return };
        if write.repeatable && call.dispatches < MAX_DISPATCHES && self.stop().is_none() {
            self.dispatch(index, write);
        } else if write.settle_grace.is_some() && !self.state.lifecycle.is_cancelled() {
            self.start_settling(index, cause);
        } else {
            self.put_in_doubt(index, &write, deadline, cause);
        }
    }

    /// Asks a person what became of a write that can take effect until `deadline`.
    pub(super) fn put_in_doubt(&mut self, index: usize, write: &Write, deadline: i64, cause: &str) {
        let call = &self.state.calls.all[index];
        if self.state.lifecycle.is_cancelled() || self.metadata.rehearsal.is_some() {
            self.close_as_unknown(index, cause);
        } else {
            let approved_by =
                call.wait(PendingKind::Approval).map(|wait| &wait.request.approver_role);
            let pending = PendingCall {
                approver_role: approved_by.unwrap_or(&write.approver_role).clone(),
                resolve_after_time: Some(time::timestamp(deadline)),
                ..self.pending(index, PendingKind::UnknownOutcome, cause.to_owned())
            };
            self.record(Wait::opening(pending));
        }
    }

    pub(super) fn start_child(&mut self, index: usize, agent: String) {
        let children = self.state.calls.all.iter().filter(|call| call.child_id.is_some()).count();
        let refusal = if self.depth_left() <= 0 {
            "Agents are nested as deep as `limits.max_depth` allows."
        } else if children >= self.agent.limits.children {
            "This run has started as many agents as `limits.max_children` allows."
        } else {
            let call_id = self.state.calls.all[index].id.clone();
            let run_id = format!("{}.{}", self.metadata.id, children + 1);
            return self.record(Kind::ChildStarted(ChildStarted { call_id, run_id, agent }));
        };
        self.close(index, CallStatus::Denied, refusal.into());
    }

    /// The levels of children that may exist below this run.
    pub(super) fn depth_left(&self) -> i32 {
        self.agent.limits.depth.min(self.metadata.depth_left.unwrap_or(i32::MAX))
    }

    fn child_waits(&mut self, index: usize, pending_calls: Vec<PendingCall>) {
        let call_id = self.state.calls.all[index].id.clone();
        self.record(Kind::ChildWaiting(ChildWaiting { call_id, pending_calls }));
    }

    pub(super) fn finish(&mut self, index: usize, result: CallFinished) {
        let call = &self.state.calls.all[index];
        if WITHDRAWS_MEMORIES.contains(&call.tool.as_str()) {
            // Memory leaves what is gone out of the context that it restores.
            self.prompt.window = None;
        }
        if call.answer(PendingKind::Consent).is_some_and(|answer| answer.affirmed) {
            // An MCP server lists its tools only to a user who has given access.
            self.tools = None;
        }
        let took = Duration::from_millis((self.now - call.started_at).max(0) as u64);
        let duration = result.duration.or(time::duration_field(took));
        self.record(Kind::CallFinished(CallFinished {
            call_id: call.id.clone(),
            duration,
            ..result
        }));
    }

    /// Finishes a call with the runtime's own words.
    pub(super) fn close(&mut self, index: usize, status: CallStatus, output: String) {
        self.finish(index, CallFinished { status: status.into(), output, ..Default::default() });
    }

    /// Finishes a write that nobody will be asked about, with a warning that reaches every run above.
    pub(super) fn close_as_unknown(&mut self, index: usize, cause: &str) {
        let tool = &self.state.calls.all[index].tool;
        let key = self.metadata.idempotency_key(index + 1);
        let result = CallFinished {
            status: CallStatus::Unknown.into(),
            output: format!("The call may have taken effect: {cause}"),
            // The cause may quote the tool.
            untrusted: true,
            warnings: vec![format!(
                "a call to `{tool}` may have taken effect; its idempotency key is {key}"
            )],
            ..CallFinished::default()
        };
        self.finish(index, result);
    }

    pub(super) fn pending(&self, index: usize, kind: PendingKind, reason: String) -> PendingCall {
        let call = &self.state.calls.all[index];
        PendingCall {
            run_id: self.metadata.id.clone(),
            root_run_id: self.metadata.root_id().to_owned(),
            call_id: call.id.clone(),
            kind: kind.into(),
            tool: call.tool.clone(),
            arguments: call.arguments.clone(),
            reason,
            user: self.metadata.caller.user.clone(),
            agent: self.agent_name().clone(),
            create_time: Some(time::timestamp(self.now)),
            idempotency_key: self.metadata.idempotency_key(index + 1),
            ..PendingCall::default()
        }
    }
}
