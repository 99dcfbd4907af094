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
    let (mut opening, earlier) = match peers.opening(caller, run_id).await? {
        Some(opening) => (opening, Vec::new()),
        None => {
            let earlier = earlier_turns(peers, caller, &run).await?;
            (whole_conversation(peers, caller, &earlier, &run).await?, earlier)
        }
    };
    let journal = Journal { peers, caller, result_bytes: MAX_CASE_BYTES };
    let mut trace = Trace::default();
    for turn in earlier.iter().chain([&run]) {
        journal.read(turn, &mut trace).await?;
    }
    // A case can be exported, so its text is reviewed like anything else that leaves.
    let filter = rules.select(FilterStage::Output, Some(&run.agent));
    let turn = opening.recording.as_mut().and_then(|recording| recording.turn.as_mut());
    let texts = (opening.input.iter_mut())
        .chain(opening.history.iter_mut().flat_map(|it| [&mut it.text, &mut it.note]))
        .chain(turn.map(|turn| &mut turn.note));
    for text in Vec::from_iter(texts) {
        *text = filter.review(text).await.text.into_owned();
    }
    Ok(with_expectations(opening, &run, &trace, filter).await)
}

/// A case that takes every turn again, for a runtime that cannot say what a run was given.
async fn whole_conversation(
    peers: &Peers,
    caller: &Caller,
    earlier: &[Run],
    run: &Run,
) -> Result<Case, Status> {
    let events = peers.events(caller, &run.id, String::new()).await?.events;
    let time_zone = match events.into_iter().next().and_then(|event| event.kind) {
        Some(Kind::RunAccepted(accepted)) => accepted.spec.unwrap_or_default().time_zone,
        _ => String::new(),
    };
    Ok(Case {
        input: earlier.iter().chain([run]).map(|turn| turn.input.clone()).collect(),
        time_zone,
        recording: Some(Recording { run_id: run.id.clone(), user: run.user.clone(), turn: None }),
        ..Case::default()
    })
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

async fn with_expectations(opening: Case, run: &Run, trace: &Trace, filter: &Filter) -> Case {
    let (mut calls, mut tool_results) = (Vec::new(), Vec::new());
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
        // A trial decides approvals at once, and so defers none.
        let is_usual = call.ran() || call.refused || call.status == CallStatus::Deferred;
        let status = if is_usual { CallStatus::Unspecified } else { call.status };
        let approver_role = call.approver_role.clone();
        calls.push(ExpectedCall { tool, arguments, status: status.into(), approver_role });
    }
    Case {
        id: run.id.clone(),
        expected_tool_calls: Some(ExpectedCalls { calls }),
        reference_answer: filter.review(&run.output).await.text.into_owned(),
        tool_results,
        deny_approvals: trace.calls.iter().any(|call| call.refused),
        time: run.create_time,
        ..opening
    }
}

/// Arguments that review would alter can match no real call, so they are left open.
async fn arguments(call: &Call, filter: &Filter) -> String {
    let text = call.arguments.to_string();
    let intact = filter.review(&text).await.text == text;
    if intact { text } else { String::new() }
}
