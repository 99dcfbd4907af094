//! Making a case from a real run: its calls become expectations, and their results canned ones.

use reins_filter::{Filter, Rules};
use reins_proto::time;
use reins_proto::v1::run_event::Kind;
use reins_proto::v1::{
    CallStatus, Caller, CannedResult, Case, ExpectedCall, ExpectedCalls, FilterStage,
    ListRunsRequest, Recording, Run, RunState,
};
use tonic::Status;

use super::upload::{MAX_CASE_BYTES, MAX_TURNS};
use crate::journal::Journal;
use crate::peers::Peers;
use crate::scoring::trace::{Call, Trace};

/// FAILED_PRECONDITION says why this run can give no case.
pub async fn record(
    peers: &Peers,
    caller: &Caller,
    rules: &Rules,
    run_id: &str,
) -> Result<Case, Status> {
    let run = peers.run(caller, run_id).await?;
    if !run.state().is_final() || run.agent.is_empty() {
        return Err(Status::failed_precondition("it is not a finished run of an agent"));
    }
    let mut runs = earlier_turns(peers, caller, &run).await?;
    runs.push(run.clone());
    let journal = Journal { peers, caller, result_bytes: MAX_CASE_BYTES };
    let mut trace = Trace::default();
    for turn in &runs {
        journal.read(turn, &mut trace).await?;
    }
    let events = peers.events(caller, run_id, String::new()).await?.events;
    let time_zone = match events.into_iter().next().and_then(|event| event.kind) {
        Some(Kind::RunAccepted(accepted)) => accepted.spec.unwrap_or_default().time_zone,
        _ => String::new(),
    };
    // A case can be exported, so its text is reviewed like anything else that leaves.
    let review = rules.select(FilterStage::Output, Some(&run.agent));
    Ok(Case { time_zone, ..case(&run, &trace, review).await })
}

/// The answered turns of the run's conversation that came before it, oldest first.
async fn earlier_turns(peers: &Peers, caller: &Caller, run: &Run) -> Result<Vec<Run>, Status> {
    if run.conversation_id.is_empty() {
        return Ok(Vec::new());
    }
    let (user, conversation_id) = (run.user.clone(), run.conversation_id.clone());
    let filter =
        ListRunsRequest { user, conversation_id, origin: run.origin, ..Default::default() };
    let mut listed = peers.list_runs(caller, filter).await?;
    let start = |run: &Run| run.create_time.map(|time| time::millis(&time));
    listed.retain(|turn| {
        (start(turn), &turn.id) < (start(run), &run.id) && turn.state() == RunState::Succeeded
    });
    if listed.len() >= MAX_TURNS {
        let message = format!("it comes after turn {MAX_TURNS} of its conversation");
        return Err(Status::failed_precondition(message));
    }
    let mut turns = Vec::new();
    for turn in listed.iter().rev() {
        turns.push(peers.run(caller, &turn.id).await?);
    }
    Ok(turns)
}

async fn case(run: &Run, trace: &Trace, filter: &Filter) -> Case {
    let (mut input, mut calls, mut tool_results) = (Vec::new(), Vec::new(), Vec::new());
    for turn in &trace.turns {
        input.push(filter.review(&turn.input).await.text.into_owned());
    }
    for call in trace.calls.iter().filter(|call| !call.is_plumbing()) {
        let (tool, arguments) = (call.tool.clone(), arguments(call, filter).await);
        // A child agent runs again, and its own calls answer from the record.
        if call.ran() && !call.delegated {
            tool_results.push(CannedResult {
                tool: tool.clone(),
                arguments: arguments.clone(),
                output: filter.review(&call.result).await.text.into_owned(),
                is_error: call.status != CallStatus::Succeeded,
            });
        }
        let is_usual = call.ran() || call.refused;
        let status = if is_usual { CallStatus::Unspecified } else { call.status };
        calls.push(ExpectedCall { tool, arguments, status: status.into() });
    }
    Case {
        id: run.id.clone(),
        input,
        expected_tool_calls: Some(ExpectedCalls { calls }),
        reference_answer: filter.review(&run.output).await.text.into_owned(),
        tool_results,
        deny_approvals: trace.calls.iter().any(|call| call.refused),
        time: run.create_time,
        recording: Some(Recording { run_id: run.id.clone(), user: run.user.clone() }),
        ..Default::default()
    }
}

/// Arguments that review would alter can match no real call, so they are left open.
async fn arguments(call: &Call, filter: &Filter) -> String {
    let text = call.arguments.to_string();
    let intact = filter.review(&text).await.text == text;
    if intact { text } else { String::new() }
}
