//! Runs that wait for a person, from commands that have no terminal.

use reins_proto::v1::RunState;
use serde_json::json;

use crate::support::*;

/// A mesh whose `assistant` calls the write tool `send`, and then repeats the result.
pub(super) async fn sender() -> (Fake, Mesh) {
    let (fake, mesh) = (Fake::start().await, Mesh::start().await);
    fake.on_model(|request| match request.texts("tool").pop() {
        Some(result) if request.step() > 0 => Reply::text(&format!("Result: {result}")),
        _ => Reply::call("send", json!({"to": "zhang"})),
    });
    mesh.apply(&fake.assistant(&[("send", "write")])).await;
    (fake, mesh)
}

#[tokio::test]
async fn without_a_terminal_a_run_exits_with_3_and_the_suggested_command_approves_it() {
    let (fake, mesh) = sender().await;
    let mut watcher = mesh.cli(["runs", "pending", "--watch"]).spawn();
    let output = mesh.cli(["run", "assistant", "go", "--user", "li"]).stdin("y\n").await;
    output.fails(3, r#"{"to":"zhang"}"#);
    assert!(fake.requests("/tools/send").is_empty());
    watcher.printed("waiting approval").await;

    let command = output.stderr.lines().find(|line| line.contains("reins approve")).unwrap();
    let args: Vec<_> = command.split_whitespace().skip(1).collect();
    assert!(mesh.cli(["runs", "pending"]).await.ok().contains(args[1]));
    mesh.cli(&args).await.ok();
    watcher.printed("settled approval").await;

    assert!(mesh.cli(["runs", "watch", args[1]]).await.ok().starts_with("Result: "));
    assert!(mesh.cli(["runs", "show", args[1]]).await.ok().contains("approved by li"));
    assert_eq!(fake.requests("/tools/send").len(), 1);
}

#[tokio::test]
async fn with_wait_a_run_is_followed_through_a_denial_from_elsewhere() {
    let (fake, mesh) = sender().await;
    let mut run = mesh.cli(["run", "assistant", "go", "--wait"]).spawn();
    run.printed("reins deny").await;
    let pending = mesh.cli(["runs", "pending"]).json().await;
    let id = pending["pendingCalls"][0]["runId"].as_str().unwrap();
    mesh.cli(["deny", id, "-m", "not today"]).await.ok();
    assert!(run.exit().await.ok().contains("not today"));
    assert_ne!(mesh.cli(["approve", id]).await.code, 0);
    assert!(fake.requests("/tools/send").is_empty());
}

#[tokio::test]
async fn a_write_that_is_resolved_as_failed_is_not_sent_again() {
    let (fake, mesh) = sender().await;
    fake.on("/tools/send", |_| Reply::status(504, "upstream timed out"));
    mesh.apply(&(fake.tool("send", "write") + "approval: never\ntimeout: 3s\n")).await;
    let id = mesh.run("assistant", "go").await.id;

    let resolve = || mesh.cli(["runs", "resolve", &id, "--failed"]);
    eventually("the write's deadline", async || (resolve().await.code == 0).then_some(())).await;
    mesh.run_reaches(&id, RunState::Succeeded).await;
    let run = mesh.cli(["runs", "show", &id]).json().await;
    assert_eq!(run["calls"][0]["status"], "CALL_STATUS_FAILED");
    assert_eq!(fake.requests("/tools/send").len(), 1);
}

#[tokio::test]
async fn a_write_with_an_unknown_outcome_waits_until_it_is_resolved() {
    let ((fake, mesh), never) = (sender().await, Gate::default());
    fake.on("/tools/send", move |_| Reply::json(json!({})).held(&never));
    mesh.apply(&(fake.tool("send", "write") + "approval: never\ntimeout: 3s\n")).await;
    let output = mesh.cli(["run", "assistant", "go", "--json"]).await;
    output.fails(3, "reins runs resolve");

    let run = output.json();
    let id = run["id"].as_str().unwrap();
    let resolve = || mesh.cli(["runs", "resolve", id, "--succeeded", "--output", "ticket 7"]);
    eventually("the write's deadline", async || (resolve().await.code == 0).then_some(())).await;
    assert!(mesh.run_reaches(id, RunState::Succeeded).await.output.contains("ticket 7"));
    assert_eq!(fake.requests("/tools/send").len(), 1);
}
