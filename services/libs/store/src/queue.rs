//! A durable queue: the rows of a table that wait for a task.

use std::collections::HashMap;
use std::time::Duration;

use reins_fair::{Capacity, FairSemaphore, Flow, Permit, scheduled};
use tokio::sync::Notify;
use tokio::task::{Id, JoinError, JoinSet};
use tokio::time::sleep;
use tonic::Status;

use crate::{Batch, Db, Result, params};

/// How soon work that another replica left is noticed.
const POLL: Duration = Duration::from_secs(4);

/// A row waits once the time in its `due` column has come. Taking it moves that time on by `lease`,
/// so a crash only delays it. Its task ends by setting the next time, or none. The table has a column `tenant`,
/// and tenants share the tasks fairly.
pub struct Queue {
    pub table: &'static str,
    pub key: &'static str,
    pub due: &'static str,
    pub lease: Duration,
}

impl Queue {
    /// For ever, runs `perform` on the key of each waiting row, `capacity` at a time. `wake`
    /// signals a row that this replica added. Dropping the future stops the tasks.
    pub async fn drain<F>(
        &self,
        db: &Db,
        wake: &Notify,
        capacity: usize,
        perform: impl Fn(String) -> F,
    ) where
        F: Future<Output = Result<(), Status>> + Send + 'static,
    {
        let mut tasks = JoinSet::new();
        let mut busy = HashMap::new();
        // Tasks can take hours, so a slot is kept for a tenant that has none.
        let reserve = usize::from(capacity > 2);
        let slots = FairSemaphore::with_capacity(Capacity { slots: capacity, reserve });
        loop {
            let taken = self.take(db, &slots, capacity).await.unwrap_or_else(|error| {
                tracing::warn!(queue = self.table, %error, "cannot look for work");
                Vec::new()
            });
            let pause = if taken.is_empty() { self.until_next(db).await } else { Duration::ZERO };
            // A task that ended meanwhile may have made its own row due again.
            while let Some(outcome) = tasks.try_join_next_with_id() {
                self.release(&mut busy, outcome);
            }
            for (key, flow, slot) in taken {
                // A slow task can outlast its lease, which has now been renewed.
                if !busy.values().any(|running| *running == key) {
                    let work = perform(key.clone());
                    let task = tasks.spawn(scheduled(flow, async move {
                        let _slot = slot;
                        work.await
                    }));
                    busy.insert(task.id(), key);
                }
            }
            let mut ended = tokio::select! {
                Some(ended) = tasks.join_next_with_id() => Some(ended),
                () = wake.notified() => None,
                () = sleep(pause) => None,
            };
            while let Some(outcome) = ended {
                self.release(&mut busy, outcome);
                ended = tasks.try_join_next_with_id();
            }
        }
    }

    fn release(
        &self,
        busy: &mut HashMap<Id, String>,
        outcome: Result<(Id, Result<(), Status>), JoinError>,
    ) {
        let (task, result) =
            outcome.unwrap_or_else(|panic| (panic.id(), Err(Status::internal(panic.to_string()))));
        if let (Some(key), Err(status)) = (busy.remove(&task), result) {
            tracing::warn!(queue = self.table, key, cause = status.message(), "put off");
        }
    }

    /// How long to sleep before looking again. A row that came due just now counts, and one that
    /// has long waited for a slot does not.
    async fn until_next(&self, db: &Db) -> Duration {
        let Self { table, due, .. } = self;
        let sql = format!("SELECT MIN({due}) - {{now}} FROM {table} WHERE {due} > {{now}} - 500");
        let row = db.first(sql, Vec::new()).await.ok().flatten();
        let left = row.and_then(|row| row.get::<i64>(0).ok());
        left.map_or(POLL, |millis| Duration::from_millis(millis.max(50) as u64).min(POLL))
    }

    /// Takes up to `most` rows of each tenant, in turns, for as long as there are slots for them. It
    /// reads before it writes, so that an idle service commits nothing.
    pub async fn take(
        &self,
        db: &Db,
        slots: &FairSemaphore,
        most: usize,
    ) -> Result<Vec<(String, Flow, Permit)>> {
        let Self { table, key, due, lease } = self;
        let waiting = format!(
            "SELECT {key}, tenant FROM (
                 SELECT {key}, tenant, {due}, ROW_NUMBER() OVER (PARTITION BY tenant ORDER BY {due}) AS turn
                 FROM {table} WHERE {due} <= {{now}}
             ) AS waiting WHERE turn <= $1 ORDER BY turn, {due} LIMIT 1000"
        );
        let take = format!(
            "UPDATE {table} SET {due} = {{now}} + $2 WHERE {key} = $1 AND {due} <= {{now}}
             RETURNING {key}"
        );
        let mut chosen = Vec::new();
        for row in db.query(waiting, params![most as i64]).await? {
            let (key, tenant): (String, &str) = (row.get(0)?, row.get(1)?);
            // A row belongs to no user, so only its tenant's share counts.
            if let Some(slot) = slots.try_acquire(Flow::new(tenant, &key)) {
                chosen.push((key, Flow::new(tenant, ""), slot));
            }
        }
        // Replicas that lock rows in the same order do not wait for each other in a circle.
        chosen.sort_by(|a, b| a.0.cmp(&b.0));
        let mut batch = Batch::new();
        for (key, ..) in &chosen {
            batch.execute(take.clone(), params![key, lease.as_millis() as i64]);
        }
        let taken = db.commit(batch).await?;
        chosen.retain(|(key, ..)| taken.iter().any(|row| row.get(0) == Ok(key.as_str())));
        Ok(chosen)
    }
}
