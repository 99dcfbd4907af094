//! `reins eval scores`, and a run's scores wherever else the run is shown.

use std::time::{Duration, Instant};

use anyhow::Result;
use reins_proto::v1::{GetRunRecordRequest, Grade, RunRecord};
use tonic::{Code, Status};

use super::Client;
use super::report::count;
use crate::client::{Connection, Context};
use crate::output::{self, Style};

/// A record follows its run by a moment, and a judge's score by a model call.
const RECORD_PATIENCE: Duration = Duration::from_secs(3);
const SCORE_PATIENCE: Duration = Duration::from_secs(30);

pub async fn run(run_id: &str, cx: &Context) -> Result<()> {
    let record = wait(cx, &cx.connect().await?, run_id).await?;
    if cx.json {
        return output::json(&record);
    }
    let duration = output::took(record.duration);
    let (turns, tokens) = (count(record.turns, "turn"), record.usage.unwrap_or_default().tokens());
    outln!("{}: {turns}, {tokens} tokens, {duration}", output::enum_word(record.ending()));
    if record.scores.is_empty() && !record.scoring {
        output::note(Style::Faint, "It has no scores: no Monitor sampled it.");
    }
    print(&record);
    Ok(())
}

async fn get(cx: &Context, connection: &Connection, run_id: &str) -> Result<RunRecord, Status> {
    let request = GetRunRecordRequest { run_id: run_id.into(), on_behalf_of: cx.on_behalf_of() };
    let response = Client::new(connection.clone()).get_run_record(request).await?;
    Ok(response.into_inner().record.unwrap_or_default())
}

/// The record of a run that may have only just ended, with its scores if it is sampled.
pub async fn wait(cx: &Context, connection: &Connection, run_id: &str) -> Result<RunRecord> {
    let start = Instant::now();
    loop {
        match get(cx, connection, run_id).await {
            Err(status) if status.code() == Code::NotFound && start.elapsed() < RECORD_PATIENCE => {
            }
            Ok(record) if record.scoring && start.elapsed() < SCORE_PATIENCE => {}
            outcome => return Ok(outcome?),
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}

/// Prints a run's scores if it has any. The evaluator is an extra, so its absence is no error.
pub async fn show(cx: &Context, connection: &Connection, run_id: &str) {
    let record = tokio::time::timeout(RECORD_PATIENCE, get(cx, connection, run_id)).await;
    if let Ok(Ok(record)) = record {
        print(&record);
    }
}

pub fn print(record: &RunRecord) {
    let style = |grade| match grade {
        Grade::Passed => Style::Good,
        Grade::Failed => Style::Bad,
        Grade::Error | Grade::Unspecified => Style::Attention,
    };
    if record.scoring {
        output::print(Style::Faint, "Score: sampled, and not yet scored\n");
    } else if record.grade() != Grade::Unspecified {
        output::print(
            style(record.grade()),
            &format!("Score: {}\n", output::enum_word(record.grade())),
        );
    }
    for score in &record.scores {
        let value = score.value.map_or("error".into(), |value| format!("{value:.2}"));
        output::print(style(score.grade()), &format!("  {value:5} "));
        let reason =
            if score.reason.is_empty() { String::new() } else { format!(": {}", score.reason) };
        outln!("{}", output::line(&format!("{}{reason}", score.name), 400));
    }
}
