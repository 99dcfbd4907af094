//! What people decide about a call. Any replica may record it, whoever owns the run.

use reins_proto::v1::run_event::Kind;
use reins_proto::v1::{
    ApprovalDecided, CallFinished, CallStatus, Caller, ChildWaiting, PendingCall, RunEvent,
    RunResumed,
};
use reins_proto::{role, time};

use super::call::expiry;
use super::{Call, Phase, State};

#[derive(Clone, Debug)]
pub enum Ruling {
    Approval { approved: bool, comment: String },
    Outcome { happened: bool, output: String },
}

/// Why a ruling cannot be accepted.
#[derive(Debug, PartialEq)]
pub enum Refusal {
    /// The call was settled the other way, as this says.
    Conflict(String),
    /// The call does not wait for a ruling of this kind.
    NotPending,
    Expired,
    /// The write may still be under way until this time.
    TooEarly(i64),
}

/// Whether `caller` may rule on a call. A role that the tool names excludes everyone else.
pub fn may_rule(caller: &Caller, pending: &PendingCall) -> bool {
    match pending.approver_role.as_str() {
        "" => caller.user == pending.user || caller.has_role(role::APPROVER),
        role => caller.has_role(role),
    }
}

impl Ruling {
    /// Whether a call is one that this kind of ruling is, or was, meant for.
    pub fn concerns(&self, call: &Call) -> bool {
        match self {
            Self::Approval { .. } => {
                call.decision.is_some() || matches!(call.phase, Phase::AwaitingApproval)
            }
            Self::Outcome { .. } => {
                call.result().is_some_and(|result| !result.resolved_by.is_empty())
                    || matches!(call.phase, Phase::OutcomeLost)
            }
        }
    }

    /// Whether a call waits for this kind of ruling now.
    pub fn is_awaited_by(&self, call: &Call) -> bool {
        matches!(
            (self, &call.phase),
            (Self::Approval { .. }, Phase::AwaitingApproval)
                | (Self::Outcome { .. }, Phase::OutcomeLost)
        )
    }

    /// The events that record the ruling. There are none if the same one is recorded already.
    pub fn events(&self, call: &Call, by: &str, now: i64) -> Result<Vec<Kind>, Refusal> {
        let Some(pending) = call.pending().first().filter(|_| self.is_awaited_by(call)) else {
            return self.agrees_with_record(call).map(|()| Vec::new());
        };
        match self {
            Self::Approval { .. } if expiry(pending).is_some_and(|at| at <= now) => {
                Err(Refusal::Expired)
            }
            Self::Approval { approved, comment } => Ok(verdict(call, *approved, by, comment)),
            Self::Outcome { happened, output } => {
                let deadline = pending.resolve_after_time.as_ref().map_or(0, time::millis);
                if now < deadline {
                    return Err(Refusal::TooEarly(deadline));
                }
                let (status, finding) = match happened {
                    true => {
                        (CallStatus::Succeeded, "A person confirmed that the call took effect.")
                    }
                    false => (CallStatus::Failed, "A person found that the call had no effect."),
                };
                Ok(vec![Kind::CallFinished(CallFinished {
                    call_id: call.id.clone(),
                    status: status.into(),
                    output: format!("{finding} {output}").trim_end().to_owned(),
                    resolved_by: by.to_owned(),
                    ..CallFinished::default()
                })])
            }
        }
    }

    fn agrees_with_record(&self, call: &Call) -> Result<(), Refusal> {
        let (asked, recorded, by, words) = match (self, &call.decision, call.result()) {
            (Self::Approval { approved, .. }, Some(earlier), _) => {
                (approved, earlier.approved, &earlier.decided_by, ["denied", "approved"])
            }
            (Self::Outcome { happened, .. }, _, Some(result)) if self.concerns(call) => {
                let words = ["resolved as failed", "resolved as succeeded"];
                (happened, result.status() == CallStatus::Succeeded, &result.resolved_by, words)
            }
            _ => return Err(Refusal::NotPending),
        };
        match by.as_str() {
            _ if *asked == recorded => Ok(()),
            "" => Err(Refusal::Expired),
            by => Err(Refusal::Conflict(format!("{} by {by}", words[usize::from(recorded)]))),
        }
    }
}

/// An approval, or a denial together with the result that makes it final.
pub(super) fn verdict(call: &Call, approved: bool, by: &str, comment: &str) -> Vec<Kind> {
    let decided = Kind::ApprovalDecided(ApprovalDecided {
        call_id: call.id.clone(),
        approved,
        decided_by: by.to_owned(),
        comment: comment.to_owned(),
    });
    if approved {
        return vec![decided];
    }
    let reason = if comment.is_empty() { String::new() } else { format!(" Reason: {comment}") };
    let outcome = match call.may_have_run {
        true => "is not approved now, but it may have run before the database went back in time",
        false => "was not approved and did not run",
    };
    let denied = Kind::CallFinished(CallFinished {
        call_id: call.id.clone(),
        status: CallStatus::Denied.into(),
        output: format!("The call {outcome}.{reason}"),
        ..CallFinished::default()
    });
    vec![decided, denied]
}

impl State {
    /// Records events from outside the loop, and wakes the run if it is paused.
    pub fn interrupt(&mut self, kinds: Vec<Kind>, now: i64) -> Vec<RunEvent> {
        let resumed = self.paused.then_some(Kind::RunResumed(RunResumed { taken_over: false }));
        kinds.into_iter().chain(resumed).map(|kind| self.record(kind, now)).collect()
    }

    /// Tells a run that one of its children has been interrupted. This is recorded even if the
    /// child is not known to wait, to outdate a report of that which may be on its way.
    pub fn wake_child(&mut self, child_id: &str, now: i64) -> Vec<RunEvent> {
        let call = self.open_calls().find(|(_, call)| call.child_id == child_id);
        let Some(call_id) = call.map(|(_, call)| call.id.clone()) else { return Vec::new() };
        self.interrupt(
            vec![Kind::ChildWaiting(ChildWaiting { call_id, pending_calls: Vec::new() })],
            now,
        )
    }
}
