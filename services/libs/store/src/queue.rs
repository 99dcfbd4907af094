//! A durable queue: the rows of a table that wait for a task.

use std::collections::HashMap;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::sleep;
use tonic::Status;

use crate::{Batch, Db, Result, params};

/// How soon work that another replica left is noticed.
const POLL: Duration = Duration::from_secs(4);

/// A row waits once the time in its `due` column has come. Taking it moves that time on by `lease`,
/// so a crash only delays it. Its task ends by clearing the time.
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
            let taken = self.take(db, capacity - tasks.len()).await.unwrap_or_else(|error| {
                tracing::warn!(queue = self.table, %error, "cannot look for work");
                Vec::new()
            });
            let pause = if taken.is_empty() { POLL } else { Duration::ZERO };
            for key in taken {
                // A slow task can outlast its lease, which has now been renewed.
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
    pub async fn take(&self, db: &Db, limit: usize) -> Result<Vec<String>> {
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
