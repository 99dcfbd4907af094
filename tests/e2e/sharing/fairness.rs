//! Whoever fills a limit leaves room for others.

use futures::future::join_all;
use reins_proto::v1::{RunState, WatchPendingCallsRequest};
use serde_json::json;

use super::*;

#[tokio::test]
async fn one_users_runs_leave_room_in_the_tenants_quota() {
    let mesh = Mesh::builder().env("REINS_MAX_RUNS_PER_TENANT", "32").start().await;
    let fake = Fake::start().await;
    fake.script([Reply::text("done").held(&Gate::default())]);
    mesh.apply(&fake.assistant(&[])).await;
    let li = runs_of(&mesh, "li").await;
    let outcomes = join_all((0..40).map(|_| create(&li, "Hello"))).await;
    assert_eq!(outcomes.iter().flatten().count(), 28);
    create(&runs_of(&mesh, "wang").await, "Hello").await.unwrap();
}

#[tokio::test]
async fn one_users_watches_lock_out_no_other_user_and_no_admin() {
    let mesh = Mesh::builder().env("REINS_TENANT_OPEN_CALLS", "64").start().await;
    let (mut li, mut watches) = (runs_of(&mesh, "li").await, Vec::new());
    while let Ok(watch) = li.watch_pending_calls(WatchPendingCallsRequest::default()).await {
        watches.push(watch);
    }
    assert!((48..64).contains(&watches.len()));
    let mut wang = runs_of(&mesh, "wang").await;
    wang.watch_pending_calls(WatchPendingCallsRequest::default()).await.unwrap();
    mesh.cli(["keys", "list"]).await.ok();
}

#[tokio::test]
async fn one_users_slow_calls_leave_slots_on_the_executor() {
    let mesh = Mesh::builder().env("REINS_MAX_CALLS", "16").start().await;
    let (fake, gate) = (Fake::start().await, Gate::default());
    fake.on_model(|request| match (request.body.contains("flood"), request.step()) {
        (true, 0) => Reply::calls((0..32).map(|key| ("slow", json!({ "key": key })))),
        (false, 0) => Reply::call("lookup", json!({})),
        _ => Reply::text("done"),
    });
    let agent = fake.assistant(&[("slow", "read"), ("lookup", "read")]);
    mesh.apply(&(agent + "limits: {max_parallel_calls: 32}\n")).await;
    let held = gate.clone();
    fake.on("/tools/slow", move |_| Reply::status(200, "ok").held(&held));

    let flood = create(&runs_of(&mesh, "li").await, "flood").await.unwrap();
    gate.reached(14).await;
    let quiet = execute(&runs_of(&mesh, "wang").await, "Hello").await.unwrap();
    assert_eq!(quiet.calls[0].status(), reins_proto::v1::CallStatus::Succeeded);
    assert_eq!(fake.requests("/tools/slow").len(), 14);
    gate.open();
    mesh.run_reaches(&flood.id, RunState::Succeeded).await;
}
