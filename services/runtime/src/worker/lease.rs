//! Keeping this replica's lease, and bringing the record of who owns what into line with the truth.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use parking_lot::Mutex;
use reins_fair::Flow;
use reins_store::Result;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use super::Worker;
use crate::admission::Counts;
use crate::journal::{Consumer, Fence, Owned, Replica};
use crate::metrics;

/// How often the replicas' connections are looked at, and how many looks show one to be dead.
const WATCH_EVERY: Duration = Duration::from_millis(250);
const LOOKS_UNTIL_DEAD: usize = 5;

/// A run, and the epoch in which it is owned.
type OwnedRun = (String, i64);

/// Whether this replica is in a position to take others for dead. After an outage of the database
/// every lease has lapsed, so it is only once its own renewals have been steady for a while.
struct Renewals {
    interval: Duration,
    last: Instant,
    steady_since: Instant,
}

impl Renewals {
    fn new(interval: Duration) -> Self {
        Self { interval, last: Instant::now(), steady_since: Instant::now() }
    }

    fn note(&mut self) {
        if self.are_late() {
            self.steady_since = Instant::now();
        }
        self.last = Instant::now();
    }

    fn are_late(&self) -> bool {
        self.last.elapsed() > self.interval * 3
    }

    fn are_steady(&self) -> bool {
        !self.are_late()
            && self.last.saturating_duration_since(self.steady_since) >= self.interval * 2
    }
}

impl Worker {
    /// The loops are apart so that no slow query can make a live replica miss a renewal.
    pub(super) async fn keep_lease(self: Arc<Self>, lease: Duration) {
        let interval = lease / 4;
        metrics::AUDIT_BACKLOG.set([], 0.0);
        let renewals = Mutex::new(Renewals::new(interval));
        let (renew_now, reconcile_now) = (Notify::new(), Notify::new());
        let renew = async {
            loop {
                let _ = timeout(interval, renew_now.notified()).await;
                match self.runtime.journal.renew_lease(&self.replica, lease).await {
                    Ok(()) => renewals.lock().note(),
                    Err(error) => tracing::warn!(%error, "cannot renew the lease"),
                }
            }
        };
        let reconcile = async {
            let (mut undriven, mut freed) = (HashMap::new(), HashMap::new());
            loop {
                let _ = timeout(interval, reconcile_now.notified()).await;
                match self.reconcile(&undriven, &mut freed, &renewals, lease).await {
                    Ok(now_undriven) => undriven = now_undriven,
                    Err(error) => tracing::warn!(%error, "cannot check who owns the runs"),
                }
            }
        };
        let watch = async {
            let mut disconnected = HashMap::new();
            while self.runtime.journal.is_shared() {
                sleep(WATCH_EVERY).await;
                let looked = self.find_dead(&mut disconnected, &renewals, &renew_now).await;
                if looked == Ok(true) {
                    reconcile_now.notify_one();
                }
            }
        };
        tokio::join!(renew, reconcile, watch);
    }

    /// A replica that is killed loses its connection at once, long before its lease lapses, and a
    /// living one soon has a new connection. So this ends the lease of one that stays without, and
    /// returns whether there was any. `disconnected` counts the looks that have found it so.
    async fn find_dead(
        &self,
        disconnected: &mut HashMap<String, usize>,
        renewals: &Mutex<Renewals>,
        renew_now: &Notify,
    ) -> Result<bool> {
        let (journal, before) = (&self.runtime.journal, std::mem::take(disconnected));
        let replicas = journal.replicas().await;
        let is_own = |replica: &Replica| replica.is_connected && *replica.id == *self.replica;
        if !replicas.iter().flatten().any(is_own) {
            // Whatever has cut this replica off may have done the same to the others.
            renewals.lock().steady_since = Instant::now();
            renew_now.notify_one();
            return Ok(false);
        }
        let (replicas, mut any_dead) = (replicas?, false);
        self.runtime.rate_limits.set_replicas(replicas.len());
        for Replica { id, .. } in replicas.into_iter().filter(|replica| !replica.is_connected) {
            let looks = before.get(&id).map_or(1, |looks| looks + 1);
            if looks >= LOOKS_UNTIL_DEAD && renewals.lock().are_steady() {
                journal.end_lease_if_disconnected(&id).await?;
                any_dead = true;
            }
            disconnected.insert(id, looks);
        }
        Ok(any_dead)
    }

    /// Returns the runs that are recorded as this replica's and have no task, and since when. That
    /// is normal for a moment, but one that has been `undriven` for a whole lease has lost its task.
    async fn reconcile(
        self: &Arc<Self>,
        undriven: &HashMap<OwnedRun, Instant>,
        freed: &mut HashMap<String, Fence>,
        renewals: &Mutex<Renewals>,
        lease: Duration,
    ) -> Result<HashMap<OwnedRun, Instant>> {
        let journal = &self.runtime.journal;
        // Taken before the query, so that each of these was committed in time to be in its result.
        let mut driven: HashSet<OwnedRun> =
            self.trees.lock().iter().map(|(id, tree)| (id.clone(), tree.epoch)).collect();

        let (mut now_undriven, mut orphans) = (HashMap::new(), Vec::new());
        let mut elsewhere = Counts::default();
        let owned = journal.owned().await?;
        self.seize_stuck(&owned, freed).await?;
        let judge_others = renewals.lock().are_steady();
        for run in owned {
            let key = (run.id.clone(), run.fence.epoch);
            if run.fence.owner != self.replica {
                elsewhere.add(&run.tenant, &run.user, 1);
                orphans.extend((judge_others && !run.leased).then_some(run));
            } else if !driven.remove(&key) {
                let since = undriven.get(&key).copied().unwrap_or_else(Instant::now);
                orphans.extend((since.elapsed() > lease).then_some(run));
                now_undriven.insert(key, since);
            }
        }
        // What is left was taken from this replica while it was frozen or cut off.
        for (id, epoch) in driven {
            if let Some(tree) = self.trees.lock().get(&id).filter(|tree| tree.epoch == epoch) {
                tree.lost.cancel();
            }
        }
        if !orphans.is_empty() {
            tracing::warn!(runs = orphans.len(), "freeing runs whose owner is gone");
            orphans.sort_by(|a, b| a.id.cmp(&b.id));
            let freed = orphans.iter().map(|run| {
                Flow::new(&run.tenant, &run.user).scope(journal.orphan(&run.id, &run.fence))
            });
            try_join_all(freed).await?;
            self.wake();
        }

        let (admission, mut backlog) = (&self.runtime.admission, Counts::default());
        let events = journal
            .backlog_by_tenant(Consumer::Audit, admission.limits.max_audit_backlog as i64)
            .await?;
        metrics::AUDIT_BACKLOG.set([], events.iter().map(|(_, count)| *count as f64).sum());
        events.iter().for_each(|(tenant, count)| backlog.add(tenant, "", *count as usize));
        admission.observe(elsewhere, backlog);
        Ok(now_undriven)
    }

    /// Reins 0.1.0 frees a run that it cannot read, and at once takes it back. Such a run keeps its
    /// owner and changes its epoch. `freed` has the fences of the freed runs at the last look.
    async fn seize_stuck(
        self: &Arc<Self>,
        owned: &[Owned],
        freed: &mut HashMap<String, Fence>,
    ) -> Result<()> {
        let others = owned.iter().filter(|run| run.orphaned && run.fence.owner != self.replica);
        let fences = others.clone().map(|run| (run.id.clone(), run.fence.clone())).collect();
        let before = std::mem::replace(freed, fences);
        for run in others.filter(|run| !self.runtime.unreadable.contains(&run.id)) {
            if before.get(&run.id).is_some_and(|it| it.owner == run.fence.owner && *it != run.fence)
                && let Some(acquired) = self.runtime.journal.seize(run, &self.replica).await?
            {
                self.resume(run.id.clone(), acquired);
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn nobody_is_taken_for_dead_during_an_outage_or_before_all_could_renew_after_it() {
        let mut renewals = Renewals::new(Duration::from_secs(1));
        let mut verdicts = Vec::new();
        for (seconds, renewed) in
            [(1, true), (1, true), (60, false), (0, true), (1, true), (1, true)]
        {
            advance(Duration::from_secs(seconds)).await;
            if renewed {
                renewals.note();
            }
            verdicts.push(renewals.are_steady());
        }
        assert_eq!(verdicts, [false, true, false, false, false, true]);
    }
}
