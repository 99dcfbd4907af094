//! Group commit: whatever queued up during one sync shares the next.

use std::time::Instant;

use reins_telemetry::metrics::{Histogram, SECONDS};
use tokio::sync::{mpsc, oneshot};

use crate::{Batch, Error, Result, Row};

/// The most batches in one transaction.
const MAX_GROUP: usize = 256;

static COMMITS: Histogram<0> = Histogram::new(
    "reins_database_commit_duration_seconds",
    "Time of each group commit, its sync included.",
    [],
    SECONDS,
);

pub(crate) struct Job {
    pub batch: Batch,
    pub reply: oneshot::Sender<Result<Vec<Row>>>,
}

/// Why a transaction did not commit.
pub(crate) enum Abort {
    /// The batch at this index failed, and the transaction was rolled back.
    Batch(usize, Error),
    /// The database failed.
    All(Error),
}

/// The one connection that writes.
pub(crate) trait Writer {
    /// Runs the jobs in one transaction, and returns the rows of each.
    async fn transact(&mut self, jobs: &[Job]) -> Result<Vec<Vec<Row>>, Abort>;
}

/// Commits jobs until every handle to the database is gone.
pub(crate) async fn serve(mut writer: impl Writer, mut queue: mpsc::Receiver<Job>) {
    let mut jobs = Vec::new();
    while queue.recv_many(&mut jobs, MAX_GROUP).await > 0 {
        // Failures are rare, so the group is run again without the culprit. That spares every
        // other batch the cost of a savepoint.
        let mut rejected = Vec::new();
        while !jobs.is_empty() {
            let started = Instant::now();
            let outcome = writer.transact(&jobs).await;
            COMMITS.observe_duration([], started.elapsed());
            match outcome {
                Ok(rows) => jobs.drain(..).zip(rows).for_each(|(job, rows)| job.finish(Ok(rows))),
                Err(Abort::Batch(index, error)) => rejected.push((jobs.remove(index), error)),
                Err(Abort::All(error)) => {
                    jobs.drain(..).for_each(|job| job.finish(Err(error.clone())));
                }
            }
        }
        // Told last, so that the loser of a conflict can read what the winner wrote.
        rejected.into_iter().for_each(|(job, error)| job.finish(Err(error)));
    }
}

impl Job {
    fn finish(self, outcome: Result<Vec<Row>>) {
        // The caller may have stopped waiting.
        let _ = self.reply.send(outcome);
    }
}

impl Abort {
    /// Blames the batch at `index`, unless the fault is the database's.
    pub fn at(index: usize, error: Error) -> Self {
        match error {
            Error::Unavailable(_) => Self::All(error),
            _ => Self::Batch(index, error),
        }
    }
}
