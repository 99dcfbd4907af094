//! Waits: a call needs something from a person, or from the run's caller, before it can go on.
//!
//! Every kind of wait works in the same way. An event opens it with a [`PendingCall`], which names
//! its kind, who may complete it, and from when until when. A [`Decision`] completes it, on any
//! replica and whoever owns the run. The same decision may be repeated, and the opposite is refused.
//! This file says which events each kind uses and in what words, and [`input`] does so for the kinds
//! that only the run's own user completes.

mod input;

use reins_proto::time;
use reins_proto::v1::run_event::Kind;
use reins_proto::v1::{
    ApprovalDecided, ApprovalRequested, CallFinished, CallStatus, ConsentDecided, InputRequested,
    OutcomeLost, PendingCall, PendingKind,
};

pub use self::input::Input;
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
    /// What an approver wrote.
    pub comment: String,
}

/// What a person says to complete a wait.
#[derive(Clone, Debug)]
pub enum Decision {
    Approval { approved: bool, comment: String },
    Outcome { happened: bool, output: String },
    Consent { granted: bool },
    Input(Input),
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
    /// The decision does not fit what was asked, as this says.
    Unfit(String),
    /// The write must be claimed first, or another client has claimed it.
    NotClaimed,
    Claimed,
}

impl Wait {
    /// The event that opens a wait.
    pub fn opening(request: PendingCall) -> Kind {
        match request.kind() {
            PendingKind::Approval | PendingKind::Unspecified => {
                Kind::ApprovalRequested(ApprovalRequested {
                    pending: Some(request),
                    ..Default::default()
                })
            }
            PendingKind::UnknownOutcome => {
                Kind::OutcomeLost(OutcomeLost { pending: Some(request) })
            }
            PendingKind::Result | PendingKind::Answer | PendingKind::Consent => {
                Kind::InputRequested(InputRequested { pending: Some(request) })
            }
        }
    }

    /// What a person is asked, if the event opens a wait.
    pub fn request_in(kind: &Kind) -> Option<&PendingCall> {
        match kind {
            Kind::ApprovalRequested(requested) => requested.pending.as_ref(),
            Kind::OutcomeLost(lost) => lost.pending.as_ref(),
            Kind::InputRequested(requested) => requested.pending.as_ref(),
            Kind::CallClaimed(claimed) => claimed.pending.as_ref(),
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
            Kind::ConsentDecided(decided) => Some(&decided.call_id),
            Kind::CallFinished(finished) => Some(&finished.call_id),
            // One wait takes the place of another.
            Kind::CallClaimed(_) | Kind::OutcomeLost(_) => Some(&Self::request_in(kind)?.call_id),
            _ => None,
        }
    }
}

impl Answer {
    pub(super) fn given_by(kind: &Kind) -> Option<Self> {
        let (affirmed, by) = match kind {
            Kind::ApprovalDecided(decided) => (decided.approved, &decided.decided_by),
            Kind::ConsentDecided(decided) => (decided.granted, &decided.decided_by),
            Kind::CallFinished(finished) if !finished.resolved_by.is_empty() => {
                (finished.status() == CallStatus::Succeeded, &finished.resolved_by)
            }
            _ => return None,
        };
        let comment = match kind {
            Kind::ApprovalDecided(decided) => decided.comment.clone(),
            _ => String::new(),
        };
        Some(Self { affirmed, by: (!by.is_empty()).then(|| by.clone()), comment })
    }
}

/// When a wait expires, if it does.
pub fn expiry(request: &PendingCall) -> Option<i64> {
    request.expire_time.as_ref().map(time::millis)
}

/// The events of a wait that nobody has completed in time. A claimed write is in doubt instead.
pub fn lapse(call: &Call, kind: PendingKind) -> Vec<Kind> {
    let output = match kind {
        PendingKind::Approval | PendingKind::Unspecified => {
            let comment = "the request for approval expired".into();
            return Decision::Approval { approved: false, comment }.events(call, "");
        }
        // Only a person can say what became of a write.
        PendingKind::UnknownOutcome => return Vec::new(),
        PendingKind::Result => "Error: the application did not run the tool in time.",
        PendingKind::Consent => "The call did not run, since the user did not give access in time.",
        PendingKind::Answer => "The user did not answer in time.",
    };
    vec![Kind::CallFinished(result(call, CallStatus::Failed, output.into()))]
}

/// The events with which the run's user takes back what a call waits for. A write that may have
/// happened cannot be taken back.
pub fn withdraw(call: &Call, by: &str) -> Vec<Kind> {
    if call.is_in_flight() || !matches!(call.phase, super::Phase::Waiting) {
        return Vec::new();
    }
    let decided = call.is_waiting_for(PendingKind::Approval).then(|| {
        Kind::ApprovalDecided(ApprovalDecided {
            call_id: call.id.clone(),
            decided_by: by.to_owned(),
            withdrawn: true,
            ..ApprovalDecided::default()
        })
    });
    let output = match call.may_have_run {
        true => denial(call, "the user has sent a new message"),
        false => {
            "The call was withdrawn and did not run, since the user has sent a new message.".into()
        }
    };
    decided
        .into_iter()
        .chain([Kind::CallFinished(result(call, CallStatus::Cancelled, output))])
        .collect()
}

fn result(call: &Call, status: CallStatus, output: String) -> CallFinished {
    CallFinished {
        call_id: call.id.clone(),
        status: status.into(),
        output,
        ..CallFinished::default()
    }
}

impl Decision {
    /// The kind of wait that it completes.
    pub fn kind(&self) -> PendingKind {
        match self {
            Self::Approval { .. } => PendingKind::Approval,
            Self::Outcome { .. } => PendingKind::UnknownOutcome,
            Self::Consent { .. } => PendingKind::Consent,
            Self::Input(input) => input.kind(),
        }
    }

    /// Whether it would complete a wait that the call has now.
    pub fn is_awaited_by(&self, call: &Call) -> bool {
        // A caller's result that comes late still says what became of its write.
        let is_late = matches!(self, Self::Input(Input::Result { .. }))
            && call.wait(PendingKind::Result).is_some()
            && call.is_waiting_for(PendingKind::UnknownOutcome);
        call.is_waiting_for(self.kind()) || is_late
    }

    /// The events that complete the call's wait. There are none if this decision has done so already.
    pub fn complete(&self, call: &Call, by: &str, now: i64) -> Result<Vec<Kind>, Refusal> {
        let wait = call.wait(self.kind()).ok_or(Refusal::NotPending)?;
        let earliest = wait.request.resolve_after_time.as_ref().map_or(now, time::millis);
        let has_expired = expiry(&wait.request).is_some_and(|at| at <= now);
        match (&wait.answer, self) {
            (Some(answer), _) => self.check_repeats(call, answer).map(|()| Vec::new()),
            _ if !self.is_awaited_by(call) => Err(Refusal::NotPending),
            (_, Self::Input(input)) => input.complete(call, &wait.request, by, now),
            _ if has_expired => Err(Refusal::Expired),
            _ if now < earliest => Err(Refusal::TooEarly(earliest)),
            _ => Ok(self.events(call, by)),
        }
    }

    fn check_repeats(&self, call: &Call, answer: &Answer) -> Result<(), Refusal> {
        let (affirms, opposite) = match self {
            Self::Approval { approved: true, .. } => (true, "denied"),
            Self::Approval { approved: false, .. } => (false, "approved"),
            Self::Outcome { happened: true, .. } => (true, "resolved as failed"),
            Self::Outcome { happened: false, .. } => (false, "resolved as succeeded"),
            Self::Consent { granted } => {
                (*granted, if *granted { "declined" } else { "consented to" })
            }
            Self::Input(input) => return input.check_repeats(call, answer),
        };
        match &answer.by {
            _ if affirms == answer.affirmed => Ok(()),
            Some(user) => Err(Refusal::Conflict(format!("{opposite} by {user}"))),
            None => Err(Refusal::Expired),
        }
    }

    /// The events that record the decision, with the call's result if it gives the call one.
    pub fn events(&self, call: &Call, by: &str) -> Vec<Kind> {
        let result = |status, output| result(call, status, output);
        match self {
            Self::Approval { approved, comment } => {
                let mut events = vec![Kind::ApprovalDecided(ApprovalDecided {
                    call_id: call.id.clone(),
                    approved: *approved,
                    decided_by: by.to_owned(),
                    comment: comment.clone(),
                    withdrawn: false,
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
            Self::Consent { granted } => {
                let decided = ConsentDecided {
                    call_id: call.id.clone(),
                    granted: *granted,
                    decided_by: by.to_owned(),
                };
                let declined = "The call did not run, since the user declined to give access.";
                let denial = (!granted)
                    .then(|| Kind::CallFinished(result(CallStatus::Denied, declined.into())));
                [Kind::ConsentDecided(decided)].into_iter().chain(denial).collect()
            }
            Self::Input(input) => input.events(call, by),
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
