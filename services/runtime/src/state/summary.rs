//! Where a call stands, as the command line and the console show it.

use reins_proto::v1::{CallState, CallStatus, CallSummary, PendingKind};

use super::wait::expiry;
use super::{Call, CallResult, Phase};

pub(super) const REASON_BYTES: usize = 300;

impl Call {
    pub(super) fn summary(&self) -> CallSummary {
        let approval = self.answer(PendingKind::Approval);
        let by = |kind| self.answer(kind)?.by.clone();
        let resolved_by = [PendingKind::UnknownOutcome, PendingKind::Answer, PendingKind::Consent];
        let (state, reason) = self.state();
        CallSummary {
            id: self.id.clone(),
            tool: self.tool.clone(),
            status: self.result().map(|result| result.status).unwrap_or_default().into(),
            decided_by: by(PendingKind::Approval).unwrap_or_default(),
            approved: approval.is_some_and(|answer| answer.affirmed),
            child_run_id: self.child_id.clone().unwrap_or_default(),
            replayed_from: self.replayed_from.clone().unwrap_or_default(),
            deferred_run_id: self.deferred_run_id.clone().unwrap_or_default(),
            state: state.into(),
            reason: reason[..reason.floor_char_boundary(REASON_BYTES)].to_owned(),
            sends: self.dispatches as i32,
            resolved_by: resolved_by.into_iter().find_map(by).unwrap_or_default(),
            settled_by: self.settled_by.clone().unwrap_or_default(),
        }
    }

    /// The state, and the reason for it.
    fn state(&self) -> (CallState, &str) {
        match (&self.phase, self.waits.last()) {
            (Phase::Finished(result), _) => self.outcome(result),
            (Phase::Dispatched { .. }, _) => (CallState::InFlight, self.comment()),
            (Phase::Settling { reason, .. }, _) => (CallState::Settling, reason),
            (Phase::Child { waiting, .. }, _) if !waiting.is_empty() => {
                (CallState::ChildWaiting, "")
            }
            (Phase::Waiting, Some(wait)) => {
                let state = match wait.request.kind() {
                    PendingKind::Approval | PendingKind::Unspecified => CallState::NeedsApproval,
                    PendingKind::UnknownOutcome => CallState::OutcomeUnknown,
                    PendingKind::Result if self.is_in_flight() => CallState::InFlight,
                    PendingKind::Result => CallState::NeedsResult,
                    PendingKind::Answer => CallState::NeedsAnswer,
                    PendingKind::Consent => CallState::NeedsConsent,
                };
                (state, &wait.request.reason)
            }
            _ => (CallState::Running, self.comment()),
        }
    }

    fn outcome<'a>(&'a self, result: &'a CallResult) -> (CallState, &'a str) {
        use CallStatus::{Cancelled, Deferred, Denied, Failed, Invalid, Succeeded, Unknown};

        let (output, wait) = (result.output.text(), self.waits.last());
        let answer = wait.and_then(|wait| wait.answer.as_ref());
        let was_refused = answer.is_some_and(|answer| !answer.affirmed);
        let nobody_answered =
            wait.is_some() && answer.is_none_or(|it| !it.affirmed && it.by.is_none());
        let is_late = wait.and_then(|wait| expiry(&wait.request)).is_some_and(|at| at <= result.at);
        let was_in_doubt =
            self.settled_by.is_some() || self.answer(PendingKind::UnknownOutcome).is_some();
        match result.status {
            Unknown => (CallState::MayHaveTakenEffect, output),
            Denied | Cancelled if self.may_have_run && wait.is_some() => {
                (CallState::MayHaveTakenEffect, output)
            }
            _ if self.replayed_from.is_some() => (CallState::Replayed, ""),
            Succeeded if was_in_doubt => (CallState::TookEffect, self.finding(output)),
            Failed if was_in_doubt => (CallState::HadNoEffect, self.finding(output)),
            Succeeded if self.answer(PendingKind::Answer).is_some() => {
                (CallState::Answered, output)
            }
            Succeeded => (CallState::Succeeded, self.comment()),
            Denied | Failed if nobody_answered && is_late => (CallState::Expired, ""),
            Denied if was_refused => (CallState::Denied, self.comment()),
            Denied => (CallState::Refused, output),
            Cancelled if was_refused => (CallState::Withdrawn, ""),
            Cancelled if nobody_answered => (CallState::Unanswered, ""),
            Cancelled => (CallState::Cancelled, ""),
            Deferred => (CallState::Deferred, ""),
            Invalid => (CallState::Invalid, output),
            Failed | CallStatus::Unspecified => (CallState::Failed, output),
        }
    }

    /// What its approver wrote.
    fn comment(&self) -> &str {
        self.answer(PendingKind::Approval).map_or("", |answer| &answer.comment)
    }

    /// What a person found out. A read's finding has no words beyond the state.
    fn finding<'a>(&self, output: &'a str) -> &'a str {
        if self.settled_by.is_some() { "" } else { output }
    }
}
