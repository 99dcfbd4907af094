//! Tools: their definitions, who may call them, and the ways in which they are performed.

mod approvals;
mod catalogue;
mod commands;
mod consent;
mod discovery;
mod http;
mod mcp;
mod mcp_careless;
mod mcp_official;
mod mcp_sdks;
mod mcp_sessions;
mod outcomes;
mod permissions;
mod pools;
mod requests;
mod untrusted;

use reins_proto::v1::run_service_client::RunServiceClient;
use reins_proto::v1::{CallStatus, ExecuteRunRequest, PendingKind, Run, RunSpec, RunState};
use serde_json::Value;

use crate::support::*;

/// Starts a run and waits until it ends or needs a person.
async fn execute(connection: Connection, spec: RunSpec) -> Run {
    let request = ExecuteRunRequest { spec: Some(spec), ..Default::default() };
    let mut runs = RunServiceClient::new(connection);
    within("the run", runs.execute_run(request)).await.unwrap().into_inner().run.unwrap()
}

fn one_call(tool: &str, arguments: Value) -> RunSpec {
    RunSpec { tool: tool.into(), input: arguments.to_string(), ..Default::default() }
}

/// Calls one tool as the admin.
async fn call(mesh: &Mesh, tool: &str, arguments: Value) -> Run {
    execute(mesh.connect().await, one_call(tool, arguments)).await
}

/// A Tool or an McpServer as a YAML document. `keys` is a JSON object with the rest of it.
fn resource(kind: &str, name: &str, mut keys: Value) -> String {
    (keys["kind"], keys["name"]) = (kind.into(), name.into());
    format!("---\n{keys}\n")
}

#[track_caller]
fn output(run: Run) -> String {
    assert_eq!(run.state(), RunState::Succeeded, "{run:#?}");
    run.output
}

#[track_caller]
fn assert_fails(run: &Run, status: CallStatus, message: &str) {
    assert_eq!((run.state(), statuses(run)), (RunState::Failed, vec![status]), "{run:#?}");
    assert!(run.error.contains(message), "{}", run.error);
}

#[track_caller]
fn assert_in_doubt(run: &Run, reason: &str) {
    let pending = run.pending_calls.first().unwrap_or_else(|| panic!("{run:#?}"));
    assert_eq!(pending.kind(), PendingKind::UnknownOutcome);
    assert!(pending.reason.contains(reason), "{pending:?}");
}

fn statuses(run: &Run) -> Vec<CallStatus> {
    run.calls.iter().map(|call| call.status()).collect()
}

/// The tool results in the model's latest request.
fn results(fake: &Fake) -> Vec<String> {
    fake.model_requests().last().unwrap().texts("tool")
}

/// The names of the tools in a request to the model.
fn offered(request: &Received) -> Vec<String> {
    let tools = request.json()["tools"].as_array().cloned().unwrap_or_default();
    tools.iter().map(|tool| tool["function"]["name"].as_str().unwrap().to_owned()).collect()
}

/// The `name` of each item of a list in a command's JSON.
fn names(list: &Value) -> Vec<&str> {
    list.as_array().into_iter().flatten().map(|item| item["name"].as_str().unwrap()).collect()
}
