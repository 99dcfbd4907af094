//! The task of one top-level run, from taking it to letting it go.

use std::sync::Arc;

use reins_catalog::Snapshot;
use reins_mesh::retry::retry_while_unavailable;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tonic::Status;
use tracing::Instrument;

use super::{Handle, Worker};
use crate::admission::Slot;
use crate::definitions::{self, Definition};
use crate::driver::{Driver, Exit, Tree};
use crate::effects::Budgets;
use crate::journal::{Acquired, Fence};
use crate::ledger::Ledger;
use crate::machine::{Input, Machine};
use crate::metrics;

/// A run that this replica has just committed.
pub struct Accepted {
    pub machine: Machine,
    pub definitions: Arc<Snapshot<Definition>>,
    pub slot: Slot,
}

/// A tree's entry in the worker, which goes when its task does, even by a panic.
struct Ownership {
    worker: Arc<Worker>,
    id: String,
    fence: Fence,
    signals: watch::Receiver<i64>,
    lost: CancellationToken,
}

impl Worker {
    pub fn begin(self: &Arc<Self>, run: Accepted) {
        let Accepted { machine, definitions, slot } = run;
        let ownership = self.register(machine.metadata.id.clone(), self.first_fence());
        let runtime = self.runtime.clone();
        self.spawn(ownership.lost.clone(), async move {
            let tree = ownership.tree(definitions.clone(), &definitions, 0);
            ownership.drive(Driver::new(runtime, tree, machine)?, Input::Tick, slot).await
        });
    }

    pub(super) fn resume(self: &Arc<Self>, id: String, acquired: Acquired) {
        let Acquired { tenant, fence, orphaned, rewinds } = acquired;
        let (ownership, runtime) = (self.register(id, fence), self.runtime.clone());
        metrics::TAKEOVERS.add([], f64::from(orphaned));
        self.spawn(ownership.lost.clone(), async move {
            let slot = runtime.admission.occupy(&tenant);
            match ownership.load(&tenant, rewinds).await {
                Ok(driver) => {
                    ownership.drive(driver, Input::Woke { taken_over: orphaned }, slot).await
                }
                Err(status) if runtime.unreadable.note(&ownership.id, &status) => {
                    ownership.disown(Some(0)).await.and(Err(status))
                }
                Err(status) => Err(status),
            }
        });
    }

    fn register(self: &Arc<Self>, id: String, fence: Fence) -> Ownership {
        let ((sender, signals), lost) = (watch::channel(0), CancellationToken::new());
        let handle = Handle { epoch: fence.epoch, signals: sender, lost: lost.clone() };
        if let Some(former) = self.trees.lock().insert(id.clone(), handle) {
            former.lost.cancel();
        }
        Ownership { worker: self.clone(), id, fence, signals, lost }
    }

    fn spawn(
        &self,
        lost: CancellationToken,
        work: impl Future<Output = Result<(), Status>> + Send + 'static,
    ) {
        // A future that wraps another has room for it twice, so the large one is boxed.
        let work = Box::pin(work);
        self.tasks.spawn(async move {
            let _active = metrics::ACTIVE.hold([]);
            if let Some(Err(status)) = lost.run_until_cancelled(work).await {
                tracing::error!(cause = status.message(), "cannot drive a run");
            }
        });
    }
}

impl Ownership {
    async fn load(&self, tenant: &str, rewinds: i64) -> Result<Driver, Status> {
        let runtime = &self.worker.runtime;
        let record = retry_while_unavailable(|| runtime.journal.record(tenant, &self.id)).await?;
        let metadata = record.ok_or_else(|| Status::data_loss("the run has no record"))?.metadata;
        let pinned =
            retry_while_unavailable(|| runtime.catalog.remains_at(tenant, metadata.revision))
                .await?;
        let current = retry_while_unavailable(|| runtime.catalog.current(tenant)).await?;
        Driver::load(runtime.clone(), self.tree(pinned, &current, rewinds), metadata).await
    }

    fn tree(
        &self,
        pinned: Arc<Snapshot<Definition>>,
        current: &Snapshot<Definition>,
        rewinds: i64,
    ) -> Arc<Tree> {
        Arc::new(Tree {
            fence: self.fence.clone(),
            rewinds,
            definitions: pinned,
            budgets: Arc::new(Budgets {
                ledger: Ledger::default(),
                daily: definitions::budgets(current),
            }),
            signals: self.signals.clone(),
            lost: self.lost.clone(),
        })
    }

    async fn drive(self, mut driver: Driver, first: Input, slot: Slot) -> Result<(), Status> {
        let exit = driver.drive(first).await;
        drop(slot);
        let span = driver.span.clone();
        match exit {
            // This future is boxed, so that the run's own does not have its size from the start.
            Exit::Ended => Box::pin(self.retire(driver)).instrument(span).await,
            Exit::Paused => self.disown(driver.machine.next_tick()).await,
            Exit::HandedOver => self.disown(Some(0)).await,
            Exit::Lost => Ok(()),
        }
    }

    async fn disown(self, due: Option<i64>) -> Result<(), Status> {
        retry_while_unavailable(|| self.worker.runtime.journal.disown(&self.id, &self.fence, due))
            .await?;
        // An answer may have come while the run was pausing.
        self.worker.wake();
        Ok(())
    }

    /// Hands an ended run's turn to memory, which the conversation's next turn waits for.
    async fn retire(self, driver: Driver) -> Result<(), Status> {
        let runtime = self.worker.runtime.clone();
        let store_turn = async {
            if !driver.machine.leaves_a_turn() {
                return Ok(None);
            }
            driver.effects.memory.store_turn(|| driver.machine.finished_turn()).await
        };
        let Some(stored) = runtime.shutdown.run_until_cancelled(store_turn).await else {
            return self.disown(Some(0)).await;
        };
        let extraction = stored.unwrap_or_else(|status| {
            tracing::error!(cause = status.message(), "memory refused a finished turn");
            None
        });
        // From here on the run has no row in `work`, and must not be mistaken for a lost one.
        let id = self.id.clone();
        drop(self);
        retry_while_unavailable(|| runtime.journal.retire(&id)).await?;
        driver.effects.publisher.retire();

        if let Some(task) = extraction
            && let Some(Err(failure)) = runtime
                .shutdown
                .run_until_cancelled(driver.effects.extract(task, driver.machine.state.untrusted))
                .await
        {
            tracing::warn!(cause = failure.error, "no facts were extracted from a turn");
        }
        Ok(())
    }
}

impl Drop for Ownership {
    fn drop(&mut self) {
        let mut trees = self.worker.trees.lock();
        if trees.get(&self.id).is_some_and(|tree| tree.epoch == self.fence.epoch) {
            trees.remove(&self.id);
        }
    }
}
