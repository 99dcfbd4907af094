//! What the audit log and the evaluator learn of each event. None of it is content.

use reins_proto::v1::run_event::Kind;
use reins_proto::v1::{
    Caller, FeedItem, Feedback, PendingKind, Run, RunAction, RunEvent, WebhookEvent, feed_item,
};
use reins_proto::{time, webhook, word};
use reins_store::Batch;

use super::{Commit, Consumer, feed, webhook_events};
use crate::metadata::RunMetadata;
use crate::text::digest;

/// Adds the feed items that `event` gives rise to.
pub(super) fn follow(batch: &mut Batch, run: Commit<'_>, event: &RunEvent, actor: &Caller) {
    let Commit { metadata, state, .. } = run;
    let mut publish = |consumer, kind, for_webhooks| {
        let id = format!("{}:{:06}", metadata.id, event.sequence);
        feed::push(
            batch,
            consumer,
            FeedItem { time: event.time, event: for_webhooks, ..item(metadata, id, actor, kind) },
        );
    };
    if let Some(action) = action(run, event) {
        publish(Consumer::Audit, feed_item::Kind::Action(action), webhook_events::of(run, event));
    }
    if matches!(event.kind, Some(Kind::RunEnded(_))) {
        publish(Consumer::Evaluation, finished(state.listing(metadata)), None);
    }
}

/// Tells the evaluator about a finished run again, now with feedback.
pub(super) fn feedback(batch: &mut Batch, metadata: &RunMetadata, run: Run) {
    let id = format!("{}:{}", metadata.id, crate::metadata::new_id());
    let time = Some(time::timestamp(time::now()));
    feed::push(
        batch,
        Consumer::Evaluation,
        FeedItem { time, ..item(metadata, id, &metadata.caller, finished(run)) },
    );
}

/// Tells the audit log and the webhooks that `actor` has changed which release of an agent users get.
/// A release that is undone has no `percent`.
pub fn release_changed(
    batch: &mut Batch,
    actor: &Caller,
    agent: &str,
    release: i64,
    percent: Option<i32>,
) {
    let (action, decision, outcome) = match percent {
        Some(percent) => ("release.serve", format!("{percent}%"), "served"),
        None => ("release.undo", "rolled_back".into(), "rolled_back"),
    };
    let resource = format!("{agent}#{release}");
    let action = RunAction { action: action.into(), resource, decision, ..RunAction::default() };
    let time = Some(time::timestamp(time::now()));
    let event = WebhookEvent {
        r#type: webhook::RELEASE_CHANGED.into(),
        time,
        agent: agent.into(),
        release,
        percent: percent.unwrap_or_default(),
        outcome: outcome.into(),
        ..WebhookEvent::default()
    };
    let item = FeedItem {
        id: crate::metadata::new_id(),
        time,
        event: Some(event),
        caller: Some(actor.clone()),
        kind: Some(feed_item::Kind::Action(action)),
        ..FeedItem::default()
    };
    feed::push(batch, Consumer::Audit, item);
}

fn item(metadata: &RunMetadata, id: String, actor: &Caller, kind: feed_item::Kind) -> FeedItem {
    FeedItem {
        id,
        time: None,
        caller: Some(actor.clone()),
        run_id: metadata.id.clone(),
        trace_id: metadata.trace_id().to_owned(),
        traceparent: metadata.traceparent.clone(),
        kind: Some(kind),
        event: None,
    }
}

/// The run without any of its content.
fn finished(mut run: Run) -> feed_item::Kind {
    for text in [&mut run.input, &mut run.output, &mut run.error] {
        text.clear();
    }
    run.labels.clear();
    run.warnings.clear();
    run.calls.clear();
    run.sources.clear();
    run.variables.clear();
    run.attachments.clear();
    run.feedback = run.feedback.map(|given| Feedback { comment: String::new(), ..given });
    feed_item::Kind::FinishedRun(run)
}

fn action(run: Commit<'_>, event: &RunEvent) -> Option<RunAction> {
    let spec = &run.state.spec;
    let on_run = |action: &str, decision: &str| RunAction {
        action: action.into(),
        resource: run.state.subject().to_owned(),
        decision: decision.into(),
        ..RunAction::default()
    };
    let on_call = |action: &str, decision: &str, call_id: &str| {
        let call = run.state.calls.get(call_id)?;
        Some(RunAction {
            // A model may invent a name of any length, and it must not become a way to log content.
            resource: call.tool[..call.tool.floor_char_boundary(256)].replace('\0', ""),
            call_id: call_id.into(),
            digest: digest(&call.arguments),
            ..on_run(action, decision)
        })
    };

    match event.kind.as_ref()? {
        Kind::RunAccepted(_) => {
            Some(RunAction { digest: digest(&spec.input), ..on_run("run.start", "accepted") })
        }
        Kind::JournalRewound(_) => Some(on_run("run.rewind", "unknown")),
        Kind::Forked(_) => Some(on_run("run.fork", "accepted")),
        Kind::HandedOver(it) => {
            Some(RunAction { resource: it.agent.clone(), ..on_run("run.hand_over", "allowed") })
        }
        Kind::MessageReceived(it) => Some(RunAction {
            digest: digest(&it.message.as_ref()?.text),
            ..on_run("run.message", "accepted")
        }),
        Kind::InputRequested(it) => on_call("tool.ask", "pending", &it.pending.as_ref()?.call_id),
        Kind::CallClaimed(it) => on_call("tool.dispatch", "claimed", &it.pending.as_ref()?.call_id),
        Kind::CancelRequested(_) => Some(on_run("run.cancel", "accepted")),
        Kind::RunEnded(ended) => Some(on_run("run.end", &word(ended.ending()))),
        Kind::ApprovalRequested(it) => {
            on_call("tool.ask", "pending", &it.pending.as_ref()?.call_id)
        }
        Kind::ApprovalDecided(it) if it.withdrawn => {
            on_call("tool.decide", "withdrawn", &it.call_id)
        }
        Kind::ApprovalDecided(it) => {
            on_call("tool.decide", if it.approved { "approved" } else { "denied" }, &it.call_id)
        }
        Kind::ConsentDecided(it) => {
            on_call("tool.consent", if it.granted { "granted" } else { "declined" }, &it.call_id)
        }
        Kind::CallDispatched(it) => on_call("tool.dispatch", "allowed", &it.call_id),
        Kind::SettlingStarted(it) => on_call("tool.settle", "started", &it.call_id),
        Kind::SettlingRead(it) => on_call("tool.settle", &word(it.finding()), &it.call_id),
        Kind::OutcomeLost(it) => on_call("tool.lose", "unknown", &it.pending.as_ref()?.call_id),
        Kind::CallFinished(it) => {
            let call = run.state.calls.get(&it.call_id)?;
            let is_resolved = call.answer(PendingKind::UnknownOutcome).is_some();
            let action = if is_resolved { "tool.resolve" } else { "tool.call" };
            let decision = match it.status() {
                _ if it.simulated => "simulated".into(),
                _ if !it.replayed_from.is_empty() => "replayed".into(),
                status => word(status),
            };
            let action = on_call(action, &decision, &it.call_id)?;
            Some(RunAction { filter_hits: it.filter_hits.clone(), ..action })
        }
        _ => None,
    }
}
