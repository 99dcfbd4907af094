//! The rows of experiments and their trials.

use std::collections::HashSet;

use reins_mesh::{error, page};
use reins_proto::v1::*;
use reins_store::{Batch, Db, Error, Row, Value, params};
use tonic::{Code, Status};

use super::gate;
use crate::text::quote;

pub const MAX_REPEATS: i32 = 20;

/// What [`experiment`] reads. Only a running experiment needs its trials counted.
const COLUMNS: &str = "body, pinned, CASE WHEN lease_time IS NOT NULL THEN
    (SELECT COUNT(*) FROM trials WHERE experiment_id = experiments.id) END";

fn experiment(row: &Row) -> Result<Experiment, Error> {
    let stored: Experiment = row.sealed(0)?;
    let finished_trials = row.get::<Option<i32>>(2)?.unwrap_or(stored.finished_trials);
    Ok(Experiment { pinned: row.get(1)?, finished_trials, ..stored })
}

async fn find(db: &Db, condition: &str, params: Vec<Value>) -> Result<Option<Experiment>, Error> {
    let sql = format!("SELECT {COLUMNS} FROM experiments WHERE tenant = $1 AND {condition}");
    db.first(sql, params).await?.as_ref().map(experiment).transpose()
}

pub async fn get(db: &Db, tenant: &str, id: &str) -> Result<Experiment, Status> {
    find(db, "id = $2", params![tenant, id]).await?.ok_or_else(|| {
        let message = format!("there is no experiment {}; see `reins eval list`", quote(id));
        error::status(Code::NotFound, "EXPERIMENT_NOT_FOUND", message)
    })
}

/// An experiment that has ended, and whose trials are therefore final.
pub async fn ended(db: &Db, tenant: &str, id: &str) -> Result<Experiment, Status> {
    let experiment = get(db, tenant, id).await?;
    if experiment.state() == ExperimentState::Running {
        let message = format!("the experiment {id} is still running; let it finish or cancel it");
        return Err(error::status(Code::FailedPrecondition, "EXPERIMENT_RUNNING", message));
    }
    Ok(experiment)
}

/// What makes a request for an experiment idempotent.
pub struct Request {
    pub key: Option<Vec<u8>>,
    pub spec: ExperimentSpec,
}

/// The experiment that a request with the same key created, and whether it had the same spec.
pub async fn by_request(
    db: &Db,
    tenant: &str,
    request: &Request,
) -> Result<Option<(Experiment, bool)>, Error> {
    let key = request.key.as_deref();
    let Some(earlier) = find(db, "request_key = $2", params![tenant, key]).await? else {
        return Ok(None);
    };
    let sql = "SELECT requested_spec FROM experiments WHERE id = $1 AND requested_spec IS NOT NULL";
    let is_same = match db.first(sql, params![&earlier.id]).await? {
        Some(row) => row.message::<ExperimentSpec>(0)? == request.spec,
        // An experiment of Reins 0.1.0 has only the spec with its defaults filled in.
        None => (earlier.spec.as_ref())
            .is_some_and(|it| it.agent == request.spec.agent && it.dataset == request.spec.dataset),
    };
    Ok(Some((earlier, is_same)))
}

pub async fn pinned(
    db: &Db,
    tenant: &str,
    spec: &ExperimentSpec,
) -> Result<Option<Experiment>, Error> {
    find(db, "dataset = $2 AND agent = $3 AND pinned", params![tenant, &spec.dataset, &spec.agent])
        .await
}

/// The latest experiments that have ended on these cases with exactly these versions, newest first.
pub async fn on_pins(
    db: &Db,
    tenant: &str,
    agent: &str,
    set_id: &str,
    pins: Pins,
) -> Result<Vec<Experiment>, Error> {
    let sql = format!(
        "SELECT {COLUMNS} FROM experiments
         WHERE tenant = $1 AND agent = $2 AND set_id = $3 AND pins = $4 AND lease_time IS NULL
         ORDER BY id DESC LIMIT 20"
    );
    let rows = db.query(sql, params![tenant, agent, set_id, Value::message(&pins)]).await?;
    rows.iter().map(experiment).collect()
}

pub async fn list(
    db: &Db,
    tenant: &str,
    request: ListExperimentsRequest,
) -> Result<ListExperimentsResponse, Status> {
    let size = page::size(request.page_size)?.min(200);
    let before = page::after::<String>(&request.page_token)?.unwrap_or_else(|| "~".into());
    let sql = format!(
        "SELECT {COLUMNS} FROM experiments WHERE tenant = $1 AND id < $2
         AND (agent = $3 OR $3 = '') AND (dataset = $4 OR $4 = '') ORDER BY id DESC LIMIT $5"
    );
    let params = params![tenant, before, request.agent, request.dataset, size as i64 + 1];
    let mut experiments = Vec::new();
    for row in db.query(sql, params).await? {
        experiments.push(Experiment { tag_metrics: Default::default(), ..experiment(&row)? });
    }
    let size = page::fitting(&experiments, size);
    let next_page_token = page::finish(&mut experiments, size, |last| last.id.clone());
    Ok(ListExperimentsResponse { experiments, next_page_token })
}

pub async fn running(db: &Db, tenant: &str) -> Result<i64, Error> {
    let sql = "SELECT COUNT(*) FROM experiments WHERE tenant = $1 AND lease_time IS NOT NULL";
    db.first(sql, params![tenant]).await?.map_or(Ok(0), |row| row.get(0))
}

/// Everything that a replica needs to run an experiment.
pub struct Job {
    pub experiment: Experiment,
    pub set_id: String,
    pub caller: Caller,
    pub filter_rules: FilterRules,
}

pub async fn insert(db: &Db, job: &Job, request: &Request) -> Result<(), Error> {
    let spec = job.experiment.spec.clone().unwrap_or_default();
    let sql =
        "INSERT INTO experiments (id, tenant, request_key, agent, dataset, set_id, lease_time,
                   caller, filter_rules, body, requested_spec, pins)
         VALUES ($1, $2, $3, $4, $5, $6, 0, $7, $8, $9, $10, $11)";
    let (id, tenant) = (&job.experiment.id, &job.caller.tenant);
    let mut params =
        params![id, tenant, request.key.as_deref(), spec.agent, spec.dataset, &job.set_id];
    params.push(Value::message(&job.caller));
    params.push(Value::sealed(&job.filter_rules));
    params.push(Value::sealed(&job.experiment));
    params.push(Value::message(&request.spec));
    let pins = if gate::counts(&request.spec) { job.experiment.pins } else { None };
    params.push(pins.as_ref().map(Value::message).into());
    db.execute(sql, params).await.map(drop)
}

/// The job of an experiment that is still running.
pub async fn job(db: &Db, id: &str) -> Result<Option<Job>, Error> {
    let sql = "SELECT body, set_id, caller, filter_rules FROM experiments
               WHERE id = $1 AND lease_time IS NOT NULL";
    let Some(row) = db.first(sql, params![id]).await? else { return Ok(None) };
    let (experiment, set_id) = (row.sealed(0)?, row.get(1)?);
    Ok(Some(Job { experiment, set_id, caller: row.message(2)?, filter_rules: row.sealed(3)? }))
}

/// Holds an experiment for `millis` more. False if it has ended.
pub async fn renew(db: &Db, id: &str, millis: i64) -> Result<bool, Error> {
    let sql = "UPDATE experiments SET lease_time = {now} + $2
               WHERE id = $1 AND lease_time IS NOT NULL RETURNING id";
    Ok(!db.execute(sql, params![id, millis]).await?.is_empty())
}

/// Stores an experiment's results. `running` says whether it is expected to be running still.
pub async fn save_outcome(db: &Db, experiment: &Experiment, running: bool) -> Result<(), Error> {
    let sql = "UPDATE experiments SET lease_time = NULL, body = $2
               WHERE id = $1 AND (lease_time IS NOT NULL) = $3";
    db.execute(sql, params![&experiment.id, Value::sealed(experiment), running]).await.map(drop)
}

pub async fn pin(db: &Db, tenant: &str, request: PinBaselineRequest) -> Result<Experiment, Status> {
    let experiment = ended(db, tenant, &request.experiment_id).await?;
    let mut batch = Batch::new();
    if !request.unpin {
        if experiment.state() == ExperimentState::Cancelled {
            let message = "a cancelled experiment lacks trials; pin one that finished";
            return Err(error::status(Code::FailedPrecondition, "EXPERIMENT_CANCELLED", message));
        }
        let spec = experiment.spec.clone().unwrap_or_default();
        batch.execute(
            "UPDATE experiments SET pinned = FALSE
             WHERE tenant = $1 AND dataset = $2 AND agent = $3 AND pinned",
            params![tenant, spec.dataset, spec.agent],
        );
    }
    let pinned = !request.unpin;
    batch.execute(
        "UPDATE experiments SET pinned = $2 WHERE id = $1",
        params![&experiment.id, pinned],
    );
    db.commit(batch).await?;
    Ok(Experiment { pinned, ..experiment })
}

pub async fn delete(db: &Db, tenant: &str, id: &str) -> Result<(), Status> {
    ended(db, tenant, id).await?;
    let mut batch = Batch::new();
    batch.execute("DELETE FROM trials WHERE experiment_id = $1", params![id]);
    batch.execute("DELETE FROM experiments WHERE id = $1", params![id]);
    Ok(db.commit(batch).await.map(drop)?)
}

/// A trial's place in its experiment, from its case's place in the dataset.
pub fn trial_ordinal(case: i64, repeat: i32) -> i64 {
    case * i64::from(MAX_REPEATS) + i64::from(repeat - 1)
}

pub async fn finished_trials(db: &Db, id: &str) -> Result<HashSet<i64>, Error> {
    let rows = db.query("SELECT ordinal FROM trials WHERE experiment_id = $1", params![id]).await?;
    rows.iter().map(|row| row.get(0)).collect()
}

/// Fails with a conflict once the experiment has ended. A trial whose case has been erased
/// meanwhile is dropped.
pub async fn insert_trial(db: &Db, job: &Job, case: i64, trial: &Trial) -> Result<(), Error> {
    let id = &job.experiment.id;
    let mut batch = Batch::new();
    batch
        .require("SELECT 1 FROM experiments WHERE id = $1 AND lease_time IS NOT NULL", params![id]);
    let (ordinal, run_id) = (trial_ordinal(case, trial.repeat), trial.run_ids.last());
    batch.execute(
        "INSERT INTO trials SELECT tenant, $4, $5, case_id, user_id, $6, $7, $8 FROM cases
         WHERE tenant = $1 AND set_id = $2 AND ordinal = $3 ON CONFLICT DO NOTHING",
        params![
            &job.caller.tenant,
            &job.set_id,
            case,
            id,
            ordinal,
            run_id,
            trial.grade,
            Value::message(trial)
        ],
    );
    db.commit(batch).await.map(drop)
}

/// The trial that a run was the last turn of, and its experiment's id.
pub async fn trial_of_run(
    db: &Db,
    tenant: &str,
    run_id: &str,
) -> Result<Option<(Trial, String)>, Error> {
    let sql = "SELECT body, experiment_id FROM trials WHERE tenant = $1 AND run_id = $2";
    let Some(row) = db.first(sql, params![tenant, run_id]).await? else { return Ok(None) };
    Ok(Some((row.message(0)?, row.get(1)?)))
}

pub async fn update_trial(db: &Db, run_id: &str, trial: &Trial) -> Result<(), Error> {
    let sql = "UPDATE trials SET body = $2 WHERE run_id = $1";
    db.execute(sql, params![run_id, Value::message(trial)]).await.map(drop)
}

/// The caller has checked that the experiment is the tenant's.
pub async fn list_trials(
    db: &Db,
    request: &ListTrialsRequest,
) -> Result<ListTrialsResponse, Status> {
    let size = page::size(request.page_size)?;
    let after = page::after::<i64>(&request.page_token)?.unwrap_or(-1);
    let sql = "SELECT ordinal, body FROM trials WHERE experiment_id = $1 AND ordinal > $2
               AND (grade = $3 OR $3 = 0) AND (case_id = $4 OR $4 = '') ORDER BY ordinal LIMIT $5";
    let ListTrialsRequest { experiment_id, grade, case_id, .. } = request;
    let rows =
        db.query(sql, params![experiment_id, after, *grade, case_id, size as i64 + 1]).await?;
    let trials = rows.iter().map(|row| Ok((row.get(0)?, row.message(1)?)));
    let mut trials = trials.collect::<Result<Vec<(i64, Trial)>, Error>>()?;
    let size = page::fitting(trials.iter().map(|(_, trial)| trial), size);
    let next_page_token = page::finish(&mut trials, size, |(ordinal, _)| *ordinal);
    Ok(ListTrialsResponse {
        trials: trials.into_iter().map(|(_, trial)| trial).collect(),
        next_page_token,
    })
}

/// Shows `visit` every trial in order, with one page in memory at a time.
pub async fn scan_trials(db: &Db, id: &str, mut visit: impl FnMut(&Trial)) -> Result<(), Status> {
    let mut request =
        ListTrialsRequest { experiment_id: id.into(), page_size: 250, ..Default::default() };
    loop {
        let page = list_trials(db, &request).await?;
        page.trials.iter().for_each(&mut visit);
        request.page_token = page.next_page_token;
        if request.page_token.is_empty() {
            return Ok(());
        }
    }
}
