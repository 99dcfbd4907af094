//! The two shapes of background work: trying again, and draining a queue that is a table.

use std::collections::HashMap;
use std::time::Duration;

use reins_mesh::error::is_transient;
use reins_store::{Batch, Db, params};
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::sleep;
use tonic::Status;

/// How soon work that another replica left is noticed.
const POLL: Duration = Duration::from_secs(4);

/// Pauses that double, from 50 ms to 5 s.
#[derive(Default)]
pub struct Backoff(u32);

impl Backoff {
    pub async fn pause(&mut self, task: &str, status: &Status) {
        // A peer that is starting or restarting is no news.
        if self.0 == 6 {
            tracing::warn!(task, cause = status.message(), "failing, and trying again");
        }
        sleep(Duration::from_millis((50 << self.0.min(7)).min(5000))).await;
        self.0 = self.0.saturating_add(1);
    }
}

/// Repeats an idempotent `attempt` for as long as its failures are passing ones.
pub async fn retry<T, F>(task: &str, attempt: impl Fn() -> F) -> Result<T, Status>
where
    F: Future<Output = Result<T, Status>>,
{
    let mut backoff = Backoff::default();
    loop {
        match attempt().await {
            Err(status) if is_transient(&status) => backoff.pause(task, &status).await,
            settled => return settled,
        }
    }
}

/// The rows of a table that wait for a task. A row waits once the time in its `due` column has
/// come. Claiming it moves that time on, so a crash only delays it; the task ends by clearing it.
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
        loop {
            let claimed = self.claim(db, capacity - tasks.len()).await.unwrap_or_else(|error| {
                tracing::warn!(queue = self.table, %error, "cannot look for work");
                Vec::new()
            });
            let pause = if claimed.is_empty() { POLL } else { Duration::ZERO };
            for key in claimed {
                // A slow task can outlast its claim, which has now been renewed.
                if !busy.values().any(|running| *running == key) {
                    busy.insert(tasks.spawn(perform(key.clone())).id(), key);
                }
            }
            let mut ended = tokio::select! {
                Some(ended) = tasks.join_next_with_id() => Some(ended),
                () = wake.notified() => None,
                () = sleep(pause) => None,
            };
            while let Some(outcome) = ended {
                let (task, result) = outcome
                    .unwrap_or_else(|panic| (panic.id(), Err(Status::internal(panic.to_string()))));
                if let (Some(key), Err(status)) = (busy.remove(&task), result) {
                    tracing::warn!(queue = self.table, key, cause = status.message(), "put off");
                }
                ended = tasks.try_join_next_with_id();
            }
        }
    }

    /// Reads before it writes, so that an idle service commits nothing.
    pub async fn claim(&self, db: &Db, limit: usize) -> reins_store::Result<Vec<String>> {
        let Self { table, key, due, lease } = self;
        let waiting =
            format!("SELECT {key} FROM {table} WHERE {due} <= {{now}} ORDER BY {due} LIMIT $1");
        let take = format!(
            "UPDATE {table} SET {due} = {{now}} + $2 WHERE {key} = $1 AND {due} <= {{now}}
             RETURNING {key}"
        );
        let mut batch = Batch::new();
        for row in db.query(waiting, params![limit as i64]).await? {
            batch.execute(take.clone(), params![row.get::<&str>(0)?, lease.as_millis() as i64]);
        }
        db.commit(batch).await?.iter().map(|row| row.get(0)).collect()
    }
}
