//! The runtime: its loop, streams and conversations, many agents, and what survives a crash.

mod agents;
mod budgets;
mod conversations;
mod hot_path;
mod pinned;
mod steps;
mod streams;
mod takeover;

use reins_proto::v1::run_event::Kind;
use reins_proto::v1::*;
use serde_json::json;
use tonic::Status;

use crate::support::*;

fn spec(agent: &str, input: &str) -> Option<RunSpec> {
    Some(RunSpec { agent: agent.into(), input: input.into(), ..RunSpec::default() })
}

async fn create(mesh: &Mesh, spec: Option<RunSpec>) -> Result<Run, Status> {
    let request = CreateRunRequest { spec, ..CreateRunRequest::default() };
    Ok(mesh.runs().await.create_run(request).await?.into_inner().run.unwrap())
}

/// Starts the agent `assistant`, and returns the run's id.
async fn start(mesh: &Mesh, input: &str) -> String {
    create(mesh, spec("assistant", input)).await.unwrap().id
}

/// A run's journal, read in small pages and checked to have no gap.
async fn journal(mesh: &Mesh, id: &str) -> Vec<Kind> {
    let (mut client, mut events) = (mesh.runs().await, Vec::new());
    let mut request =
        ListRunEventsRequest { run_id: id.into(), page_size: 7, ..Default::default() };
    loop {
        let page = client.list_run_events(request.clone()).await.unwrap().into_inner();
        events.extend(page.events);
        request.page_token = page.next_page_token;
        if request.page_token.is_empty() {
            assert!(events.iter().zip(1..).all(|(event, n)| event.sequence == n), "{events:#?}");
            return events.into_iter().filter_map(|event| event.kind).collect();
        }
    }
}

fn statuses(run: &Run) -> Vec<CallStatus> {
    run.calls.iter().map(CallSummary::status).collect()
}

/// A model that looks up `steps` different keys, and then answers.
fn look_up(fake: &Fake, steps: usize) {
    let calls = (0..steps).map(|key| Reply::call("lookup", json!({ "key": key })));
    fake.script(calls.chain([Reply::text("All done")]));
}
