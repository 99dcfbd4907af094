//! Which runs this replica drives: those that it accepts, and those that it finds due.

mod lease;
mod ownership;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use futures::future::join_all;
use parking_lot::Mutex;
use reins_fair::{FairQueue, Flow};
use reins_mesh::retry::retry_while_unavailable;
use reins_proto::time;
use reins_store::Result;
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use self::ownership::Accepted;
use crate::budget::tenant::FRESH_FOR;
use crate::journal::Fence;
use crate::metadata;
use crate::runtime::Runtime;

/// How often a replica looks for what other replicas have done.
const POLL: Duration = Duration::from_millis(200);
const DAY: Duration = Duration::from_secs(24 * 3600);
/// Runs that a replica acquires at once, so that others get their share of many.
const ACQUIRE_BATCH: usize = 128;

pub struct Settings {
    pub lease: Duration,
    /// How long finished runs are kept. Zero keeps them for ever.
    pub retention: Duration,
}

pub struct Worker {
    runtime: Arc<Runtime>,
    /// New for each process, so that a restarted replica inherits nothing by accident.
    replica: Arc<str>,
    trees: Mutex<HashMap<String, Handle>>,
    tasks: TaskTracker,
    woken: Notify,
    lease: Mutex<Option<tokio::task::AbortHandle>>,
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
        let worker =
            Arc::new(Self { runtime, replica, trees, tasks, woken, lease: Mutex::default() });

        let lease = tokio::spawn(Flow::URGENT.scope(worker.clone().keep_lease(settings.lease)));
        *worker.lease.lock() = Some(lease.abort_handle());
        worker.tasks.spawn(worker.clone().poll());
        worker.tasks.spawn(worker.clone().follow_replicas());
        worker.tasks.spawn(worker.clone().save_spending());
        if !settings.retention.is_zero() {
            tokio::spawn(worker.clone().remove_old_runs(settings.retention));
        }
        tokio::spawn(worker.clone().remove_unused_attachments(settings.retention));
        Ok(worker)
    }

    /// After shutdown has begun: waits for the runs to be handed over, and gives up the lease.
    pub async fn stop(&self, drain_timeout: Duration) {
        self.tasks.close();
        let runtime = &self.runtime;
        if timeout(drain_timeout, self.tasks.wait()).await.is_err() {
            tracing::warn!(runs = self.trees.lock().len(), "stopped with writes in progress");
        }
        self.lease.lock().take().inspect(|task| task.abort());
        let last = async {
            runtime.spending.save(true).await?;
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
            if let Err(error) = self.take_due().await {
                tracing::debug!(%error, "cannot look for work");
            }
            let _ = timeout(POLL, self.woken.notified()).await;
        }
    }

    /// This is a task of its own, since it takes longer the more streams wait for runs that have no
    /// owner, which is just when those must be taken quickly.
    async fn follow_replicas(self: Arc<Self>) {
        while self.runtime.shutdown.run_until_cancelled(sleep(POLL)).await.is_some() {
            if let Err(error) = self.fetch_progress().await {
                tracing::debug!(%error, "cannot follow the runs of other replicas");
            }
            if let Err(error) = self.runtime.rate_limits.exchange().await {
                tracing::debug!(%error, "cannot exchange the providers' pauses");
            }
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
            // Otherwise every replica would reach for the same runs.
            fastrand::shuffle(&mut free);
            self.wake();
        }
        let mut waiting = FairQueue::default();
        free.into_iter().for_each(|run| waiting.push(run.flow, run));
        let turns = std::iter::from_fn(|| Some(waiting.pop_if(|_| true)?.1));
        let mut free: Vec<_> = turns.take(ACQUIRE_BATCH).collect();
        // Replicas that lock rows in the same order cannot deadlock.
        free.sort_by(|a, b| a.id.cmp(&b.id));
        // As one flow, they would get only one flow's share of each commit.
        let acquired =
            free.iter().map(|run| run.flow.scope(journal.acquire(&run.id, &self.replica)));
        let acquired = join_all(acquired).await;
        // A run that was acquired and not resumed would wait a whole lease, and count as a crash.
        let mut outcome = Ok(());
        for (run, acquired) in free.into_iter().zip(acquired) {
            match acquired {
                Ok(Some(acquired)) => self.resume(run.id, acquired),
                Ok(None) => {}
                Err(error) => outcome = Err(error),
            }
        }
        outcome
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
        let Runtime { shutdown, spending, user_spending, .. } = &*self.runtime;
        let mut round = 0_u64;
        while shutdown.run_until_cancelled(sleep(FRESH_FOR)).await.is_some() {
            round += 1;
            // Nobody waits to learn what a tenant without a Budget has spent.
            let mut outcome = spending.save(round.is_multiple_of(5)).await;
            if round.is_multiple_of(600) {
                outcome = outcome
                    .and(user_spending.prune().await)
                    .and(self.runtime.rate_limits.prune().await);
            }
            if let Err(error) = outcome {
                tracing::debug!(%error, "cannot store the day's spending yet");
            }
        }
    }

    async fn remove_unused_attachments(self: Arc<Self>, retention: Duration) {
        let again = if retention.is_zero() {
            DAY
        } else {
            (retention / 2).clamp(Duration::from_secs(1), DAY)
        };
        let idle = again.min(Duration::from_secs(600));
        loop {
            let pause = match self.runtime.attachments.sweep(&self.runtime.memory, again).await {
                Ok(0) => idle,
                Ok(_) => POLL,
                Err(status) => {
                    tracing::warn!(cause = status.message(), "cannot remove unused attachments");
                    idle
                }
            };
            sleep(pause).await;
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
