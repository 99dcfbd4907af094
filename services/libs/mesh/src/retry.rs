//! Trying again while a dependency is away.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder, Retryable};
use futures::TryFutureExt;
use tonic::Status;

use crate::error::is_transient;

/// Endless pauses that double up to two seconds. Their jitter keeps the callers that an outage has
/// lined up from all coming back at once.
pub fn backoff() -> ExponentialBackoff {
    ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(25))
        .with_max_delay(Duration::from_secs(1))
        .with_jitter()
        .without_max_times()
        .build()
}

/// Sleeps for the next pause of a [`backoff`].
pub async fn pause(backoff: &mut ExponentialBackoff) {
    tokio::time::sleep(backoff.next().unwrap_or_default()).await;
}

/// Repeats something that is safe to repeat, until its answer is not "try later". It never gives
/// up, so the caller drops the future when it stops caring.
pub async fn retry_while_unavailable<T, E: Into<Status>, F: Future<Output = Result<T, E>>>(
    mut attempt: impl FnMut() -> F,
) -> Result<T, Status> {
    let mut is_logged = false;
    let log_once = |status: &Status, _| {
        if !is_logged {
            tracing::warn!(cause = status.message(), "waiting for a dependency");
            is_logged = true;
        }
    };
    (|| attempt().err_into::<Status>()).retry(backoff()).when(is_transient).notify(log_once).await
}
