//! Cancelling, approving and resolving. These write to the journal directly, together with the
//! wake-up, so they need no word with the run's owner, and it need not have one.

use std::sync::Arc;

use reins_mesh::{error, retry};
use reins_proto::time;
use reins_proto::v1::run_event::Kind;
use reins_proto::v1::{Caller, CancelRequested, PendingCall, PendingKind};
use tonic::{Code, Status};

use super::{Api, may_see, no_such_run};
use crate::journal::Commit;
use crate::metadata::RunMetadata;
use crate::state::wait::{Decision, Refusal};
use crate::state::{Call, State};

/// How often an interruption is tried against a journal that keeps moving.
const ATTEMPTS: usize = 50;

impl Api {
    pub(super) async fn cancel(&self, person: &Caller, run: &RunMetadata) -> Result<(), Status> {
        self.interrupt(person, run, |state| {
            let is_needed = state.lifecycle.ended().is_none() && !state.lifecycle.is_cancelled();
            let request = CancelRequested { requested_by: person.user.clone() };
            Ok(is_needed.then_some(Kind::CancelRequested(request)).into_iter().collect())
        })
        .await
    }

    /// Completes a wait of the run or of a descendant, and returns the ids of that run and call.
    pub(super) async fn complete_wait(
        &self,
        person: &Caller,
        run_id: &str,
        call_id: &str,
        decision: Decision,
    ) -> Result<(String, String), Status> {
        let (run, call) = self.choose(person, run_id, call_id, decision.kind()).await?;
        self.interrupt(person, &run, |state| {
            let call = state.calls.get(&call.id).ok_or_else(|| no_such_run(run_id))?;
            if let Some(wait) = call.wait(decision.kind()) {
                check_role(person, &wait.request)?;
            }
            decision.complete(call, &person.user, time::now()).map_err(|why| refused(&call.id, why))
        })
        .await?;
        Ok((run.id.clone(), call.id))
    }

    /// The call that a decision is meant for: the one with an open wait of its kind, or else the
    /// last one whose wait of that kind was answered.
    async fn choose(
        &self,
        person: &Caller,
        run_id: &str,
        call_id: &str,
        kind: PendingKind,
    ) -> Result<(Arc<RunMetadata>, Call), Status> {
        let journal = &self.runtime.journal;
        let (mut calls, mut visible) = (Vec::new(), false);
        let tree = journal.tree(&person.tenant, run_id).await?;
        for run in tree.into_iter().map(Arc::new) {
            let sees_run = may_see(person, &run);
            let mut state = State::new(&run);
            journal.skim(&run.id, &mut state).await?;
            for call in state.calls.all {
                let Some(wait) = call.wait(kind) else { continue };
                let is_theirs = sees_run || check_role(person, &wait.request).is_ok();
                let is_meant = call_id.is_empty() || call.id == call_id;
                if is_theirs && is_meant && (wait.answer.is_some() || call.is_waiting_for(kind)) {
                    calls.push((run.clone(), call));
                }
            }
            visible |= sees_run;
        }
        // An id that the named run itself has is not looked for below it.
        if !call_id.is_empty() && calls.iter().any(|(run, _)| run.id == run_id) {
            calls.retain(|(run, _)| run.id == run_id);
        }

        let (mut awaiting, answered): (Vec<_>, Vec<_>) =
            calls.into_iter().partition(|(_, call)| call.is_waiting_for(kind));
        if awaiting.len() > 1 {
            let choices = awaiting
                .iter()
                .take(8)
                .map(|(run, call)| format!("{} {} (`{}`)", run.id, call.id, call.tool));
            let choices = choices.collect::<Vec<_>>().join(", ");
            let message =
                format!("{} calls wait; name the run and the call: {choices}", awaiting.len());
            return Err(error::status(Code::InvalidArgument, "CALL_AMBIGUOUS", message));
        }
        let latest = answered.into_iter().max_by_key(|(_, call)| {
            call.waits.last().and_then(|wait| wait.request.create_time.as_ref().map(time::millis))
        });
        awaiting.pop().or(latest).ok_or_else(|| match visible {
            true => refused(call_id, Refusal::NotPending),
            false => no_such_run(run_id),
        })
    }

    /// Appends what `decide` makes of the run's state, and wakes the run and all above it.
    async fn interrupt(
        &self,
        person: &Caller,
        run: &RunMetadata,
        decide: impl Fn(&State) -> Result<Vec<Kind>, Status>,
    ) -> Result<(), Status> {
        let journal = &self.runtime.journal;
        let mut lineage = vec![Arc::new(run.clone())];
        while let Some(parent) = lineage.last().and_then(|run| run.parent_id()) {
            let record = journal.record(&person.tenant, parent).await?;
            lineage.push(record.ok_or_else(|| no_such_run(&run.id))?.metadata);
        }
        let mut states: Vec<_> = lineage.iter().map(|run| State::new(run)).collect();

        for attempt in 1..=ATTEMPTS {
            for (run, state) in lineage.iter().zip(&mut states) {
                journal.skim(&run.id, state).await?;
            }
            let kinds = decide(&states[0])?;
            if kinds.is_empty() {
                return Ok(());
            }
            let (now, mut next) = (time::now(), states.clone());
            let mut events = vec![next[0].interrupt(kinds, now)];
            events.extend(
                next[1..]
                    .iter_mut()
                    .zip(&lineage)
                    .map(|(parent, child)| parent.wake_child(&child.id, now)),
            );

            let commits: Vec<_> = (lineage.iter().zip(&next).zip(&events))
                .map(|((metadata, state), events)| Commit { metadata, state, events })
                .collect();
            match journal.interrupt(&commits, person).await {
                Err(reins_store::Error::Conflict) if attempt % 5 == 0 => {
                    retry::Backoff::default().wait().await;
                }
                Err(reins_store::Error::Conflict) => {}
                committed => {
                    committed?;
                    for (run, events) in lineage.iter().zip(events) {
                        self.runtime.bus.topic(&run.id).publish(events);
                    }
                    self.worker.wake();
                    return Ok(());
                }
            }
        }
        Err(reins_store::Error::Conflict.into())
    }
}

fn check_role(person: &Caller, request: &PendingCall) -> Result<(), Status> {
    if person.may_decide(&request.user, &request.approver_role) {
        return Ok(());
    }
    let role = if request.approver_role.is_empty() { "approver" } else { &request.approver_role };
    let message = format!("deciding on this call needs the role `{role}`");
    Err(error::status(Code::PermissionDenied, "APPROVER_ROLE_REQUIRED", message))
}

fn refused(call_id: &str, why: Refusal) -> Status {
    let call = match &call_id[..call_id.floor_char_boundary(128)] {
        "" => "call".to_owned(),
        id => format!("call {id}"),
    };
    let (reason, message) = match why {
        Refusal::Conflict(how) => {
            ("ALREADY_DECIDED", format!("the {call} was {how}, which is final"))
        }
        Refusal::Expired => {
            ("APPROVAL_EXPIRED", format!("the request to approve the {call} has expired"))
        }
        Refusal::NotPending => (
            "NOT_PENDING",
            format!("the run has no {call} that waits for this; see `reins runs show`"),
        ),
        Refusal::TooEarly(deadline) => {
            let seconds = (deadline - time::now()) / 1000 + 1;
            (
                "WRITE_IN_PROGRESS",
                format!(
                    "the {call} may still take effect; resolve it in {seconds} s, after its deadline"
                ),
            )
        }
    };
    error::status(Code::FailedPrecondition, reason, message)
}
