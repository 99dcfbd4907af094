//! Forgetting a user.

use serde_json::json;

use super::audit_entries;
use crate::support::*;

async fn erasure_survives_crashes(mesh: Mesh) {
    let (fake, gate) = (Fake::start().await, Gate::default());
    let held = gate.clone();
    fake.on_model(move |request| match request.texts("user").concat().contains("slow") {
        true => Reply::text("late").held(&held),
        false => Reply::text("done"),
    });
    mesh.apply(&fake.assistant(&[])).await;
    let as_user = |user, args: &[&str]| mesh.cli([args, &["--user", user]].concat());
    for user in ["li", "wang"] {
        as_user(user, &["memory", "add", "likes tea"]).await.ok();
        as_user(user, &["run", "assistant", "hello", "--session", "chat"]).await.ok();
    }
    as_user("li", &["run", "assistant", "slow", "--session", "chat", "--detach"]).await.ok();
    gate.reached(1).await;

    // The job gets stuck at memory, and then loses its gateway.
    signal(mesh.service("memory").pid, Signal::STOP);
    let job = mesh.cli(["users", "forget", "li", "--detach"]).json().await;
    assert_eq!(job["done"], false);
    let gateway = mesh.service("gateway").pid;
    signal(gateway, Signal::KILL);
    signal(mesh.service("memory").pid, Signal::CONT);
    gate.open();
    mesh.ready().await;
    eventually("the job's end", async || {
        (mesh.cli(["users", "erasure", "li"]).json().await["done"] == true).then_some(())
    })
    .await;

    let holds =
        async |user, args: &[&str], list: &str| as_user(user, args).json().await[list] != json!([]);
    for (user, kept) in [("li", false), ("wang", true)] {
        assert_eq!(holds(user, &["runs", "list"], "runs").await, kept);
        assert_eq!(holds(user, &["memory", "list"], "memories").await, kept);
        as_user(user, &["run", "assistant", "again", "--session", "chat"]).await.ok();
        assert_eq!(fake.model_requests().pop().unwrap().body.contains("hello"), kept);
    }
    let erased = audit_entries(&mesh, "user.erase").await;
    assert_eq!(erased.len(), 1);
    assert_eq!(erased[0].trace_id, audit_entries(&mesh, "user.forget").await[0].trace_id);

    as_user("wang", &["users", "forget", "li"]).await.fails(1, "only an admin");
    assert!(mesh.cli(["users", "forget", "li"]).await.ok().contains("was forgotten"));
    assert!(!holds("li", &["runs", "list"], "runs").await);
}

#[tokio::test]
async fn forgetting_a_user_survives_a_crash_and_a_run_in_progress() {
    erasure_survives_crashes(Mesh::start().await).await;
}

#[tokio::test]
async fn asking_again_also_removes_what_was_made_since_the_job_began() {
    let (mesh, fake) = (Mesh::start().await, Fake::start().await);
    fake.script([Reply::text("done")]);
    mesh.apply(&fake.assistant(&[])).await;
    signal(mesh.service("evaluator").pid, Signal::STOP);
    mesh.cli(["users", "forget", "li", "--detach"]).await.ok();
    let job = async || mesh.cli(["users", "erasure", "li"]).json().await;
    let at_last_step =
        async || (job().await["pendingServices"] == json!(["evaluator"])).then_some(());
    eventually("the last step", at_last_step).await;

    mesh.cli(["run", "assistant", "hello", "--user", "li"]).await.ok();
    mesh.cli(["users", "forget", "li", "--detach"]).await.ok();
    signal(mesh.service("evaluator").pid, Signal::CONT);
    eventually("the job's end", async || (job().await["done"] == true).then_some(())).await;
    assert_eq!(mesh.cli(["runs", "list", "--user", "li"]).json().await["runs"], json!([]));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn forgetting_a_user_on_postgres() {
    erasure_survives_crashes(Mesh::builder().postgres().start().await).await;
}
