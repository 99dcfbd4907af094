//! The task of one top-level run, from taking it to letting it go.

use std::sync::Arc;
use std::time::Duration;

use reins_catalog::Snapshot;
use reins_fair::{Flow, scheduled};
use reins_mesh::retry::retry_while_unavailable;
use reins_proto::time;
use reins_proto::v1::Caller;
use tokio::sync::{Semaphore, watch};
use tokio_util::sync::CancellationToken;
use tonic::{Code, Status};
use tracing::Instrument;

use super::{Handle, Worker};
use crate::admission::Slot;
use crate::budget::ledger::Ledger;
use crate::definitions::{self, Definition};
use crate::driver::{Driver, Exit, MAX_WIDTH, Tree};
use crate::effects::{Budgets, EXTRACTION_TIMEOUT};
use crate::journal::{Acquired, Fence};
use crate::machine::{Input, Machine};
use crate::metrics;

/// How long a run that has ended takes no slot while its turn is stored. Its caller, who has the
/// answer, may already be starting the next.
const UNCOUNTED: Duration = Duration::from_millis(500);
const INTERRUPTED: &str = "no facts were extracted from this turn, since the runtime stopped";
const NOT_APPENDED: &str = "the memory service does not serve MemoryService.AppendTurn, so this is missing from its conversation";
const NOT_STORED: &str = "memory refused this turn, so it is missing from its conversation";

/// A run that this replica has just committed.
pub struct Accepted {
    pub machine: Machine,
    /// What the run is pinned to, and what is applied, which has the budgets.
    pub definitions: Arc<Snapshot<Definition>>,
    pub applied: Arc<Snapshot<Definition>>,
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
        let Accepted { machine, definitions, applied, slot } = run;
        let ownership = self.register(machine.metadata.id.clone(), self.first_fence());
        let runtime = self.runtime.clone();
        self.spawn(
            reins_mesh::flow(&machine.metadata.caller),
            ownership.lost.clone(),
            async move {
                let tree = ownership.tree(definitions, &applied, 0);
                ownership.drive(Driver::new(runtime, tree, machine)?, Input::Tick, slot).await
            },
        );
    }

    pub(super) fn resume(self: &Arc<Self>, id: String, acquired: Acquired) {
        let Acquired { tenant, user, fence, orphaned, rewinds } = acquired;
        let (ownership, runtime) = (self.register(id, fence), self.runtime.clone());
        metrics::TAKEOVERS.add([], f64::from(orphaned));
        let caller = Caller { tenant, user, ..Caller::default() };
        self.spawn(reins_mesh::flow(&caller), ownership.lost.clone(), async move {
            let slot = runtime.admission.occupy(&caller);
            match ownership.load(&caller.tenant, rewinds).await {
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
        flow: Flow,
        lost: CancellationToken,
        work: impl Future<Output = Result<(), Status>> + Send + 'static,
    ) {
        // A future that wraps another has room for it twice, so the large one is boxed.
        let work = Box::pin(work);
        self.tasks.spawn(scheduled(flow, async move {
            let _active = metrics::ACTIVE.hold([]);
            if let Some(Err(status)) = lost.run_until_cancelled(work).await {
                tracing::error!(cause = status.message(), "cannot drive a run");
            }
        }));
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
            size: Default::default(),
            width: Semaphore::new(MAX_WIDTH),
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
        let is_behind = || runtime.journal.is_behind(&self.id);
        if driver.machine.metadata.deferral.is_some() && retry_while_unavailable(is_behind).await? {
            return self.disown(Some(0)).await;
        }
        let store_turn = async {
            if let Some(turn) = driver.machine.appended_turn() {
                return driver.effects.memory.append_turn(turn).await.map(|()| None);
            }
            if !driver.machine.leaves_a_turn() {
                return Ok(None);
            }
            driver.effects.memory.store_turn(|| driver.machine.finished_turn()).await
        };
        // The run stays in this replica's memory meanwhile, so if that takes long it counts as at work.
        let mut _slot = None;
        let occupy_later = async {
            tokio::time::sleep(UNCOUNTED).await;
            _slot = Some(runtime.admission.occupy(&driver.machine.metadata.caller));
            runtime.shutdown.cancelled().await;
        };
        let stored = tokio::select! {
            stored = runtime.shutdown.run_until_cancelled(store_turn) => stored,
            () = occupy_later => None,
        };
        let Some(stored) = stored else {
            return self.disown(Some(0)).await;
        };
        let (id, journal) = (self.id.clone(), &runtime.journal);
        let warn = async |warnings: &[String], after: Duration| {
            let from = time::now() + after.as_millis() as i64;
            retry_while_unavailable(|| journal.warn_late(&id, warnings, from)).await
        };
        match &stored {
            Ok(None) => {}
            Ok(Some(_)) => warn(&[INTERRUPTED.into()], EXTRACTION_TIMEOUT).await?,
            Err(status) if status.code() == Code::Unimplemented => {
                warn(&[NOT_APPENDED.into()], Duration::ZERO).await?
            }
            Err(status) => {
                tracing::error!(cause = status.message(), "memory refused a finished turn");
                warn(&[NOT_STORED.into()], Duration::ZERO).await?;
            }
        }
        // From here on the run has no row in `work`, and must not be mistaken for a lost one.
        drop(self);
        retry_while_unavailable(|| journal.retire(&id)).await?;
        driver.publisher.retire();

        // Extraction is not held to a slot, so it keeps nothing of the run's history.
        let (effects, untrusted) = (driver.effects.clone(), driver.machine.state.untrusted);
        drop((driver, _slot));
        if let Ok(Some(task)) = stored {
            let extracted =
                runtime.shutdown.run_until_cancelled(effects.extract(task, untrusted)).await;
            warn(&extracted.unwrap_or_else(|| vec![INTERRUPTED.into()]), Duration::ZERO).await?;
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
