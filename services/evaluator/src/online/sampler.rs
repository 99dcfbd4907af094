//! Scoring the sampled runs.

use std::sync::Arc;
use std::time::Duration;

use reins_mesh::error::is_transient;
use reins_proto::role;
use reins_proto::v1::{Caller, RunRecord, Score};
use reins_proto::word;
use reins_store::Queue;
use reins_telemetry::metrics::{Counter, Histogram, SCORES};
use tonic::Status;
use tracing::Instrument;

use super::records;
use crate::Evaluator;
use crate::journal::{Effects, Journal, SCORED_RESULT_BYTES};
use crate::scorer::TraceScorer;
use crate::scoring::trace::Trace;
use crate::scoring::{self, Checks};

pub const QUEUE: Queue =
    Queue { table: "records", key: "run_id", due: "due_time", lease: Duration::from_secs(15) };

static SCORE: Histogram<2> =
    Histogram::new("reins_evaluation_score", "Online scores.", ["agent", "scorer"], SCORES);
static RUNS: Counter<2> =
    Counter::new("reins_evaluation_runs_total", "Runs scored online.", ["agent", "grade"]);

pub async fn work(evaluator: &Arc<Evaluator>, capacity: usize) {
    let perform = |run_id: String| {
        let (evaluator, span) = (evaluator.clone(), tracing::info_span!("score_run", run_id));
        async move { score(&evaluator, &run_id).await }.instrument(span)
    };
    QUEUE.drain(&evaluator.db, &evaluator.new_sample, capacity, perform).await;
}

async fn score(evaluator: &Evaluator, run_id: &str) -> Result<(), Status> {
    let Some((mut record, caller)) = records::sample(&evaluator.db, run_id).await? else {
        return Ok(());
    };
    // Reading the agent and the catalogue takes an admin.
    let caller = Caller {
        user: record.user.clone(),
        roles: vec![role::ADMIN.into(), role::USER.into()],
        ..caller
    };
    if let Some(monitor) = evaluator.monitor(&caller.tenant, &record.agent).await? {
        record.scores =
            match apply_checks(evaluator, &caller, &record, &monitor.compiled.checks).await {
                Err(status) if !is_transient(&status) => {
                    vec![scoring::not_run(status.message().into())]
                }
                scores => scores?,
            };
        record.set_grade(scoring::grade(&record.scores));
    }
    if records::save_scores(&evaluator.db, &record).await? && !record.scores.is_empty() {
        count(&record);
        evaluator.reviews.request(&caller.tenant, &record.agent);
    }
    Ok(())
}

async fn apply_checks(
    evaluator: &Evaluator,
    caller: &Caller,
    record: &RunRecord,
    checks: &Checks,
) -> Result<Vec<Score>, Status> {
    let peers = &evaluator.peers;
    let mut trace = Trace::default();
    let journal = Journal { peers, caller, result_bytes: SCORED_RESULT_BYTES };
    let run = peers.run(caller, &record.run_id).await?;
    journal.read(&run, &mut trace).await?;
    Effects::default().label(peers, caller, run.release.and_then(|it| it.pins), &mut trace).await?;
    let agent = (&*record.agent, record.agent_version);
    let scorer = TraceScorer { peers, caller, key: &record.run_id, agent, case: None };
    Ok(scorer.score(checks, &trace).await?.list)
}

fn count(record: &RunRecord) {
    RUNS.inc([&record.agent, &word(record.grade())]);
    for score in &record.scores {
        let scorer = word(score.scorer());
        score.value.into_iter().for_each(|value| SCORE.observe([&record.agent, &scorer], value));
    }
}
