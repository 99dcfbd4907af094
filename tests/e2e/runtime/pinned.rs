//! A run keeps the resources that it started with, even if they no longer load.

use reins_store::{Db, Value, params};

use super::*;

/// Approves a write of `assistant`, after the agent `name` became invalid and was corrected.
async fn approve_after_spoiling(name: &str, ends: RunState) -> (Run, Fake) {
    let (fake, mut mesh) = (Fake::start().await, Mesh::start().await);
    fake.script([Reply::call("send", json!({})), Reply::text("Sent")]);
    let assistant = fake.assistant(&[("send", "write")]);
    let resources = format!("{assistant}\n---\n{{kind: Agent, name: other, model: main}}");
    mesh.apply(&resources).await;
    let id = start(&mesh, "go").await;
    mesh.run_reaches(&id, RunState::Waiting).await;

    let spec = Some(resource::Spec::Agent(Agent::default()));
    let modelless = Resource { name: name.into(), version: 1, spec, ..Default::default() };
    let db = Db::open(&mesh.service("runtime").env["REINS_DATABASE"], "", &[]).await.unwrap();
    let spoil = "UPDATE resources SET resource = $1 WHERE name = $2 RETURNING name";
    assert_eq!(
        db.execute(spoil, params![Value::message(&modelless), name]).await.unwrap().len(),
        1
    );
    mesh.restart().await;
    mesh.apply(&resources).await;

    mesh.cli(["approve", &id]).await.ok();
    (mesh.run_reaches(&id, ends).await, fake)
}

#[tokio::test]
async fn a_run_whose_agent_is_no_longer_valid_fails_with_the_cause_and_sends_nothing() {
    let (run, fake) = approve_after_spoiling("assistant", RunState::Failed).await;
    assert_eq!((run.ending(), statuses(&run)), (Ending::ServiceError, vec![CallStatus::Cancelled]));
    assert!(run.error.contains("`assistant` is no longer valid"), "{}", run.error);
    assert!(fake.requests("/tools/send").is_empty());
}

#[tokio::test]
async fn a_run_goes_on_if_an_agent_that_it_does_not_use_is_no_longer_valid() {
    let (run, fake) = approve_after_spoiling("other", RunState::Succeeded).await;
    assert_eq!((&*run.output, fake.requests("/tools/send").len()), ("Sent", 1));
}
