//! What webhooks learn of the events of users' runs. None of it is content.

use reins_proto::v1::run_event::Kind;
use reins_proto::v1::{Origin, PendingKind, RunEvent, WebhookEvent};
use reins_proto::webhook::{CALL_SETTLED, CALL_WAITING, RUN_ENDED};
use reins_proto::word;

use super::Commit;
use crate::state::wait::Wait;

pub(super) fn of(run: Commit<'_>, event: &RunEvent) -> Option<WebhookEvent> {
    let Commit { metadata, state, .. } = run;
    if metadata.origin() != Origin::User {
        return None;
    }
    let told = particulars(run, event.kind.as_ref()?)?;
    let deferral = metadata.deferral.as_ref();
    Some(WebhookEvent {
        time: event.time,
        agent: deferral.map_or(&state.agents.current, |it| &it.agent).clone(),
        user: metadata.caller.user.clone(),
        run_id: metadata.id.clone(),
        root_run_id: metadata.root_id().into(),
        sequence: event.sequence,
        conversation_id: state.conversation_id(metadata).into(),
        source_run_id: deferral.map(|it| it.run_id.clone()).unwrap_or_default(),
        ..told
    })
}

fn particulars(run: Commit<'_>, kind: &Kind) -> Option<WebhookEvent> {
    let settled = |call_id: &str, kind: PendingKind, outcome: &str, by: &str| {
        Some(WebhookEvent {
            r#type: CALL_SETTLED.into(),
            call_id: call_id.into(),
            tool: run.state.calls.get(call_id)?.tool.clone(),
            kind: word(kind),
            outcome: outcome.into(),
            decided_by: by.into(),
            ..WebhookEvent::default()
        })
    };
    match kind {
        Kind::RunEnded(ended) if run.metadata.parent_id().is_none() => Some(WebhookEvent {
            r#type: RUN_ENDED.into(),
            outcome: word(ended.state()),
            ending: word(ended.ending()),
            ..WebhookEvent::default()
        }),
        Kind::ApprovalRequested(_) | Kind::OutcomeLost(_) | Kind::InputRequested(_) => {
            let pending = Wait::request_in(kind)?;
            Some(WebhookEvent {
                r#type: CALL_WAITING.into(),
                call_id: pending.call_id.clone(),
                tool: pending.tool.clone(),
                kind: word(pending.kind()),
                approver_role: pending.approver_role.clone(),
                expire_time: pending.expire_time,
                ..WebhookEvent::default()
            })
        }
        Kind::ApprovalDecided(it) => {
            let outcome = match it.approved {
                true => "approved",
                false if it.withdrawn => "withdrawn",
                false if it.decided_by.is_empty() => "expired",
                false => "denied",
            };
            settled(&it.call_id, PendingKind::Approval, outcome, &it.decided_by)
        }
        Kind::ConsentDecided(it) => {
            let outcome = if it.granted { "granted" } else { "declined" };
            settled(&it.call_id, PendingKind::Consent, outcome, &it.decided_by)
        }
        Kind::CallFinished(it) if !it.settled_by.is_empty() => {
            settled(&it.call_id, PendingKind::UnknownOutcome, &word(it.status()), "")
        }
        Kind::CallFinished(it) => {
            let wait = run.state.calls.get(&it.call_id)?.waits.last()?;
            let kind = wait.request.kind();
            // A decision has an event of its own, which has been told.
            if matches!(kind, PendingKind::Approval | PendingKind::Consent) && wait.answer.is_some()
            {
                return None;
            }
            settled(&it.call_id, kind, &word(it.status()), &it.resolved_by)
        }
        _ => None,
    }
}
