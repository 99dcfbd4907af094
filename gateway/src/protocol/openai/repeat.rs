//! Tells a request that an SDK has repeated by itself from one that is meant anew.
//!
//! The SDKs send no idempotency key. So each run's `request_id` begins with its request's
//! fingerprint, and a request that looks like a repeat joins the latest run that has the same.

use reins_proto::time;
use reins_proto::v1::run_event::Kind;
use reins_proto::v1::{
    ListRunEventsRequest, ListRunEventsResponse, ListRunsRequest, ListRunsResponse, Run, RunState,
};
use ring::digest::{SHA256, digest};
use tonic::Status;

use super::client::Client;

/// The seconds that OpenAI's SDKs wait for an answer by default, and at most before they try again.
const USUAL_TIMEOUT: f64 = 600.0;
const LONGEST_PAUSE: f64 = 60.0;
/// The AI SDK marks no repeat. It makes the first after 2 s, and then doubles the pause.
const UNMARKED_EARLIEST_MS: i64 = 2000;
const UNMARKED_LATEST_MS: i64 = 30_000;

/// The `request_id` for a new run.
pub(super) fn request_id(client: &Client) -> String {
    match client.header("idempotency-key") {
        Some(key) => format!("key:{}", hex::encode(digest(&SHA256, key.as_bytes()))),
        None => format!("{}{}", prefix(client), uuid::Uuid::new_v4().simple()),
    }
}

fn prefix(client: &Client) -> String {
    format!("http:{}:", client.fingerprint)
}

/// The run that an earlier attempt at this request has started.
pub(super) async fn earlier_run(client: &Client) -> Result<Option<String>, Status> {
    let number = |name| client.header(name)?.parse::<f64>().ok();
    if client.header("idempotency-key").is_some() {
        return Ok(None);
    }
    if let Some(retries) = number("x-stainless-retry-count") {
        if retries < 1.0 {
            return Ok(None);
        }
        let timeout = number("x-stainless-read-timeout")
            .or(number("x-stainless-timeout"))
            .unwrap_or(USUAL_TIMEOUT);
        let first_attempt =
            time::now().saturating_sub((retries * (timeout + LONGEST_PAUSE) * 1000.0) as i64);
        return Ok(latest(client, first_attempt.max(0)).await?.map(|run| run.id));
    }
    if !client.header("user-agent").is_some_and(|agent| agent.contains("ai-sdk")) {
        return Ok(None);
    }
    let Some(run) = latest(client, 0).await? else { return Ok(None) };
    if run.create_time.as_ref().map_or(0, time::millis) > time::now() - UNMARKED_EARLIEST_MS {
        return Ok(None);
    }
    // Whoever asks again for an answer that has changed nothing may well want another.
    let is_at_work = matches!(run.state(), RunState::Queued | RunState::Running);
    Ok((is_at_work || has_just_acted(client, &run.id).await?).then_some(run.id))
}

async fn latest(client: &Client, since: i64) -> Result<Option<Run>, Status> {
    let request = ListRunsRequest {
        page_size: 1,
        request_id_prefix: prefix(client),
        start_time: Some(time::timestamp(since)),
        on_behalf_of: client.on_behalf_of(),
        ..ListRunsRequest::default()
    };
    Ok(client.call::<ListRunsResponse>(&request).await?.runs.pop())
}

/// Whether a run that has only just stopped may have written, or has asked to.
async fn has_just_acted(client: &Client, run_id: &str) -> Result<bool, Status> {
    let (run_id, on_behalf_of) = (run_id.to_owned(), client.on_behalf_of());
    let mut request =
        ListRunEventsRequest { run_id, page_size: 1000, page_token: String::new(), on_behalf_of };
    let (mut has_acted, mut stopped_at) = (false, 0);
    loop {
        let ListRunEventsResponse { events, next_page_token } = client.call(&request).await?;
        for event in events {
            stopped_at = event.time.as_ref().map_or(stopped_at, time::millis);
            has_acted |= match event.kind {
                Some(Kind::CallFinished(call)) => !call.deferred_run_id.is_empty(),
                Some(
                    Kind::CallDispatched(_) | Kind::ChildStarted(_) | Kind::ApprovalRequested(_),
                ) => true,
                _ => false,
            };
        }
        if next_page_token.is_empty() {
            return Ok(has_acted && stopped_at > time::now() - UNMARKED_LATEST_MS);
        }
        request.page_token = next_page_token;
    }
}
