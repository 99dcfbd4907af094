//! Taking finished runs from the runtime's feed.
//!
//! A batch is acknowledged only after it is committed, and the runtime keeps what is not
//! acknowledged. So nothing is lost while the evaluator is down.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::time::Duration;

use reins_mesh::retry::retry_while_unavailable;
use reins_proto::v1::feed_item::Kind;
use reins_proto::v1::{FeedItem, Origin, ResourceKind, RunState};
use reins_store::Batch;
use reins_telemetry::trace;
use tokio::time::sleep;
use tonic::{Code, Status};

use super::records;
use crate::Evaluator;
use crate::erasure::Erased;
use crate::experiments::results;

/// A short batch is followed by this pause, so that many runs share one call and one commit.
const LINGER: Duration = Duration::from_millis(300);
const LONG_BATCH: usize = 500;

pub async fn follow(evaluator: &Evaluator) {
    let mut handled = Vec::new();
    loop {
        match retry_while_unavailable(|| take(evaluator, handled.clone())).await {
            Ok(ids) => {
                handled = ids;
                if handled.len() < LONG_BATCH {
                    sleep(LINGER).await;
                }
            }
            Err(status) => {
                tracing::warn!(cause = status.message(), "cannot take finished runs");
                sleep(Duration::from_secs(5)).await;
            }
        }
    }
}

/// Acknowledges one batch and handles the next, whose ids it returns.
async fn take(evaluator: &Evaluator, handled: Vec<String>) -> Result<Vec<String>, Status> {
    let items = evaluator.peers.take_feed(handled).await?;
    if items.is_empty() {
        return Ok(Vec::new());
    }
    let runs = items.iter().filter_map(|item| match item {
        FeedItem { kind: Some(Kind::FinishedRun(run)), caller: Some(caller), .. } => {
            Some((item, caller, run))
        }
        _ => None,
    });
    let mut runs: Vec<_> = runs.collect();
    let erased = Erased::since(&evaluator.db, runs.iter().map(|(_, _, run)| *run)).await?;
    runs.retain(|(_, caller, run)| !erased.covers(&caller.tenant, run));

    let (mut batch, mut monitors, mut any_sampled) = (Batch::new(), HashMap::new(), false);
    for &(item, caller, run) in &runs {
        if trace::exporting() {
            let span = tracing::info_span!(parent: None, "evaluate_run", tenant = caller.tenant, run_id = run.id);
            trace::set_parent(&span, &item.traceparent);
            span.in_scope(|| ());
        }
        let monitors = match monitors.entry(&caller.tenant) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(slot) => {
                slot.insert(match evaluator.monitors.current(&caller.tenant).await {
                    // One tenant's broken Monitor must not stop the feed for all.
                    Err(status) if status.code() == Code::FailedPrecondition => None,
                    current => Some(current?),
                })
            }
        };
        let monitor = monitors
            .as_ref()
            .and_then(|all| all.get(ResourceKind::Monitor, records::subject(run).0));
        let sampled = records::is_live(run)
            && run.state() != RunState::Cancelled
            && monitor.is_some_and(|monitor| monitor.compiled.samples(&run.id));
        records::insert(&mut batch, caller, run, sampled);
        any_sampled |= sampled;
    }
    evaluator.db.commit(batch).await?;
    if any_sampled {
        evaluator.new_sample.notify_one();
    }

    for (_, caller, run) in runs {
        let Some(feedback) = &run.feedback else { continue };
        if run.origin() == Origin::Experiment {
            results::add_feedback(&evaluator.db, &caller.tenant, &run.id, feedback.score).await?;
        } else {
            evaluator.reviews.request(&caller.tenant, records::subject(run).0);
        }
    }
    Ok(items.into_iter().map(|item| item.id).collect())
}
