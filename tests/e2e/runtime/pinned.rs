//! A run keeps the resources that it started with, even if they no longer load.

use reins_store::{Db, Value, params};

use super::*;

#[tokio::test]
async fn a_run_whose_agent_is_no_longer_valid_fails_with_the_cause_and_sends_nothing() {
    let (fake, mut mesh) = (Fake::start().await, Mesh::start().await);
    fake.script([Reply::call("send", json!({}))]);
    let assistant = fake.assistant(&[("send", "write")]);
    mesh.apply(&assistant).await;
    let id = start(&mesh, "go").await;
    mesh.run_reaches(&id, RunState::Waiting).await;

    let spec = Some(resource::Spec::Agent(Agent::default()));
    let modelless = Resource { name: "assistant".into(), version: 1, spec, create_time: None };
    let db = Db::open(&mesh.service("runtime").env["REINS_DATABASE"], "", &[]).await.unwrap();
    let spoil = "UPDATE resources SET resource = $1 WHERE name = 'assistant'";
    db.execute(spoil, params![Value::message(&modelless)]).await.unwrap();
    mesh.restart().await;
    mesh.apply(&assistant).await;

    mesh.cli(["approve", &id]).await.ok();
    let run = mesh.run_reaches(&id, RunState::Failed).await;
    assert_eq!((run.ending(), statuses(&run)), (Ending::ServiceError, vec![CallStatus::Cancelled]));
    assert!(run.error.contains("`assistant` is no longer valid"), "{}", run.error);
    assert!(fake.requests("/tools/send").is_empty());
}
