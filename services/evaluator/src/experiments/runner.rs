//! Working through an experiment's trials under a lease.
//!
//! The lease only saves effort. Two replicas on one experiment would wait for the same runs and
//! store the same trials.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use futures::{StreamExt, TryStreamExt, stream};
use reins_proto::v1::{Caller, Experiment, ListRunsRequest, Origin, RunState};
use reins_store::Error;
use tokio::time::sleep;
use tonic::Status;
use tracing::Instrument;

use super::trial::{Bench, EXPERIMENT_LABEL};
use super::{results, store};
use crate::Evaluator;
use crate::background::{Queue, retry};
use crate::datasets::StoredCase;
use crate::peers::Peers;

const QUEUE: Queue =
    Queue { table: "experiments", key: "id", due: "lease_time", lease: Duration::from_secs(6) };
/// Also how soon a cancellation is noticed while every trial is slow.
const RENEWAL: Duration = Duration::from_millis(1500);

pub async fn work(evaluator: &Arc<Evaluator>, capacity: usize) {
    let perform = |id: String| {
        let evaluator = evaluator.clone();
        async move { run(&evaluator, &id).await }
    };
    QUEUE.drain(&evaluator.db, &evaluator.new_experiment, capacity, perform).await;
}

async fn run(evaluator: &Evaluator, id: &str) -> Result<(), Status> {
    let Some(job) = store::job(&evaluator.db, id).await? else { return Ok(()) };
    let bench = Bench::new(evaluator, &job)?;
    let finish = async {
        make_trials(&bench).await?;
        if !bench.stop.is_cancelled() {
            results::finish(&evaluator.db, &job.caller.tenant, job.experiment.clone()).await?;
        }
        Ok(())
    };
    tokio::select! {
        finished = finish => finished,
        () = hold(&bench) => Ok(()),
    }
}

async fn make_trials(bench: &Bench<'_>) -> Result<(), Status> {
    let done = store::finished_trials(&bench.evaluator.db, &bench.job.experiment.id).await?;
    let trials = bench.cases().stream().map_err(Status::from).map_ok(|stored| {
        let stored = Arc::new(stored);
        stream::iter((1..=bench.spec.repeats).map(move |repeat| Ok((stored.clone(), repeat))))
    });
    let trials = pin!(trials.try_flatten().take_until(bench.stop.cancelled()));
    let make = |(stored, repeat): (Arc<StoredCase>, i32)| {
        let missing = !done.contains(&store::trial_ordinal(stored.ordinal, repeat));
        let span = tracing::info_span!(
            parent: None,
            "trial",
            tenant = bench.job.caller.tenant,
            experiment = bench.job.experiment.id,
        );
        async move {
            if !missing {
                return Ok(());
            }
            retry("a trial", || make_trial(bench, &stored, repeat)).await
        }
        .instrument(span)
    };
    trials.try_for_each_concurrent(bench.spec.concurrency as usize, make).await
}

async fn make_trial(bench: &Bench<'_>, stored: &StoredCase, repeat: i32) -> Result<(), Status> {
    let Some(trial) = bench.trial(stored, repeat).await? else { return Ok(()) };
    match store::insert_trial(&bench.evaluator.db, bench.job, stored.ordinal, &trial).await {
        Err(Error::Conflict) => bench.stop.cancel(),
        stored => stored?,
    }
    Ok(())
}

/// Renews the lease until the experiment is ended from outside, and then stops its runs. It
/// returns only if the trials in flight do not end by themselves.
async fn hold(bench: &Bench<'_>) {
    let (db, id) = (&bench.evaluator.db, &bench.job.experiment.id);
    let renew = async {
        sleep(RENEWAL).await;
        while store::renew(db, id, QUEUE.lease.as_millis() as i64).await != Ok(false) {
            sleep(RENEWAL).await;
        }
    };
    bench.stop.run_until_cancelled(renew).await;
    bench.stop.cancel();
    for _ in 0..40 {
        cancel_runs(&bench.evaluator.peers, &bench.job.caller, &bench.job.experiment).await;
        sleep(RENEWAL).await;
    }
}

/// Stops the runs that an experiment has in flight, as far as the runtime can be reached.
pub async fn cancel_runs(peers: &Peers, caller: &Caller, experiment: &Experiment) {
    let filter = ListRunsRequest {
        agent: experiment.spec.as_ref().map(|spec| spec.agent.clone()).unwrap_or_default(),
        origin: Origin::Experiment.into(),
        state: RunState::Running.into(),
        ..Default::default()
    };
    let cancel = async {
        let mut runs = peers.list_runs(caller, filter).await?;
        runs.retain(|run| run.labels.get(EXPERIMENT_LABEL) == Some(&experiment.id));
        let outcomes = join_all(runs.into_iter().map(|run| peers.cancel(caller, run.id))).await;
        outcomes.into_iter().collect::<Result<(), Status>>()
    };
    if let Err(status) = cancel.await {
        let (experiment, cause) = (&experiment.id, status.message());
        tracing::warn!(experiment, cause, "cannot cancel its runs");
    }
}
