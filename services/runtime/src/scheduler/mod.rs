//! Which runs this replica drives: those that it accepts, and those that it finds due.

mod lease;
mod supervise;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use futures::future::join_all;
use parking_lot::Mutex;
use reins_proto::time;
use reins_store::Result;
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use self::supervise::Accepted;
use crate::journal::Fence;
use crate::retry::persist;
use crate::{Config, Runtime, charter, spending};

/// How often a replica looks for what other replicas have done.
const POLL: Duration = Duration::from_millis(200);
/// Runs that a replica claims at once, so that others get their share of many.
const CLAIM_BATCH: usize = 128;

pub struct Scheduler {
    runtime: Arc<Runtime>,
    /// New for each process, so that a restarted replica inherits nothing by accident.
    replica: Arc<str>,
    trees: Mutex<HashMap<String, Handle>>,
    tasks: TaskTracker,
    nudged: Notify,
}

/// The way to a tree of runs that is being driven here.
struct Handle {
    epoch: i64,
    signals: watch::Sender<i64>,
    lost: CancellationToken,
}

impl Scheduler {
    /// Takes out a lease and starts to look for work.
    pub async fn start(runtime: Arc<Runtime>, config: &Config) -> anyhow::Result<Arc<Self>> {
        let replica: Arc<str> = charter::new_id().into();
        let lease = persist(|| runtime.journal.renew_lease(&replica, config.lease.into()));
        let lease = runtime.shutdown.run_until_cancelled(lease).await;
        lease.context("stopped while waiting for the database")??;
        let (trees, tasks, nudged) = (Mutex::default(), TaskTracker::new(), Notify::new());
        let scheduler = Arc::new(Self { runtime, replica, trees, tasks, nudged });

        tokio::spawn(scheduler.clone().keep_lease(config.lease.into(), config.max_audit_backlog));
        scheduler.tasks.spawn(scheduler.clone().poll());
        scheduler.tasks.spawn(scheduler.clone().save_spending());
        if !config.retention.is_zero() {
            tokio::spawn(scheduler.clone().remove_old_runs(config.retention.into()));
        }
        Ok(scheduler)
    }

    /// After shutdown has begun: waits for the runs to be handed over, and gives up the lease.
    pub async fn stop(&self, patience: Duration) {
        self.tasks.close();
        let runtime = &self.runtime;
        if timeout(patience, self.tasks.wait()).await.is_err() {
            tracing::warn!(runs = self.trees.lock().len(), "stopped with writes in progress");
        }
        let last = async {
            runtime.spending.save().await?;
            runtime.journal.end_lease(&self.replica).await
        };
        if let Ok(Err(error)) = timeout(Duration::from_secs(2), last).await {
            tracing::warn!(%error, "the lease is left to expire");
        }
    }

    /// The fence under which this replica owns a run that it accepts.
    pub fn first_fence(&self) -> Fence {
        Fence { owner: self.replica.clone(), epoch: 0 }
    }

    /// Looks for due runs now, since this replica has just made one due.
    pub fn nudge(&self) {
        self.nudged.notify_one();
    }

    async fn poll(self: Arc<Self>) {
        while !self.runtime.shutdown.is_cancelled() {
            if let Err(error) = self.take_due().await.and(self.fetch_news().await) {
                tracing::debug!(%error, "cannot look for work");
            }
            let _ = timeout(POLL, self.nudged.notified()).await;
        }
    }

    async fn take_due(self: &Arc<Self>) -> Result<()> {
        let journal = &self.runtime.journal;
        let (owned, mut free): (Vec<_>, Vec<_>) =
            journal.due(&self.replica).await?.into_iter().partition(|run| run.owned);
        for run in owned {
            if let Some(tree) = self.trees.lock().get(&run.id) {
                tree.signals
                    .send_if_modified(|seen| std::mem::replace(seen, run.signals) != run.signals);
            }
        }

        if free.len() > CLAIM_BATCH {
            self.nudge();
        }
        // Replicas that lock rows in the same order cannot deadlock.
        free.sort_by(|a, b| a.id.cmp(&b.id));
        free.truncate(CLAIM_BATCH);
        let claims = join_all(free.iter().map(|run| journal.claim(&run.id, &self.replica))).await;
        for (run, claim) in free.into_iter().zip(claims) {
            if let Some(claim) = claim? {
                self.resume(run.id, claim);
            }
        }
        Ok(())
    }

    /// Passes on to streams here what has happened to runs that are driven elsewhere.
    async fn fetch_news(&self) -> Result<()> {
        let hub = &self.runtime.hub;
        for (id, sequence) in self.runtime.journal.heads(&hub.remote()).await? {
            hub.topic(&id).advance(sequence);
        }
        Ok(())
    }

    async fn save_spending(self: Arc<Self>) {
        let Runtime { shutdown, spending, .. } = &*self.runtime;
        while shutdown.run_until_cancelled(sleep(spending::FRESH_FOR)).await.is_some() {
            if let Err(error) = spending.save().await {
                tracing::debug!(%error, "cannot store the day's spending yet");
            }
        }
    }

    async fn remove_old_runs(self: Arc<Self>, age: Duration) {
        let idle = (age / 2).clamp(Duration::from_secs(1), Duration::from_secs(600));
        loop {
            let cutoff = time::now().saturating_sub(age.as_millis() as i64);
            let pause = match self.runtime.journal.remove_ended_before(cutoff).await {
                Ok(0) => idle,
                Ok(_) => POLL,
                Err(error) => {
                    tracing::warn!(%error, "cannot remove old runs");
                    idle
                }
            };
            sleep(pause).await;
        }
    }
}
