//! Trying again while a dependency is away.

use std::time::Duration;

use reins_mesh::error::is_transient;
use tonic::Status;

/// Pauses that double up to two seconds, with jitter so that runs do not all come back at once.
pub struct Backoff(Duration);

impl Backoff {
    pub fn new() -> Self {
        Self(Duration::from_millis(50))
    }

    pub async fn pause(&mut self) {
        tokio::time::sleep(self.0.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
        self.0 = (self.0 * 2).min(Duration::from_secs(2));
    }
}

/// Repeats something that is safe to repeat, until it gives an answer that is not "try later".
/// It never gives up: the run's time limit, or its move to another replica, drops the future.
pub async fn persist<T, E: Into<Status>, F: Future<Output = Result<T, E>>>(
    mut attempt: impl FnMut() -> F,
) -> Result<T, Status> {
    let (mut backoff, mut logged) = (Backoff::new(), false);
    loop {
        match attempt().await.map_err(Into::into) {
            Err(status) if is_transient(&status) => {
                if !std::mem::replace(&mut logged, true) {
                    tracing::warn!(cause = status.message(), "waiting for a dependency");
                }
            }
            answer => return answer,
        }
        backoff.pause().await;
    }
}
