//! What the demo asks, and what it shows afterwards.

use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use reins_proto::v1::audit_service_client::AuditServiceClient;
use reins_proto::v1::{
    AuditEntry, Decision, ListAuditEntriesRequest, ListRunsResponse, Run, RunRecord, RunSpec,
    RunState,
};

use crate::client::{Connection, Context};
use crate::commands::eval::scores;
use crate::commands::runs::show::print_trace;
use crate::follow::{self, Follower, pending};
use crate::keyboard;
use crate::output::{self, Style, Table};

/// How long the evaluator and the audit log may trail a run, on a busy machine.
const PATIENCE: Duration = Duration::from_secs(60);

const QUESTIONS: [&str; 3] = [
    "Is Zhang San free for a meeting next week?",
    "帮我查一下张三下周有没有空开会",
    "Email Zhang San an invitation for his first free afternoon next week.",
];

pub async fn give(cx: &Context, introduction: &str, question: Option<String>) -> Result<()> {
    let questions = question.map_or_else(|| QUESTIONS.map(String::from).into(), |own| vec![own]);
    if !cx.json {
        outln!("Reins is running: a gateway and five services, as six processes over mutual TLS.");
        outln!("{introduction}");
    }
    let mut runs = Vec::new();
    for question in questions {
        runs.push(ask(cx, question).await?);
    }
    if cx.json {
        return output::json(&ListRunsResponse { runs, ..Default::default() });
    }

    let (connection, last) = (cx.connect().await?, runs.last().context("nothing was asked")?);
    heading("The traces, as `reins runs show` prints them");
    for run in &runs {
        outln!();
        print_trace(cx, &connection, &run.id, false).await?;
    }
    heading("The last run's score");
    let scored = tokio::time::timeout(PATIENCE, scored_record(cx, &connection, &last.id));
    scores::print(&scored.await.context("the evaluator did not score the run")??);
    heading("What it did, from the audit log");
    let entries = tokio::time::timeout(PATIENCE, audit_entries(connection, &last.id));
    let mut table = Table::new(["ENTRY", "ACTOR", "ACTION", "RESOURCE", "DECISION"]);
    for entry in entries.await.context("the run's end did not reach the audit log")?? {
        table.row([&entry.sequence, &entry.actor, &entry.action, &entry.resource, &entry.decision]);
    }
    table.print("None.");
    Ok(())
}

async fn ask(cx: &Context, input: String) -> Result<Run> {
    if !cx.json {
        heading(&format!("> {input}"));
    }
    let time_zone = follow::local_time_zone();
    let spec = RunSpec { agent: "scheduler".into(), input, time_zone, ..Default::default() };
    let mut follower = Follower::start(cx, spec, None).await?;
    loop {
        let run = follower.until_stopped(false).await?;
        if run.state() != RunState::Waiting || (keyboard::is_present() && !cx.json) {
            return follow::outcome(cx, &run).map(|()| run);
        }
        for call in &run.pending_calls {
            pending::describe(call);
            output::note(Style::Plain, "There is no terminal to ask at, so the demo approves it.");
            pending::decide(cx, &call.run_id, &call.call_id, Decision::Approve, String::new())
                .await?;
        }
    }
}

async fn scored_record(cx: &Context, connection: &Connection, run_id: &str) -> Result<RunRecord> {
    loop {
        match scores::wait(cx, connection, run_id).await {
            Err(error)
                if error.downcast_ref().map(tonic::Status::code) == Some(tonic::Code::NotFound) => {
            }
            Ok(record) if record.scoring => {}
            record => {
                let record = record?;
                ensure!(!record.scores.is_empty(), "the demo's Monitor did not sample the run");
                return Ok(record);
            }
        }
    }
}

/// What was done in a run, once its end has reached the log.
async fn audit_entries(connection: Connection, run_id: &str) -> Result<Vec<AuditEntry>> {
    let mut client = AuditServiceClient::new(connection);
    let request = ListAuditEntriesRequest {
        run_id: run_id.into(),
        oldest_first: true,
        page_size: 1000,
        ..Default::default()
    };
    loop {
        let mut entries = client.list_audit_entries(request.clone()).await?.into_inner().entries;
        if entries.iter().any(|entry| entry.action == "run.end") {
            // The log also has every read of the run, such as those for the traces.
            entries.retain(|entry| {
                ["tool.", "run.start", "run.end"].iter().any(|a| entry.action.starts_with(a))
            });
            return Ok(entries);
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

fn heading(text: &str) {
    output::print(Style::Strong, &format!("\n{text}\n"));
}
