//! Approvals, and writes whose outcome a person must settle.

use reins_proto::v1::{PendingKind, WatchPendingCallsRequest};
use serde_json::json;

use super::*;

const SEND: &str = "/tools/send_email";

/// A mesh whose assistant sends one email, with these further keys on the tool.
async fn mailer(keys: &str) -> (Fake, Mesh) {
    let (fake, mesh) = (Fake::start().await, Mesh::start().await);
    let agent = fake.assistant(&[]).replace("tools: []", "tools: [send_email]");
    mesh.apply(&format!("{}{keys}\n{agent}", fake.tool("send_email", "write"))).await;
    fake.script([Reply::call("send_email", json!({"to": "张三"})), Reply::text("done")]);
    (fake, mesh)
}

async fn waiting(mesh: &Mesh) -> Run {
    let run = mesh.run("assistant", "send it").await;
    assert_eq!(run.state(), RunState::Waiting, "{run:#?}");
    run
}

#[tokio::test]
async fn an_approval_outlasts_a_restart_and_records_who_gave_it() {
    let (fake, mut mesh) = mailer("").await;
    let run = waiting(&mesh).await;
    assert_eq!(run.pending_calls[0].arguments, r#"{"to":"张三"}"#);
    mesh.restart().await;
    assert!(fake.requests(SEND).is_empty());

    let approver = mesh.create_key("default", "wang", &["approver"]).await;
    mesh.cli(["approve", &run.id]).key(&approver).await.ok();
    let run = mesh.run_reaches(&run.id, RunState::Succeeded).await;
    assert_eq!((run.calls[0].approved, run.calls[0].decided_by.as_str()), (true, "wang"));
    assert_eq!(fake.requests(SEND).len(), 1);
}

#[tokio::test]
async fn a_rejected_call_does_not_run_when_the_client_sends_its_input_again() {
    let (fake, mesh) = mailer("").await;
    let send = || mesh.cli(["run", "assistant", "send it", "--request-id", "r1", "--json"]);
    let id = send().await.json()["id"].as_str().unwrap().to_owned();
    mesh.cli(["deny", &id, "-m", "wrong recipient"]).await.ok();
    let run = mesh.run_reaches(&id, RunState::Succeeded).await;
    assert_eq!(statuses(&run), [CallStatus::Denied]);
    assert!(results(&fake)[0].contains("wrong recipient"));

    assert_eq!(send().await.json()["id"], id);
    assert_ne!(mesh.cli(["approve", &id, &run.calls[0].id]).await.code, 0);
    waiting(&mesh).await;
    assert!(fake.requests(SEND).is_empty());
}

#[tokio::test]
async fn approving_one_call_of_a_parallel_batch_keeps_the_others() {
    let (fake, mesh) = mailer("").await;
    let calls = ["a", "b", "c"].map(|to| ("send_email", json!({"to": to})));
    fake.script([Reply::calls(calls), Reply::text("done")]);
    let run = waiting(&mesh).await;
    let ids: Vec<_> = run.calls.iter().map(|call| call.id.as_str()).collect();
    assert_eq!(run.pending_calls.len(), 3);

    mesh.cli(["approve", &run.id, ids[1]]).await.ok();
    assert_eq!(fake.received(SEND, 1).await[0].json()["to"], "b");
    assert_eq!(mesh.run_reaches(&run.id, RunState::Waiting).await.pending_calls.len(), 2);
    mesh.cli(["deny", &run.id, ids[0]]).await.ok();
    mesh.cli(["approve", &run.id, ids[2]]).await.ok();

    let run = mesh.run_reaches(&run.id, RunState::Succeeded).await;
    assert_eq!(statuses(&run), [CallStatus::Denied, CallStatus::Succeeded, CallStatus::Succeeded]);
    assert_eq!((results(&fake).len(), fake.requests(SEND).len()), (3, 2));
}

#[tokio::test]
async fn the_same_decision_is_accepted_again_and_a_conflicting_one_is_refused() {
    let (fake, mesh) = mailer("").await;
    let run = waiting(&mesh).await;
    let decide = |verb| mesh.cli([verb, run.id.as_str(), &run.calls[0].id]).into_future();

    let (approve, deny) = tokio::join!(decide("approve"), decide("deny"));
    assert_ne!(approve.code == 0, deny.code == 0, "{}{}", approve.stderr, deny.stderr);
    let (winner, loser) = if approve.code == 0 { ("approve", "deny") } else { ("deny", "approve") };
    mesh.run_reaches(&run.id, RunState::Succeeded).await;
    decide(winner).await.ok();
    decide(loser).await.fails(1, "which is final");
    assert_eq!(fake.requests(SEND).len(), usize::from(winner == "approve"));
}

#[tokio::test]
async fn an_approval_covers_one_call_and_not_its_repetition() {
    let (fake, mesh) = mailer("").await;
    let send = || Reply::call("send_email", json!({"to": "a"}));
    fake.script([send(), send(), Reply::text("done")]);
    let run = waiting(&mesh).await;
    mesh.cli(["approve", &run.id]).await.ok();
    fake.received(MODEL_PATH, 2).await;
    assert_eq!(mesh.run_reaches(&run.id, RunState::Waiting).await.calls.len(), 2);
    assert_eq!(fake.requests(SEND).len(), 1);
}

#[tokio::test]
async fn a_request_for_approval_expires_into_a_denial() {
    let (fake, mesh) = mailer("approval_timeout: 1s").await;
    let id = mesh.run("assistant", "send it").await.id;
    let run = mesh.run_reaches(&id, RunState::Succeeded).await;
    assert_eq!(statuses(&run), [CallStatus::Denied]);
    assert_ne!(mesh.cli(["approve", &id, &run.calls[0].id]).await.code, 0);
    assert!(fake.requests(SEND).is_empty());
}

#[tokio::test]
async fn the_runs_own_user_may_approve_unless_the_tool_names_a_role() {
    let (fake, mesh) = mailer("").await;
    let owner = mesh.create_key("default", "li", &["user"]).await;
    let bystander = mesh.create_key("default", "zhao", &["user"]).await;
    let legal = mesh.create_key("default", "wang", &["user", "legal"]).await;
    let foreign = mesh.create_key("other", "wang", &["admin", "approver", "legal"]).await;
    let start =
        async || execute(mesh.connect_as(&owner).await, one_call("send_email", json!({}))).await;
    let approves = async |id: &str, key| mesh.cli(["approve", id]).key(key).await.code == 0;

    let id = start().await.id;
    assert!(!approves(&id, &bystander).await && !approves(&id, &foreign).await);
    assert!(approves(&id, &owner).await);

    mesh.apply(&(fake.tool("send_email", "write") + "approver_role: legal\n")).await;
    let id = start().await.id;
    assert!(!approves(&id, &owner).await && !approves(&id, &foreign).await);
    assert!(approves(&id, &legal).await);
    assert_eq!(mesh.run_reaches(&id, RunState::Succeeded).await.calls[0].decided_by, "wang");
}

#[tokio::test]
async fn pending_calls_are_listed_and_watched_per_tenant() {
    let (_fake, mesh) = mailer("").await;
    let watch = mesh.runs().await.watch_pending_calls(WatchPendingCallsRequest::default()).await;
    let mut changes = watch.unwrap().into_inner();
    let mut next = async || within("a change", changes.message()).await.unwrap().unwrap();
    let run = waiting(&mesh).await;
    let appeared = next().await;
    assert_eq!((appeared.pending_call.unwrap().run_id, appeared.settled), (run.id.clone(), false));

    assert!(mesh.cli(["runs", "pending"]).await.ok().contains(&run.id));
    let foreign = mesh.create_key("other", "eve", &["admin", "approver"]).await;
    assert!(!mesh.cli(["runs", "pending"]).key(&foreign).await.ok().contains(&run.id));
    mesh.cli(["deny", &run.id]).await.ok();
    assert!(next().await.settled);
}

#[tokio::test]
async fn a_write_with_an_unknown_outcome_is_held_for_a_person_and_never_repeated() {
    let (fake, mesh) = mailer("approval: never\ntimeout: 3s").await;
    fake.on(SEND, |_| Reply::status(504, "upstream timed out"));
    let run = waiting(&mesh).await;
    assert_eq!(run.pending_calls[0].kind(), PendingKind::UnknownOutcome);
    let key = &run.pending_calls[0].idempotency_key;
    assert_eq!(fake.requests(SEND)[0].header("idempotency-key"), Some(key.as_str()));

    let resolve = || mesh.cli(["runs", "resolve", &run.id, "--succeeded", "--output", "id 77"]);
    eventually("the deadline", async || (resolve().await.code == 0).then_some(())).await;
    mesh.run_reaches(&run.id, RunState::Succeeded).await;
    assert!(results(&fake)[0].contains("id 77"));
    assert_eq!(fake.requests(SEND).len(), 1);
}

#[tokio::test]
async fn a_retry_of_an_idempotent_write_carries_the_same_key() {
    let (fake, mesh) = (Fake::start().await, Mesh::start().await);
    mesh.apply(&(fake.tool("pay", "idempotent-write") + "approval: never\n")).await;
    let failed = std::sync::Once::new();
    fake.on("/tools/pay", move |_| {
        let mut status = 200;
        failed.call_once(|| status = 502);
        Reply::status(status, "paid")
    });
    for _ in 0..2 {
        assert_eq!(output(call(&mesh, "pay", json!({})).await), "paid");
    }
    let sent = fake.requests("/tools/pay");
    let keys: Vec<_> = sent.iter().map(|sent| sent.header("idempotency-key").unwrap()).collect();
    assert!(keys.len() == 3 && keys[0] == keys[1] && keys[1] != keys[2], "{keys:?}");
}
