//! Group commit: what has queued up during one sync shares the next. Flows take turns to fill it.

use std::collections::HashMap;
use std::time::Instant;

use reins_fair::{Contention, FairQueue, Flow};
use reins_telemetry::metrics::{Histogram, SECONDS};
use tokio::sync::{mpsc, oneshot};

use crate::{Batch, Error, Result, Row};

/// The most batches in one transaction.
const MAX_GROUP: usize = 128;
/// The most of them from one flow, while others commit too. Those wait for the transaction in
/// progress and then for their own, so one busy flow must not make either long.
const MAX_OF_ONE_FLOW: usize = 8;
/// Batches that may wait for their turn before `commit` itself waits.
const MAX_WAITING: usize = 65_536;

static COMMITS: Histogram<0> = Histogram::new(
    "reins_database_commit_duration_seconds",
    "Time of each group commit, its sync included.",
    [],
    SECONDS,
);

pub(crate) struct Job {
    pub flow: Flow,
    pub batch: Batch,
    pub reply: oneshot::Sender<Outcome>,
}

pub(crate) enum Outcome {
    Done(Result<Vec<Row>>),
    /// Another session holds a row that the batch needs. It is handed back, to be tried again.
    Blocked(Batch),
}

/// Why a transaction did not commit.
pub(crate) enum Abort {
    /// The batch at this index failed, and the transaction was rolled back.
    Batch(usize, Error),
    /// The batch at this index waited too long for a lock, and the transaction was rolled back.
    Blocked(usize),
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
    let (mut waiting, mut jobs) = (FairQueue::default(), Vec::new());
    let mut contention = Contention::default();
    loop {
        if waiting.is_empty() {
            let Some(job) = queue.recv().await else { return };
            contention.note(job.flow);
            waiting.push(job.flow, job);
        }
        while waiting.len() < MAX_WAITING
            && let Ok(job) = queue.try_recv()
        {
            contention.note(job.flow);
            waiting.push(job.flow, job);
        }
        let share = if contention.is_recent() { MAX_OF_ONE_FLOW } else { MAX_GROUP };
        let mut counts = HashMap::<Flow, usize>::new();
        while jobs.len() < MAX_GROUP
            && let Some((flow, job)) = waiting.pop_if(|flow| counts.get(&flow) < Some(&share))
        {
            *counts.entry(flow).or_default() += 1;
            jobs.push(job);
        }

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
                Err(Abort::Blocked(index)) => {
                    let Job { batch, reply, .. } = jobs.remove(index);
                    let _ = reply.send(Outcome::Blocked(batch));
                }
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
        let _ = self.reply.send(Outcome::Done(outcome));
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
