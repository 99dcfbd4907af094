//! Trying again while a dependency is away.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder, Retryable};
use futures::TryFutureExt;
use tonic::Status;

use crate::error::is_transient;

/// Endless pauses that double. Their jitter keeps the callers that an outage has lined up from all
/// coming back at once.
pub struct Backoff(ExponentialBackoff);

impl Backoff {
    pub fn between(shortest: Duration, longest: Duration) -> Self {
        // Jitter adds up to as much again.
        let pauses = ExponentialBuilder::new().with_min_delay(shortest).with_max_delay(longest / 2);
        Self(pauses.with_jitter().without_max_times().build())
    }

    pub fn next_pause(&mut self) -> Duration {
        self.0.next().unwrap_or_default()
    }

    pub async fn wait(&mut self) {
        tokio::time::sleep(self.next_pause()).await;
    }
}

/// The pauses between calls to another service.
impl Default for Backoff {
    fn default() -> Self {
        Self::between(Duration::from_millis(25), Duration::from_secs(2))
    }
}

/// Repeats something that is safe to repeat, until its answer is not "try later". It never gives
/// up, so the caller drops the future when it stops caring.
pub async fn retry_while_unavailable<T, E: Into<Status>, F: Future<Output = Result<T, E>>>(
    mut attempt: impl FnMut() -> F,
) -> Result<T, Status> {
    let mut failures = 0;
    let log_once = |status: &Status, _| {
        failures += 1;
        // A peer that is only starting or restarting is not worth a warning.
        if failures == 6 {
            tracing::warn!(cause = status.message(), "waiting for a dependency");
        }
    };
    let attempts = (|| attempt().err_into::<Status>()).retry(Backoff::default().0);
    let may_pass = |status: &Status| is_transient(status) && !reins_store::Error::is_newer(status);
    attempts.when(may_pass).notify(log_once).await
}
