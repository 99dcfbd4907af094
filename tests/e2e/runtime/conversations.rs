//! Turns of one conversation.

use super::*;

pub async fn turn(mesh: &Mesh, input: &str) -> Result<Run, Status> {
    create(
        mesh,
        spec("assistant", input).map(|it| RunSpec { conversation_id: "chat".into(), ..it }),
    )
    .await
}

/// What the user has said in a request to the model, without the notes.
pub fn said(request: &Received) -> Vec<String> {
    request.texts("user").iter().map(|text| text.lines().last().unwrap().to_owned()).collect()
}

#[tokio::test]
async fn turns_queue_and_run_in_order_past_one_that_is_cancelled() {
    let (fake, mesh, gate) = (Fake::start().await, Mesh::start().await, Gate::default());
    fake.script([Reply::text("Yes").held(&gate)]);
    mesh.apply(&fake.assistant(&[])).await;
    let mut runs = Vec::new();
    for input in ["one", "two", "three", "four"] {
        runs.push(turn(&mesh, input).await.unwrap());
    }
    assert!(runs[1..].iter().all(|run| run.state() == RunState::Queued));
    mesh.cli(["runs", "cancel", &runs[2].id]).await.ok();

    gate.open();
    mesh.run_reaches(&runs[3].id, RunState::Succeeded).await;
    let prompts: Vec<_> =
        fake.model_requests().iter().map(|request| said(request).join(" ")).collect();
    assert_eq!(prompts, ["one", "one two", "one two four"]);
}

#[tokio::test]
async fn a_new_turn_is_refused_while_the_last_one_waits_and_follows_a_valid_history_after_a_cancel()
{
    let (fake, mesh) = (Fake::start().await, Mesh::start().await);
    fake.script([Reply::call("send", json!({}))]);
    mesh.apply(&fake.assistant(&[("send", "write")])).await;
    let id = turn(&mesh, "Send it").await.unwrap().id;
    let call = mesh.run_reaches(&id, RunState::Waiting).await.pending_calls.remove(0).call_id;

    let refusal = turn(&mesh, "Well?").await.unwrap_err();
    assert_eq!(refusal.code(), tonic::Code::FailedPrecondition);
    assert!(refusal.message().contains(&call) && refusal.message().contains("`send`"), "{refusal}");

    mesh.cli(["runs", "cancel", &id]).await.ok();
    turn(&mesh, "Never mind").await.unwrap();
    let messages = fake.received(MODEL_PATH, 2).await[1].messages();
    assert_eq!(messages[3]["tool_call_id"], call);
    assert!(fake.requests("/tools/send").is_empty());
}

#[tokio::test]
async fn turns_behind_one_that_waits_for_a_person_hold_no_task_and_outlast_a_restart() {
    let (fake, mut mesh, gate) = (Fake::start().await, Mesh::start().await, Gate::default());
    let send = Reply::call("send", json!({})).held(&gate);
    fake.on_model(move |request| match (said(request).len(), request.step()) {
        (1, 0) => send.clone(),
        _ => Reply::text(&said(request).join(" ")),
    });
    mesh.apply(&fake.assistant(&[("send", "write")])).await;
    let mut ids = Vec::new();
    for input in ["one", "two", "three", "four"] {
        ids.push(turn(&mesh, input).await.unwrap().id);
    }
    gate.open();
    mesh.run_reaches(&ids[0], RunState::Waiting).await;
    eventually("the tasks to end", async || {
        let metrics = mesh.scrape("runtime", "/metrics").await;
        let active = metrics.lines().find(|line| line.starts_with("reins_runs_active"))?;
        active.ends_with(" 0").then_some(())
    })
    .await;

    mesh.restart().await;
    mesh.cli(["runs", "cancel", &ids[2]]).await.ok();
    mesh.run_reaches(&ids[2], RunState::Cancelled).await;
    mesh.cli(["approve", &ids[0]]).await.ok();
    assert_eq!(mesh.run_reaches(&ids[3], RunState::Succeeded).await.output, "one two four");
}

#[tokio::test]
async fn a_turn_that_ends_while_memory_is_frozen_is_answered_and_remembered() {
    let (fake, mesh, gate) = (Fake::start().await, Mesh::start().await, Gate::default());
    fake.script([Reply::text("Yes").held(&gate)]);
    mesh.apply(&fake.assistant(&[])).await;
    let first = turn(&mesh, "one").await.unwrap();
    gate.reached(1).await;
    signal(mesh.service("memory").pid, Signal::STOP);
    gate.open();
    mesh.run_reaches(&first.id, RunState::Succeeded).await;

    let second = turn(&mesh, "two").await.unwrap();
    assert_eq!(second.state(), RunState::Queued);
    mesh.crash("memory", Signal::KILL).await;
    mesh.run_reaches(&second.id, RunState::Succeeded).await;
    assert_eq!(said(&fake.model_requests()[1]), ["one", "two"]);
}
