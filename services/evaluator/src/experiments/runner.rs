//! Working through an experiment's trials under a lease.
//!
//! The lease only saves effort. Two replicas on one experiment would wait for the same runs and
//! store the same trials.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use futures::{StreamExt, TryStreamExt, stream};
use reins_mesh::retry::retry_while_unavailable;
use reins_proto::v1::{Caller, Experiment, ListRunsRequest, Origin, RunState};
use reins_store::{Error, Queue};
use tokio::time::sleep;
use tonic::Status;
use tracing::Instrument;

use super::trial::{EXPERIMENT_LABEL, TrialRunner};
use super::{results, store};
use crate::Evaluator;
use crate::datasets::StoredCase;
use crate::peers::Peers;

const QUEUE: Queue =
    Queue { table: "experiments", key: "id", due: "lease_time", lease: Duration::from_secs(6) };
/// How often the lease is renewed, which is also when a cancellation is noticed.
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
    let runner = TrialRunner::new(evaluator, &job)?;
    let finish = async {
        make_trials(&runner).await?;
        if !runner.stop.is_cancelled() {
            results::finish(&evaluator.db, &job.caller.tenant, job.experiment.clone()).await?;
        }
        Ok(())
    };
    tokio::select! {
        finished = finish => finished,
        () = renew_until_ended(&runner) => Ok(()),
    }
}

async fn make_trials(runner: &TrialRunner<'_>) -> Result<(), Status> {
    let done = store::finished_trials(&runner.evaluator.db, &runner.job.experiment.id).await?;
    let trials = runner.cases().stream().map_err(Status::from).map_ok(|stored| {
        let stored = Arc::new(stored);
        stream::iter((1..=runner.spec.repeats).map(move |repeat| Ok((stored.clone(), repeat))))
    });
    let trials = pin!(trials.try_flatten().take_until(runner.stop.cancelled()));
    let make = |(stored, repeat): (Arc<StoredCase>, i32)| {
        let missing = !done.contains(&store::trial_ordinal(stored.ordinal, repeat));
        let span = tracing::info_span!(
            parent: None,
            "trial",
            tenant = runner.job.caller.tenant,
            experiment = runner.job.experiment.id,
        );
        async move {
            if !missing {
                return Ok(());
            }
            retry_while_unavailable(|| make_trial(runner, &stored, repeat)).await
        }
        .instrument(span)
    };
    trials.try_for_each_concurrent(runner.spec.concurrency as usize, make).await
}

async fn make_trial(
    runner: &TrialRunner<'_>,
    stored: &StoredCase,
    repeat: i32,
) -> Result<(), Status> {
    let Some(trial) = runner.trial(stored, repeat).await? else { return Ok(()) };
    match store::insert_trial(&runner.evaluator.db, runner.job, stored.ordinal, &trial).await {
        Err(Error::Conflict) => runner.stop.cancel(),
        stored => stored?,
    }
    Ok(())
}

/// Renews the lease until the experiment is ended from outside, and then stops its runs. It
/// returns only if the trials in flight do not end by themselves.
async fn renew_until_ended(runner: &TrialRunner<'_>) {
    let (db, id) = (&runner.evaluator.db, &runner.job.experiment.id);
    let renew = async {
        sleep(RENEWAL).await;
        while store::renew(db, id, QUEUE.lease.as_millis() as i64).await != Ok(false) {
            sleep(RENEWAL).await;
        }
    };
    runner.stop.run_until_cancelled(renew).await;
    runner.stop.cancel();
    for _ in 0..40 {
        cancel_runs(&runner.evaluator.peers, &runner.job.caller, &runner.job.experiment).await;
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
