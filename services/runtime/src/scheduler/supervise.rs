//! The task of one top-level run, from taking it to letting it go.

use std::sync::Arc;

use reins_catalog::Snapshot;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tonic::Status;
use tracing::Instrument;

use super::{Handle, Scheduler};
use crate::admission::Slot;
use crate::agent::Agent;
use crate::charter::Charter;
use crate::definitions::{self, Definition};
use crate::driver::{Driver, Exit, Tree};
use crate::journal::{Claim, Fence};
use crate::machine::{Input, State};
use crate::metrics;
use crate::retry::persist;

/// A run that this replica has just committed.
pub struct Accepted {
    pub charter: Arc<Charter>,
    pub agent: Arc<Agent>,
    pub state: State,
    pub definitions: Arc<Snapshot<Definition>>,
    pub slot: Slot,
}

/// A tree's entry in the scheduler, which goes when its task does, even by a panic.
struct Tenure {
    scheduler: Arc<Scheduler>,
    id: String,
    fence: Fence,
    signals: watch::Receiver<i64>,
    lost: CancellationToken,
}

impl Scheduler {
    pub fn begin(self: &Arc<Self>, run: Accepted) {
        let tenure = self.enrol(run.charter.id.clone(), self.first_fence());
        self.spawn(tenure.lost.clone(), async move {
            let Accepted { charter, agent, state, definitions, slot } = run;
            let tree = tenure.tree(definitions.clone(), &definitions, 0);
            tenure
                .see_through(Driver::new(tree, charter, agent, state, None)?, Input::Tick, slot)
                .await
        });
    }

    pub(super) fn resume(self: &Arc<Self>, id: String, claim: Claim) {
        let Claim { tenant, fence, orphaned, rewinds } = claim;
        let (tenure, runtime) = (self.enrol(id, fence), self.runtime.clone());
        metrics::TAKEOVERS.add([], f64::from(orphaned));
        self.spawn(tenure.lost.clone(), async move {
            let slot = runtime.admission.occupy(&tenant);
            let record = persist(|| runtime.journal.record(&tenant, &tenure.id)).await?;
            let charter = record.ok_or_else(|| Status::data_loss("the run has no record"))?.charter;
            let pinned = persist(|| runtime.catalog.remains_at(&tenant, charter.revision)).await?;
            let current = persist(|| runtime.catalog.current(&tenant)).await?;
            let driver =
                Driver::load(tenure.tree(pinned, &current, rewinds), charter, None).await?;
            tenure.see_through(driver, Input::Woke { taken_over: orphaned }, slot).await
        });
    }

    fn enrol(self: &Arc<Self>, id: String, fence: Fence) -> Tenure {
        let ((sender, signals), lost) = (watch::channel(0), CancellationToken::new());
        let handle = Handle { epoch: fence.epoch, signals: sender, lost: lost.clone() };
        if let Some(former) = self.trees.lock().insert(id.clone(), handle) {
            former.lost.cancel();
        }
        Tenure { scheduler: self.clone(), id, fence, signals, lost }
    }

    fn spawn(
        &self,
        lost: CancellationToken,
        work: impl Future<Output = Result<(), Status>> + Send + 'static,
    ) {
        // Each future that wraps another keeps room for it twice.
        let work = Box::pin(work);
        self.tasks.spawn(async move {
            let _active = metrics::ACTIVE.hold([]);
            if let Some(Err(status)) = lost.run_until_cancelled(work).await {
                tracing::error!(cause = status.message(), "cannot drive a run");
            }
        });
    }
}

impl Tenure {
    fn tree(
        &self,
        pinned: Arc<Snapshot<Definition>>,
        current: &Snapshot<Definition>,
        rewinds: i64,
    ) -> Arc<Tree> {
        Arc::new(Tree {
            runtime: self.scheduler.runtime.clone(),
            fence: self.fence.clone(),
            rewinds,
            definitions: pinned,
            budgets: definitions::budgets(current),
            ledger: Default::default(),
            signals: self.signals.clone(),
            lost: self.lost.clone(),
        })
    }

    async fn see_through(self, mut driver: Driver, first: Input, slot: Slot) -> Result<(), Status> {
        let exit = driver.drive(first).await;
        drop(slot);
        let span = driver.run.span.clone();
        match exit {
            // Boxed, so that a run does not carry the room for this all its life.
            Exit::Ended => Box::pin(self.retire(driver)).instrument(span).await,
            Exit::Paused => self.release(driver.machine.next_tick()).await,
            Exit::HandedOver => self.release(Some(0)).await,
            Exit::Lost => Ok(()),
        }
    }

    async fn release(self, due: Option<i64>) -> Result<(), Status> {
        persist(|| self.scheduler.runtime.journal.release(&self.id, &self.fence, due)).await?;
        // An answer may have come while the run was pausing.
        self.scheduler.nudge();
        Ok(())
    }

    async fn retire(self, driver: Driver) -> Result<(), Status> {
        let runtime = self.scheduler.runtime.clone();
        let Some(archived) = runtime.shutdown.run_until_cancelled(driver.archive()).await else {
            return self.release(Some(0)).await;
        };
        let extraction = archived.unwrap_or_else(|status| {
            tracing::error!(cause = status.message(), "memory refused a finished turn");
            None
        });
        // From here on the run has no row in `work`, and must not be mistaken for a lost one.
        let id = self.id.clone();
        drop(self);
        persist(|| runtime.journal.retire(&id)).await?;
        driver.run.topic.retire();

        if let Some(task) = extraction
            && let Some(Err(cause)) =
                runtime.shutdown.run_until_cancelled(driver.extract(task)).await
        {
            tracing::warn!(cause, "no facts were extracted from a turn");
        }
        Ok(())
    }
}

impl Drop for Tenure {
    fn drop(&mut self) {
        let mut trees = self.scheduler.trees.lock();
        if trees.get(&self.id).is_some_and(|tree| tree.epoch == self.fence.epoch) {
            trees.remove(&self.id);
        }
    }
}
