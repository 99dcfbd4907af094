//! Whether vectors are in use.
//!
//! A request that fails or times out may only have been at the back of its tenant's queue. So that
//! request alone goes without vectors, and asks for a check. If the check fails, all requests do.

use std::time::Duration;

use anyhow::{Result, anyhow};
use parking_lot::Mutex;
use reins_mesh::retry::Backoff;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::indexer::Indexer;
use super::probe::Probe;
use crate::text::clip;

const CHECK_TIMEOUT: Duration = Duration::from_secs(15);
const CHECK_PAUSE: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(super) struct Health {
    /// Why the latest check failed. While this is set, requests go without vectors.
    failure: Mutex<Option<String>>,
    check_requested: Notify,
}

impl Indexer {
    /// Why vectors cannot be used just now, although there is meant to be a model.
    pub fn why_unavailable(&self) -> Option<String> {
        let embedder = self.embedder.as_ref()?;
        if !embedder.is_ready() {
            return Some(embedder.to_string());
        }
        let failure = self.health.failure.lock();
        failure.as_ref().map(|cause| format!("search is lexical for now: {cause}"))
    }

    /// Does some `work` with vectors for a request, if that can be done in time.
    pub async fn attempt<T>(
        &self,
        limit: Duration,
        work: impl Future<Output = Result<T>>,
    ) -> Option<T> {
        if self.why_unavailable().is_some() {
            return None;
        }
        within(limit, work).await.inspect_err(|error| self.request_check(error)).ok()
    }

    /// Schedules a check of the model and the index, after one of them has failed a request.
    pub fn request_check(&self, error: &anyhow::Error) {
        tracing::debug!(cause = format!("{error:#}"), "vectors could not be had");
        self.health.check_requested.notify_one();
    }

    /// Runs for as long as the service does.
    pub async fn keep_healthy(&self) {
        while self.embedder.is_some() {
            self.health.check_requested.notified().await;
            let mut backoff = Backoff::between(CHECK_PAUSE, Duration::from_secs(30));
            while let Err(error) = within(CHECK_TIMEOUT, self.check()).await {
                let cause = clip(&format!("{error:#}"), 300).to_owned();
                tracing::warn!(
                    cause,
                    "vectors are out of use; what is written is kept, and indexed later"
                );
                *self.health.failure.lock() = Some(cause);
                backoff.wait().await;
            }
            if self.health.failure.lock().take().is_some() {
                tracing::info!("vectors are in use again");
            }
            self.request_sweep();
            sleep(CHECK_PAUSE).await;
        }
    }

    /// Tries the model and the index afresh.
    async fn check(&self) -> Result<()> {
        let Probe(vector) = Probe::take(self.model()?).await?;
        let index = self.reopen().await?;
        index.collection.nearest("none", vec!["none".into()], vector, 1).await.map(drop)
    }
}

async fn within<T>(limit: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    let slow = |_| anyhow!("the embedding model or Qdrant took over {limit:?}");
    timeout(limit, work).await.map_err(slow)?
}
