//! Waits: a call needs something from a person before it can go on.
//!
//! Every kind of wait works in the same way. An event opens it with a [`PendingCall`], which names
//! its kind, who may complete it, and from when until when. A [`Decision`] completes it, on any
//! replica and whoever owns the run. The same decision may be repeated, and the opposite is refused.
//! This file says which events each kind uses, in what words, and what its expiry means.

use reins_proto::time;
use reins_proto::v1::run_event::Kind;
use reins_proto::v1::{
    ApprovalDecided, ApprovalRequested, CallFinished, CallStatus, OutcomeLost, PendingCall,
    PendingKind,
};

use super::Call;

#[derive(Clone, Debug)]
pub struct Wait {
    pub request: PendingCall,
    /// The version of the tool that an approval covers.
    pub tool_version: i64,
    pub answer: Option<Answer>,
}

/// How a wait was completed.
#[derive(Clone, Debug)]
pub struct Answer {
    /// Whether the call was approved, or found to have happened.
    pub affirmed: bool,
    /// The user who said so. There is none if the wait expired, or an experiment decided.
    pub by: Option<String>,
}

/// What a person says to complete a wait.
#[derive(Clone, Debug)]
pub enum Decision {
    Approval { approved: bool, comment: String },
    Outcome { happened: bool, output: String },
}

/// Why a decision cannot be accepted.
#[derive(Debug, PartialEq)]
pub enum Refusal {
    /// The wait was completed the other way, as this says.
    Conflict(String),
    /// The call has no wait of this kind.
    NotPending,
    Expired,
    /// The wait cannot be completed before this time.
    TooEarly(i64),
}

impl Wait {
    /// The event that opens a wait.
    pub fn opening(request: PendingCall, tool_version: i64) -> Kind {
        match request.kind() {
            PendingKind::Approval | PendingKind::Unspecified => {
                Kind::ApprovalRequested(ApprovalRequested { pending: Some(request), tool_version })
            }
            PendingKind::UnknownOutcome => {
                Kind::OutcomeLost(OutcomeLost { pending: Some(request) })
            }
        }
    }

    /// What a person is asked, if the event opens a wait.
    pub fn request_in(kind: &Kind) -> Option<&PendingCall> {
        match kind {
            Kind::ApprovalRequested(requested) => requested.pending.as_ref(),
            Kind::OutcomeLost(lost) => lost.pending.as_ref(),
            _ => None,
        }
    }

    pub(super) fn opened_by(kind: &Kind) -> Option<Self> {
        let tool_version = match kind {
            Kind::ApprovalRequested(requested) => requested.tool_version,
            _ => 0,
        };
        Some(Self { request: Self::request_in(kind)?.clone(), tool_version, answer: None })
    }

    /// The call whose wait, if it has one, is over with this event.
    pub fn closed_by(kind: &Kind) -> Option<&str> {
        match kind {
            Kind::ApprovalDecided(decided) => Some(&decided.call_id),
            Kind::CallFinished(finished) => Some(&finished.call_id),
            _ => None,
        }
    }
}

impl Answer {
    pub(super) fn given_by(kind: &Kind) -> Option<Self> {
        let (affirmed, by) = match kind {
            Kind::ApprovalDecided(decided) => (decided.approved, &decided.decided_by),
            Kind::CallFinished(finished) if !finished.resolved_by.is_empty() => {
                (finished.status() == CallStatus::Succeeded, &finished.resolved_by)
            }
            _ => return None,
        };
        Some(Self { affirmed, by: (!by.is_empty()).then(|| by.clone()) })
    }
}

/// When a wait expires, if it does.
pub fn expiry(request: &PendingCall) -> Option<i64> {
    request.expire_time.as_ref().map(time::millis)
}

impl Decision {
    /// What is decided when nobody has answered a wait in time.
    pub fn on_expiry(kind: PendingKind) -> Option<Self> {
        match kind {
            PendingKind::Approval | PendingKind::Unspecified => {
                let comment = "the request for approval expired".into();
                Some(Self::Approval { approved: false, comment })
            }
            // Only a person can say what became of a write.
            PendingKind::UnknownOutcome => None,
        }
    }

    /// The kind of wait that it completes.
    pub fn kind(&self) -> PendingKind {
        match self {
            Self::Approval { .. } => PendingKind::Approval,
            Self::Outcome { .. } => PendingKind::UnknownOutcome,
        }
    }

    /// The events that complete the call's wait. There are none if this decision has done so already.
    pub fn complete(&self, call: &Call, by: &str, now: i64) -> Result<Vec<Kind>, Refusal> {
        let wait = call.wait(self.kind()).ok_or(Refusal::NotPending)?;
        let earliest = wait.request.resolve_after_time.as_ref().map_or(now, time::millis);
        match &wait.answer {
            Some(answer) => self.check_repeats(answer).map(|()| Vec::new()),
            None if !call.is_waiting_for(self.kind()) => Err(Refusal::NotPending),
            None if expiry(&wait.request).is_some_and(|at| at <= now) => Err(Refusal::Expired),
            None if now < earliest => Err(Refusal::TooEarly(earliest)),
            None => Ok(self.events(call, by)),
        }
    }

    fn check_repeats(&self, answer: &Answer) -> Result<(), Refusal> {
        let (affirms, opposite) = match self {
            Self::Approval { approved: true, .. } => (true, "denied"),
            Self::Approval { approved: false, .. } => (false, "approved"),
            Self::Outcome { happened: true, .. } => (true, "resolved as failed"),
            Self::Outcome { happened: false, .. } => (false, "resolved as succeeded"),
        };
        match &answer.by {
            _ if affirms == answer.affirmed => Ok(()),
            Some(user) => Err(Refusal::Conflict(format!("{opposite} by {user}"))),
            None => Err(Refusal::Expired),
        }
    }

    /// The events that record the decision, with the call's result if it gives the call one.
    pub fn events(&self, call: &Call, by: &str) -> Vec<Kind> {
        let result = |status: CallStatus, output: String| CallFinished {
            call_id: call.id.clone(),
            status: status.into(),
            output,
            ..CallFinished::default()
        };
        match self {
            Self::Approval { approved, comment } => {
                let mut events = vec![Kind::ApprovalDecided(ApprovalDecided {
                    call_id: call.id.clone(),
                    approved: *approved,
                    decided_by: by.to_owned(),
                    comment: comment.clone(),
                })];
                if !approved {
                    events.push(Kind::CallFinished(result(
                        CallStatus::Denied,
                        denial(call, comment),
                    )));
                }
                events
            }
            Self::Outcome { happened, output } => {
                let (status, finding) = match happened {
                    true => {
                        (CallStatus::Succeeded, "A person confirmed that the call took effect.")
                    }
                    false => (CallStatus::Failed, "A person found that the call had no effect."),
                };
                let result = result(status, format!("{finding} {output}").trim_end().to_owned());
                vec![Kind::CallFinished(CallFinished { resolved_by: by.to_owned(), ..result })]
            }
        }
    }
}

fn denial(call: &Call, comment: &str) -> String {
    let outcome = match call.may_have_run {
        true => "is not approved now, but it may have run before the database went back in time",
        false => "was not approved and did not run",
    };
    let reason = if comment.is_empty() { String::new() } else { format!(" Reason: {comment}") };
    format!("The call {outcome}.{reason}")
}
