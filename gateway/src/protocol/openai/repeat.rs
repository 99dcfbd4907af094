//! Tells a request that an SDK has repeated by itself from one that is meant anew.
//!
//! The SDKs send no idempotency key. So each run's `request_id` holds its request's
//! fingerprint, and a request that looks like a repeat joins the latest run that has the same.

use reins_proto::time;
use reins_proto::v1::run_event::Kind;
use reins_proto::v1::{ListRunsRequest, ListRunsResponse, Run, RunState};
use ring::digest::{SHA256, digest};
use tonic::Status;

use super::client::Client;
use super::transcript::Transcript;

/// The seconds that OpenAI's SDKs wait for an answer by default, and at most before they try again.
const USUAL_TIMEOUT: f64 = 600.0;
const LONGEST_PAUSE: f64 = 60.0;
/// The AI SDK marks no repeat. It makes the first after 2 s, and then doubles the pause.
const UNMARKED_EARLIEST_MS: i64 = 2000;
const UNMARKED_LATEST_MS: i64 = 30_000;

/// The `request_id` for a new run.
pub(super) fn request_id(client: &Client, transcript: &Transcript) -> String {
    match client.idempotency_key() {
        Some(key) => format!("key:{}", hex::encode(digest(&SHA256, key.as_bytes()))),
        None => format!("{}{}", prefix(client, transcript), uuid::Uuid::new_v4().simple()),
    }
}

fn prefix(client: &Client, transcript: &Transcript) -> String {
    format!("{}{}:", transcript.prefix(), client.fingerprint)
}

/// For a request that is marked as a retry, the earliest that it may first have been sent.
pub(super) fn first_attempt(client: &Client) -> Option<i64> {
    let number = |name| client.header(name)?.parse::<f64>().ok();
    let retries = number("x-stainless-retry-count").filter(|retries| *retries >= 1.0)?;
    let timeout = number("x-stainless-read-timeout")
        .or(number("x-stainless-timeout"))
        .unwrap_or(USUAL_TIMEOUT);
    Some(time::now().saturating_sub((retries * (timeout + LONGEST_PAUSE) * 1000.0) as i64).max(0))
}

/// Whether the request comes from a client that repeats requests without saying so.
pub(super) fn may_be_unmarked(client: &Client) -> bool {
    client.idempotency_key().is_some()
        || client.header("user-agent").is_some_and(|agent| agent.contains("ai-sdk"))
}

pub(super) fn is_at_work(run: &Run) -> bool {
    matches!(run.state(), RunState::Queued | RunState::Running)
}

/// The run that an earlier attempt at this request has started. The runtime finds that of a key.
pub(super) async fn earlier_run(
    client: &Client,
    transcript: &Transcript,
) -> Result<Option<String>, Status> {
    let first_attempt = first_attempt(client);
    if client.idempotency_key().is_some() || first_attempt.is_none() && !may_be_unmarked(client) {
        return Ok(None);
    }
    let request = ListRunsRequest {
        page_size: 1,
        request_id_prefix: prefix(client, transcript),
        start_time: first_attempt.map(time::timestamp),
        on_behalf_of: client.on_behalf_of(),
        ..ListRunsRequest::default()
    };
    let Some(run) = client.call::<ListRunsResponse>(&request).await?.runs.pop() else {
        return Ok(None);
    };
    if first_attempt.is_some() {
        return Ok(Some(run.id));
    }
    if run.create_time.as_ref().map_or(0, time::millis) > time::now() - UNMARKED_EARLIEST_MS {
        return Ok(None);
    }
    // Whoever asks again for an answer that has changed nothing may well want another.
    Ok((is_at_work(&run) || has_just_acted(client, &run.id).await?).then_some(run.id))
}

/// Whether a run that has only just stopped may have written, or has asked to.
async fn has_just_acted(client: &Client, run_id: &str) -> Result<bool, Status> {
    let events = client.events(run_id).await?;
    let stopped_at = events.last().and_then(|event| event.time.as_ref()).map_or(0, time::millis);
    let has_acted = events.iter().any(|event| match &event.kind {
        Some(Kind::CallFinished(call)) => !call.deferred_run_id.is_empty(),
        Some(Kind::CallDispatched(_) | Kind::ChildStarted(_) | Kind::ApprovalRequested(_)) => true,
        _ => false,
    });
    Ok(has_acted && stopped_at > time::now() - UNMARKED_LATEST_MS)
}
