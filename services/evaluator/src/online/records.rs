//! One row for each finished run: its turns, tokens, time, outcome and scores.

use std::time::Duration;

use reins_mesh::{error, page};
use reins_proto::time;
use reins_proto::v1::*;
use reins_store::{Batch, Db, Error, Row, Value, params};
use tonic::{Code, Status};

use crate::analysis::measure;
use crate::experiments::store;
use crate::text::quote;
use crate::{journal, scoring};

/// What [`record`] reads.
pub const COLUMNS: &str = "body, due_time IS NOT NULL, feedback";
/// A record with many long reasons is large, and a page must fit a message.
const MAX_PAGE: usize = 200;

/// Whether a run is one that a user started, which are those that say how an agent is doing.
pub fn is_live(run: &Run) -> bool {
    run.origin() == Origin::User && run.parent_id.is_empty() && !run.agent.is_empty()
}

/// The agent and the version that a run counts for. In a share that is the released agent, even
/// if it has handed the conversation over, since the release chose to.
pub fn subject(run: &Run) -> (&str, i64) {
    match run.release.as_ref().filter(|release| release.candidate != 0) {
        Some(release) => (&release.agent, release.agent_version),
        None => (&run.agent, run.agent_version),
    }
}

/// Records a run and its latest feedback. A repeat changes nothing.
pub fn insert(batch: &mut Batch, caller: &Caller, run: &Run, sampled: bool) {
    let duration = Duration::from_millis(journal::millis(run) as u64);
    let usage = run.usage.unwrap_or_default();
    let (agent, agent_version) = subject(run);
    let shared = run.release.as_ref().filter(|release| release.candidate != 0 && is_live(run));
    let record = RunRecord {
        run_id: run.id.clone(),
        agent: agent.into(),
        agent_version,
        user: run.user.clone(),
        origin: run.origin,
        state: run.state,
        ending: run.ending,
        turns: run.turns,
        usage: run.usage,
        duration: time::duration_field(duration),
        end_time: run.end_time,
        parent_id: run.parent_id.clone(),
        ..Default::default()
    };
    let end_time = run.end_time.map_or_else(time::now, |time| time::millis(&time));
    batch.execute(
        "INSERT INTO records (run_id, tenant, user_id, agent, version, live, end_time, succeeded,
             turns, tokens, cost, seconds, body, due_time, caller, candidate, in_share)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17)
         ON CONFLICT DO NOTHING",
        params![
            &run.id,
            &caller.tenant,
            &run.user,
            agent,
            agent_version,
            is_live(run),
            end_time,
            run.state() == RunState::Succeeded,
            run.turns,
            usage.tokens(),
            Some(usage.cost).filter(|cost| cost.is_finite()).unwrap_or(0.0),
            duration.as_secs_f64(),
            Value::message(&record),
            // Older samples are due first, and none waits on a difference between clocks.
            sampled.then_some(end_time - 60_000),
            sampled.then(|| Value::message(caller)),
            shared.map(|release| release.candidate),
            shared.is_some_and(|release| release.number == release.candidate),
        ],
    );
    if let Some(feedback) = &run.feedback {
        batch.execute(
            "UPDATE records SET feedback = $2, feedback_time = $3
             WHERE run_id = $1 AND feedback_time <= $3",
            params![&run.id, feedback.score, feedback.create_time.map_or(0, |t| time::millis(&t))],
        );
    }
}

/// A sampled run that is still to be scored, and its caller.
pub async fn sample(db: &Db, run_id: &str) -> Result<Option<(RunRecord, Caller)>, Error> {
    let sql = "SELECT body, caller FROM records WHERE run_id = $1 AND due_time IS NOT NULL";
    let Some(row) = db.first(sql, params![run_id]).await? else { return Ok(None) };
    Ok(Some((row.message(0)?, row.message(1)?)))
}

/// Takes a sample off the queue, with the record's scores. False if another replica came first.
pub async fn save_scores(db: &Db, record: &RunRecord) -> Result<bool, Error> {
    let sql = "UPDATE records SET body = $2, grade = $3, completion = $4, quality = $5,
                   due_time = NULL, caller = NULL
               WHERE run_id = $1 AND due_time IS NOT NULL RETURNING run_id";
    let grade = (record.grade() != Grade::Unspecified).then_some(record.grade);
    let completion = measure::completion(record.grade());
    let quality = measure::output_quality(&record.scores);
    let params = params![&record.run_id, Value::message(record), grade, completion, quality];
    Ok(!db.execute(sql, params).await?.is_empty())
}

fn record(row: &Row) -> Result<RunRecord, Error> {
    record_at(row, 0)
}

/// Reads a row that has [`COLUMNS`] from its column `first` on.
pub fn record_at(row: &Row, first: usize) -> Result<RunRecord, Error> {
    let mut record = RunRecord { scoring: row.get(first + 1)?, ..row.message(first)? };
    record.scores.extend(row.get::<Option<f64>>(first + 2)?.map(scoring::human));
    Ok(record)
}

pub async fn get(db: &Db, caller: &Caller, run_id: &str) -> Result<RunRecord, Status> {
    let sql = format!("SELECT {COLUMNS} FROM records WHERE run_id = $1 AND tenant = $2");
    let row = db.first(sql, params![run_id, &caller.tenant]).await?;
    let visible = |record: &RunRecord| {
        caller.has_role(reins_proto::role::ADMIN)
            || (record.user == caller.user && record.origin() == Origin::User)
    };
    let Some(mut record) = row.as_ref().map(record).transpose()?.filter(visible) else {
        let message =
            format!("there is no record of a run {}; one appears once it has ended", quote(run_id));
        return Err(error::status(Code::NotFound, "RUN_RECORD_NOT_FOUND", message));
    };
    if record.origin() == Origin::Experiment
        && let Some((trial, _)) = store::trial_of_run(db, &caller.tenant, run_id).await?
    {
        record.grade = trial.grade;
        record.scores = trial.scores;
    }
    Ok(record)
}

pub async fn list(
    db: &Db,
    tenant: &str,
    request: ListRunRecordsRequest,
) -> Result<ListRunRecordsResponse, Status> {
    if request.agent.is_empty() {
        return Err(error::invalid("agent", "must name an agent"));
    }
    let size = page::size(request.page_size)?.min(MAX_PAGE);
    let token =
        page::after::<String>(&request.page_token)?.unwrap_or_else(|| format!("{}/", i64::MAX));
    let before = token.split_once('/').and_then(|(time, id)| Some((time.parse::<i64>().ok()?, id)));
    let (time, id) =
        before.ok_or_else(|| error::invalid("page_token", "is not from a page of records"))?;
    let sql = format!(
        "SELECT {COLUMNS} FROM records WHERE live AND tenant = $1 AND agent = $2
         AND (end_time, run_id) < ($3, $4) AND (grade = $5 OR $5 = 0)
         ORDER BY end_time DESC, run_id DESC LIMIT $6"
    );
    let rows = db
        .query(sql, params![tenant, request.agent, time, id, request.grade, size as i64 + 1])
        .await?;
    let mut records = rows.iter().map(record).collect::<Result<Vec<_>, _>>()?;
    let next_page_token = page::finish(&mut records, size, |last| {
        format!("{}/{}", time::millis(&last.end_time.unwrap_or_default()), last.run_id)
    });
    Ok(ListRunRecordsResponse { records, next_page_token })
}
