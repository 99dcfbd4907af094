//! A response as a stream of server-sent events.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use futures::StreamExt;
use serde::Serialize;
use tonic::Status;

use super::follower::Follower;
use super::output::{Change, Output};

/// Proxies close a connection that is silent for long, as one is while a slow tool runs.
const KEEP_ALIVE: Duration = Duration::from_secs(15);

/// How one API writes its events.
pub(super) trait Events: Send + 'static {
    fn change(&mut self, out: &mut Vec<u8>, output: &Output, change: Change);

    /// Ends a stream whose run can no longer be read.
    fn error(&mut self, out: &mut Vec<u8>, output: &Output, status: &Status);
}

pub(super) fn stream(mut follower: Follower, mut events: impl Events) -> Response {
    let mut chunks = Box::pin(async_stream::stream! {
        let mut has_ended = false;
        while !has_ended {
            let (mut out, advanced) = (Vec::with_capacity(512), follower.advance().await);
            has_ended = advanced.is_err() || follower.output.outcome.is_some();
            match advanced {
                Ok(()) => {
                    for change in std::mem::take(&mut follower.output.changes) {
                        events.change(&mut out, &follower.output, change);
                    }
                }
                Err(status) => events.error(&mut out, &follower.output, &status),
            }
            yield out;
        }
    });
    let body = Body::from_stream(async_stream::stream! {
        let mut ticks = tokio::time::interval_at(tokio::time::Instant::now() + KEEP_ALIVE, KEEP_ALIVE);
        loop {
            let chunk = tokio::select! {
                biased;
                chunk = chunks.next() => chunk,
                _ = ticks.tick() => Some(b": waiting\n\n".to_vec()),
            };
            let Some(chunk) = chunk else { break };
            yield Ok::<_, Infallible>(chunk);
        }
    });
    // The last of these keeps nginx from holding the events back.
    let headers = [
        ("content-type", "text/event-stream"),
        ("cache-control", "no-store"),
        ("x-accel-buffering", "no"),
    ];
    (headers, body).into_response()
}

/// Appends the data of an event, and ends it.
pub(super) fn put_data(out: &mut Vec<u8>, data: &impl Serialize) {
    out.extend_from_slice(b"data: ");
    serde_json::to_writer(&mut *out, data).expect("an event has only strings as keys");
    out.extend_from_slice(b"\n\n");
}
