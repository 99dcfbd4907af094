//! Which runs this replica drives: those that it accepts, and those that it finds due.

mod lease;
mod ownership;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use futures::future::join_all;
use parking_lot::Mutex;
use reins_mesh::retry::retry_while_unavailable;
use reins_proto::time;
use reins_store::Result;
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use self::ownership::Accepted;
use crate::journal::Fence;
use crate::runtime::Runtime;
use crate::{metadata, spending};

/// How often a replica looks for what other replicas have done.
const POLL: Duration = Duration::from_millis(200);
/// Runs that a replica acquires at once, so that others get their share of many.
const ACQUIRE_BATCH: usize = 128;

pub struct Settings {
    pub lease: Duration,
    /// How long finished runs are kept. Zero keeps them for ever.
    pub retention: Duration,
    pub max_audit_backlog: i64,
}

pub struct Worker {
    runtime: Arc<Runtime>,
    /// New for each process, so that a restarted replica inherits nothing by accident.
    replica: Arc<str>,
    trees: Mutex<HashMap<String, Handle>>,
    tasks: TaskTracker,
    woken: Notify,
}

/// The way to a tree of runs that is being driven here.
struct Handle {
    epoch: i64,
    signals: watch::Sender<i64>,
    lost: CancellationToken,
}

impl Worker {
    /// Takes out a lease and starts to look for work.
    pub async fn start(runtime: Arc<Runtime>, settings: Settings) -> anyhow::Result<Arc<Self>> {
        let replica: Arc<str> = metadata::new_id().into();
        let lease =
            retry_while_unavailable(|| runtime.journal.renew_lease(&replica, settings.lease));
        let lease = runtime.shutdown.run_until_cancelled(lease).await;
        lease.context("stopped while waiting for the database")??;
        let (trees, tasks, woken) = (Mutex::default(), TaskTracker::new(), Notify::new());
        let worker = Arc::new(Self { runtime, replica, trees, tasks, woken });

        tokio::spawn(worker.clone().keep_lease(settings.lease, settings.max_audit_backlog));
        worker.tasks.spawn(worker.clone().poll());
        worker.tasks.spawn(worker.clone().save_spending());
        if !settings.retention.is_zero() {
            tokio::spawn(worker.clone().remove_old_runs(settings.retention));
        }
        Ok(worker)
    }

    /// After shutdown has begun: waits for the runs to be handed over, and gives up the lease.
    pub async fn stop(&self, drain_timeout: Duration) {
        self.tasks.close();
        let runtime = &self.runtime;
        if timeout(drain_timeout, self.tasks.wait()).await.is_err() {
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
    pub fn wake(&self) {
        self.woken.notify_one();
    }

    async fn poll(self: Arc<Self>) {
        while !self.runtime.shutdown.is_cancelled() {
            if let Err(error) = self.take_due().await.and(self.fetch_progress().await) {
                tracing::debug!(%error, "cannot look for work");
            }
            let _ = timeout(POLL, self.woken.notified()).await;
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

        free.retain(|run| !self.runtime.unreadable.contains(&run.id));
        if free.len() > ACQUIRE_BATCH {
            self.wake();
        }
        // Replicas that lock rows in the same order cannot deadlock.
        free.sort_by(|a, b| a.id.cmp(&b.id));
        free.truncate(ACQUIRE_BATCH);
        let acquired =
            join_all(free.iter().map(|run| journal.acquire(&run.id, &self.replica))).await;
        for (run, acquired) in free.into_iter().zip(acquired) {
            if let Some(acquired) = acquired? {
                self.resume(run.id, acquired);
            }
        }
        Ok(())
    }

    /// Passes on to streams here what has happened to runs that are driven elsewhere.
    async fn fetch_progress(&self) -> Result<()> {
        let bus = &self.runtime.bus;
        for (id, sequence) in self.runtime.journal.heads(&bus.remote()).await? {
            bus.topic(&id).advance(sequence);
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
