//! What an experiment's trials add up to, alone and against another's.

use reins_mesh::page;
use reins_proto::time;
use reins_proto::v1::*;
use reins_store::Db;
use tonic::{Code, Status};

use super::store;
use crate::analysis::comparison::{Paired, Results};
use crate::analysis::gates;
use crate::analysis::metrics::Summary;
use crate::scoring;

/// Ends an experiment whose trials are all stored, unless it has been cancelled meanwhile.
pub async fn finish(db: &Db, tenant: &str, mut experiment: Experiment) -> Result<(), Status> {
    experiment.set_state(ExperimentState::Finished);
    experiment.end_time = Some(time::timestamp(time::now()));
    assess(db, tenant, &mut experiment).await?;
    Ok(store::save_outcome(db, &experiment, true).await?)
}

pub async fn cancel(db: &Db, tenant: &str, id: &str) -> Result<Experiment, Status> {
    let mut experiment = store::get(db, tenant, id).await?;
    if experiment.state() == ExperimentState::Running {
        // Trials are shut out first, so that the metrics count all that there will be.
        experiment.set_state(ExperimentState::Cancelled);
        experiment.end_time = Some(time::timestamp(time::now()));
        store::save_outcome(db, &experiment, true).await?;
        reassess(db, tenant, id).await?;
    }
    store::get(db, tenant, id).await
}

/// Adds a person's score to the trial that a run belongs to, if there is one.
pub async fn add_feedback(db: &Db, tenant: &str, run_id: &str, value: f64) -> Result<(), Status> {
    let Some((mut trial, id)) = store::trial_of_run(db, tenant, run_id).await? else {
        return Ok(());
    };
    trial.scores.retain(|score| score.scorer() != Scorer::Human);
    trial.scores.push(scoring::human(value));
    store::update_trial(db, run_id, &trial).await?;
    reassess(db, tenant, &id).await
}

/// Brings the results of an experiment that has ended up to date with its trials.
async fn reassess(db: &Db, tenant: &str, id: &str) -> Result<(), Status> {
    let mut experiment = store::get(db, tenant, id).await?;
    if experiment.state() != ExperimentState::Running {
        assess(db, tenant, &mut experiment).await?;
        store::save_outcome(db, &experiment, false).await?;
    }
    Ok(())
}

async fn assess(db: &Db, tenant: &str, experiment: &mut Experiment) -> Result<(), Status> {
    let mut summary = Summary::default();
    store::scan_trials(db, &experiment.id, |trial| summary.add(trial)).await?;
    let (metrics, tag_metrics) = summary.finish();
    experiment.finished_trials = metrics.passed + metrics.failed + metrics.errors;

    if experiment.state() == ExperimentState::Finished {
        let spec = experiment.spec.clone().unwrap_or_default();
        match store::get(db, tenant, &spec.baseline_id).await {
            Ok(baseline) => {
                let before = results(db, &baseline).await?;
                let after = results(db, experiment).await?;
                experiment.comparison =
                    Some(comparison(&baseline, experiment, &Paired::new(&before, &after)));
            }
            // It has no baseline, or that has been deleted.
            Err(status) if status.code() == Code::NotFound => {}
            Err(status) => return Err(status),
        }
        let gates = spec.gates.unwrap_or_default();
        experiment.gate_results = gates::decide(&gates, &metrics, experiment.comparison.as_ref());
        experiment.passed = experiment.gate_results.iter().all(|gate| gate.passed);
    }
    experiment.metrics = Some(metrics);
    experiment.tag_metrics = tag_metrics;
    Ok(())
}

pub async fn compare(
    db: &Db,
    tenant: &str,
    request: CompareExperimentsRequest,
) -> Result<CompareExperimentsResponse, Status> {
    let size = page::size(request.page_size)?;
    let skipped = page::after::<usize>(&request.page_token)?.unwrap_or(0);
    let baseline = store::ended(db, tenant, &request.baseline_id).await?;
    let candidate = store::ended(db, tenant, &request.candidate_id).await?;
    let (before, after) = (results(db, &baseline).await?, results(db, &candidate).await?);
    let paired = Paired::new(&before, &after);
    let mut cases = paired.cases(request.include_unchanged).skip(skipped).take(size + 1).collect();
    let next_page_token = page::finish(&mut cases, size, |_| skipped + size);
    let comparison = Some(comparison(&baseline, &candidate, &paired));
    Ok(CompareExperimentsResponse { comparison, cases, next_page_token })
}

async fn results(db: &Db, experiment: &Experiment) -> Result<Results, Status> {
    let mut results = Results::default();
    store::scan_trials(db, &experiment.id, |trial| results.add(trial)).await?;
    Ok(results)
}

fn comparison(baseline: &Experiment, candidate: &Experiment, paired: &Paired<'_>) -> Comparison {
    let [before, after] = [baseline, candidate].map(|side| side.spec.clone().unwrap_or_default());
    let judged = |side: &Experiment| side.metrics.as_ref().is_some_and(|m| m.judge_usage.is_some());
    let checks = |spec: &ExperimentSpec| {
        let scoring = spec.scoring.clone().unwrap_or_default();
        // The judge of an experiment that asked none makes no difference.
        if judged(baseline) { scoring } else { Scoring { judge_model: String::new(), ..scoring } }
    };
    let cancelled = |side: &Experiment| side.state() == ExperimentState::Cancelled;
    let warnings = [
        (
            (&before.dataset, before.dataset_version) != (&after.dataset, after.dataset_version),
            "the datasets differ, so a case may have changed its checks",
        ),
        (checks(&before) != checks(&after), "they were scored with different settings or judges"),
        (cancelled(baseline) || cancelled(candidate), "one was cancelled before it finished"),
    ];
    Comparison {
        baseline_id: baseline.id.clone(),
        candidate_id: candidate.id.clone(),
        warnings: warnings
            .iter()
            .filter(|(holds, _)| *holds)
            .map(|(_, text)| (*text).into())
            .collect(),
        ..paired.comparison()
    }
}
