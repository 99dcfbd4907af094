//! Cancelling, sending messages and completing waits. These write to the journal with the
//! wake-up, so they never contact the run's owner, and work for a run that has none.

use std::collections::BTreeSet;
use std::sync::Arc;

use reins_mesh::error::{self, invalid};
use reins_mesh::retry;
use reins_proto::time;
use reins_proto::v1::run_event::Kind;
use reins_proto::v1::{
    Caller, CancelRequested, Message, MessageReceived, PendingCall, PendingKind, Role,
    SendMessageRequest,
};
use tonic::{Code, Status};

use super::start::{MAX_ID, MAX_INPUT, check_models};
use super::{Api, check_length, may_see, no_such_run};
use crate::attachments::Checked;
use crate::definitions;
use crate::journal::Commit;
use crate::metadata::RunMetadata;
use crate::state::wait::{Decision, Refusal, withdraw};
use crate::state::{Call, State};

/// How often an interruption is tried against a journal that keeps moving.
const ATTEMPTS: usize = 50;
/// How many messages one run may be sent.
const MAX_MESSAGES: usize = 100;

impl Api {
    pub(super) async fn cancel(&self, person: &Caller, run: &RunMetadata) -> Result<(), Status> {
        self.interrupt(person, run, &Checked::default(), |state| {
            let is_needed = state.lifecycle.ended().is_none() && !state.lifecycle.is_cancelled();
            let request = CancelRequested { requested_by: person.user.clone() };
            Ok(is_needed.then_some(Kind::CancelRequested(request)).into_iter().collect())
        })
        .await
    }

    pub(super) async fn send(
        &self,
        person: &Caller,
        run: &RunMetadata,
        request: SendMessageRequest,
    ) -> Result<(), Status> {
        let SendMessageRequest { text, attachments, withdraw: withdraws, request_id, .. } = request;
        if text.trim().is_empty() && attachments.is_empty() {
            return Err(invalid("text", "must not be empty"));
        }
        check_length("text", &text, MAX_INPUT)?;
        check_length("request_id", &request_id, MAX_ID)?;
        let attached =
            self.runtime.attachments.check(&run.caller, "attachments", attachments).await?;
        self.check_recipient(run, &attached).await?;
        let attachments = attached.references.clone();
        let message =
            Some(Message { role: Role::User.into(), text, attachments, ..Message::default() });
        let withdrawals = |state: &State| {
            if !withdraws {
                return Vec::new();
            }
            Vec::from_iter(state.calls.open().flat_map(|(_, call)| withdraw(call, &person.user)))
        };
        // These are read first, so that a request that the message itself leads to is not withdrawn.
        let pending = match withdraws {
            true => self.runtime.journal.pending_in(&person.tenant, &run.id).await?,
            false => Vec::new(),
        };
        let children = BTreeSet::from_iter(
            pending.into_iter().map(|call| call.run_id).filter(|id| *id != run.id),
        );
        self.interrupt(person, run, &attached, |state| {
            let received = &state.history.received;
            if !request_id.is_empty() && received.contains(&request_id) {
                return Ok(Vec::new());
            }
            if state.lifecycle.ended().is_some() || state.lifecycle.is_cancelled() {
                let message =
                    "the run has ended, and did not get the message; send it as a new turn";
                return Err(error::status(Code::FailedPrecondition, "RUN_ENDED", message));
            }
            if received.len() >= MAX_MESSAGES {
                let message =
                    format!("the run has been sent {MAX_MESSAGES} messages, which is the limit");
                return Err(error::status(Code::FailedPrecondition, "TOO_MANY_MESSAGES", message));
            }
            let received =
                MessageReceived { message: message.clone(), request_id: request_id.clone() };
            Ok([Kind::MessageReceived(received)].into_iter().chain(withdrawals(state)).collect())
        })
        .await?;
        for id in children {
            if let Some(child) = self.runtime.journal.record(&person.tenant, &id).await? {
                self.interrupt(person, &child.metadata, &Checked::default(), |state| {
                    Ok(withdrawals(state))
                })
                .await?;
            }
        }
        Ok(())
    }

    /// Refuses a message that no model of the run could read.
    async fn check_recipient(&self, run: &RunMetadata, attached: &Checked) -> Result<(), Status> {
        let state = self.runtime.journal.skimmed_state(run).await?;
        let pinned = self.runtime.catalog.remains_at(&run.caller.tenant, run.revision).await?;
        let agent = match state.agents.current == state.spec.agent {
            true => definitions::agent_for(&pinned, run, &state.spec.agent)?,
            false => definitions::agent(&pinned, &state.agents.current)?.0,
        };
        if run.parent_id().is_some() || state.spec.agent.is_empty() || agent.plan.is_some() {
            return Err(invalid(
                "run_id",
                "must be a top-level run of an agent with a model, not with a plan",
            ));
        }
        check_models("attachments", &attached.references, &definitions::models_of(&pinned, &agent)?)
    }

    /// Completes a wait of the run or of a descendant, and returns the ids of that run and call.
    pub(super) async fn complete_wait(
        &self,
        person: &Caller,
        run_id: &str,
        call_id: &str,
        decision: Decision,
        attached: &Checked,
    ) -> Result<(String, String), Status> {
        let (run, call) = self.choose(person, run_id, call_id, &decision).await?;
        self.interrupt(person, &run, attached, |state| {
            let call = state.calls.get(&call.id).ok_or_else(|| no_such_run(run_id))?;
            if let Some(wait) = call.wait(decision.kind()) {
                check_role(person, &wait.request)?;
            }
            decision.complete(call, &person.user, time::now()).map_err(|why| refused(&call.id, why))
        })
        .await?;
        Ok((run.id.clone(), call.id))
    }

    /// Completes each of the user's waits for consent to one grant.
    pub(super) async fn take_consent(
        &self,
        user: &Caller,
        grant_id: &str,
        granted: bool,
    ) -> Result<(), Status> {
        let journal = &self.runtime.journal;
        for pending in journal.pending_of_user(user, PendingKind::Consent).await? {
            let is_meant = |request: &PendingCall| {
                request.consent.as_ref().is_some_and(|it| it.grant_id == grant_id)
            };
            if is_meant(&pending)
                && let Some(run) = journal.record(&user.tenant, &pending.run_id).await?
            {
                let complete = |call: &Call| {
                    Decision::Consent { granted }.complete(call, &user.user, time::now()).ok()
                };
                self.interrupt(user, &run.metadata, &Checked::default(), |state| {
                    let call = state
                        .calls
                        .get(&pending.call_id)
                        .filter(|call| call.pending().iter().any(is_meant));
                    Ok(call.and_then(complete).unwrap_or_default())
                })
                .await?;
            }
        }
        Ok(())
    }

    /// The call that a decision is meant for: the one with an open wait of its kind, or else the
    /// last one whose wait of that kind was answered.
    async fn choose(
        &self,
        person: &Caller,
        run_id: &str,
        call_id: &str,
        decision: &Decision,
    ) -> Result<(Arc<RunMetadata>, Call), Status> {
        let (journal, kind) = (&self.runtime.journal, decision.kind());
        let (mut calls, mut visible) = (Vec::new(), false);
        let tree = journal.tree(&person.tenant, run_id).await?;
        for run in tree.into_iter().map(Arc::new) {
            let sees_run = may_see(person, &run);
            let state = journal.skimmed_state(&run).await?;
            for call in state.calls.all {
                let Some(wait) = call.wait(kind) else { continue };
                let is_theirs = sees_run || check_role(person, &wait.request).is_ok();
                let is_meant = call_id.is_empty() || call.id == call_id;
                if is_theirs && is_meant && (wait.answer.is_some() || decision.is_awaited_by(&call))
                {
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
            calls.into_iter().partition(|(_, call)| decision.is_awaited_by(call));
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
        attached: &Checked,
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
            match journal.interrupt(&commits, person, attached).await {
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
    if person.may_complete(request) {
        return Ok(());
    }
    if request.kind().is_for_own_user() {
        let message = "only the run's own user may complete this call";
        return Err(error::status(Code::PermissionDenied, "OWN_USER_REQUIRED", message));
    }
    if request.other_approver && person.user == request.user {
        let message = "this call needs an approver other than the user whom it is made for";
        return Err(error::status(Code::PermissionDenied, "OTHER_APPROVER_REQUIRED", message));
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
        Refusal::Unfit(problem) => return invalid("answer", problem),
        Refusal::NotClaimed => {
            ("NOT_CLAIMED", format!("the {call} is a write; claim it before you run it"))
        }
        Refusal::Claimed => {
            ("ALREADY_CLAIMED", format!("another client has claimed the {call}; do not run it"))
        }
        Refusal::Conflict(how) => {
            ("ALREADY_DECIDED", format!("the {call} was {how}, which is final"))
        }
        Refusal::Expired => {
            ("APPROVAL_EXPIRED", format!("the request about the {call} has expired"))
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
