//! What one run, or an outage, can make a runtime hold.

use reins_proto::v1::{Ending, RunState};
use serde_json::json;

use super::*;

fn delegating(width: usize, depth: usize) -> String {
    let calls = Vec::from_iter(
        (0..width).map(|n| json!({"name": "sub", "arguments": {"task": n.to_string()}})),
    );
    let limits = json!({"max_children": width, "max_parallel_calls": width, "max_depth": depth});
    let script = json!([{"replies": [{"calls": calls}, {"text": "ok"}]}]);
    json!([
        {"kind": "Model", "name": "main", "api": "scripted", "script": script},
        {"kind": "Tool", "name": "sub", "description": "Does a part of the work", "agent": "assistant"},
        {"kind": "Agent", "name": "assistant", "model": "main", "tools": ["sub"], "limits": limits},
    ])
    .to_string()
}

async fn runs_that_ended(mesh: &Mesh) -> usize {
    let metrics = mesh.scrape("runtime", "/metrics").await;
    let counts = metrics.lines().filter(|line| line.starts_with("reins_runs_total"));
    counts.map(|line| line.rsplit(' ').next().unwrap().parse::<usize>().unwrap()).sum()
}

#[tokio::test]
async fn a_tree_has_a_thousand_runs_at_the_most() {
    let mesh = Mesh::start().await;
    mesh.apply(&delegating(3, 8)).await;
    assert_eq!(mesh.run("assistant", "Go").await.ending(), Ending::Answered);
    assert_eq!(runs_that_ended(&mesh).await, 1000);
}

#[tokio::test]
async fn a_tree_with_a_single_slot_works_through_its_children() {
    let mesh = Mesh::builder().env("REINS_MAX_RUNS_PER_TENANT", "1").start().await;
    mesh.apply(&delegating(3, 2)).await;
    assert_eq!(mesh.run("assistant", "Go").await.ending(), Ending::Answered);
    assert_eq!(runs_that_ended(&mesh).await, 1 + 3 + 9);
}

#[tokio::test]
async fn runs_whose_turns_cannot_be_stored_count_against_the_quota() {
    let mesh = Mesh::builder().env("REINS_MAX_RUNS_PER_TENANT", "2").start().await;
    mesh.apply(&(Fake::start().await.assistant(&[]) + "limits: {timeout: 100ms}\n")).await;
    let runs = mesh.runs().await;
    signal(mesh.service("memory").pid, Signal::STOP);
    let refusal = eventually("a refusal", async || execute(&runs, "Hello").await.err()).await;
    assert!(refusal.message().contains("--max-runs-per-tenant"), "{refusal}");
    signal(mesh.service("memory").pid, Signal::CONT);
    eventually("room for a run", async || create(&runs, "Hello").await.ok()).await;
}

#[tokio::test]
async fn a_long_run_goes_on_from_its_summaries_and_keeps_its_calls() {
    const STEPS: usize = 120;
    let (fake, mesh) = (Fake::start().await, Mesh::start().await);
    fake.on_model(|request| {
        let done = request
            .texts("tool")
            .pop()
            .map_or(0, |result| result.split(' ').next().unwrap().parse().unwrap());
        match request.json().get("tools") {
            None => Reply::text("Much was looked up."),
            Some(_) if done < STEPS => Reply::call("lookup", json!({ "key": done + 1 })),
            Some(_) => Reply::text("Done"),
        }
    });
    let resources = fake.assistant(&[("lookup", "read")]);
    mesh.apply(&(resources + "limits: {max_turns: 200}\nmemory: {max_prompt_tokens: 3000}\n"))
        .await;
    fake.on("/tools/lookup", |call| {
        Reply::status(200, format!("{} {}", call.json()["key"], "shipped ".repeat(200)))
    });

    let run = mesh.run("assistant", "Look it all up").await;
    assert_eq!((run.state(), run.calls.len()), (RunState::Succeeded, STEPS), "{}", run.error);
    assert_eq!(mesh.run_reaches(&run.id, RunState::Succeeded).await, run);
    let last = fake.model_requests().pop().unwrap();
    assert!(last.body.contains("Look it all up") && last.body.contains("Much was looked up."));
    let events = mesh.cli(["runs", "show", "--events", &run.id]).json().await.to_string();
    assert!(events.split("\"obsoleteMessages\":").skip(1).any(|rest| !rest.starts_with('0')));
}
