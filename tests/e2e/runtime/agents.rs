//! Agents that call agents.

use super::*;

/// An agent `assistant` whose one tool is the agent `helper`, which can `lookup` and `send`.
/// More keys of `assistant` may be appended.
pub fn team(fake: &Fake) -> String {
    format!(
        "{}{}{}---\nkind: Agent\nname: helper\nmodel: main\ninstructions: You toil.\ntools: [lookup, send]\n\
         ---\nkind: Tool\nname: helper\ndescription: Hands a task to the helper\nagent: helper\n\
         ---\nkind: Agent\nname: assistant\nmodel: main\ntools: [helper]\n",
        fake.model("main"),
        fake.tool("lookup", "read"),
        fake.tool("send", "write"),
    )
}

/// The parent delegates once, the child gives `replies`, and the parent repeats its answer.
fn delegate(fake: &Fake, replies: Vec<Reply>) {
    fake.on_model(move |request| match (request.body.contains("You toil."), request.step()) {
        (true, step) => replies[step].clone(),
        (false, 0) => Reply::call("helper", json!({"task": "Do it"})),
        (false, _) => Reply::text(&request.texts("tool").concat()),
    });
}

#[tokio::test]
async fn a_childs_approval_surfaces_on_its_parent_and_is_given_there() {
    let (fake, mut mesh) = (Fake::start().await, Mesh::start().await);
    delegate(&fake, vec![Reply::call("send", json!({"to": "ada"})), Reply::text("Sent")]);
    mesh.apply(&team(&fake)).await;

    let run = mesh.run("assistant", "Hello").await;
    let pending = &run.pending_calls[0];
    assert_eq!(
        (&pending.run_id, pending.arguments.as_str()),
        (&run.calls[0].child_run_id, r#"{"to":"ada"}"#)
    );
    mesh.restart().await;
    mesh.cli(["approve", &run.id]).await.ok();

    let run = mesh.run_reaches(&run.id, RunState::Succeeded).await;
    assert_eq!((run.output.as_str(), run.usage.unwrap().tokens()), ("Sent", 440));
    assert_eq!(fake.requests("/tools/send").len(), 1);
}

#[tokio::test]
async fn a_child_may_do_no_more_than_its_parents_caller() {
    let (fake, mesh) = (Fake::start().await, Mesh::start().await);
    delegate(&fake, vec![Reply::call("lookup", json!({})), Reply::text("Tried")]);
    mesh.apply(&team(&fake).replace("effect: read\n", "effect: read\nroles: [finance]\n")).await;

    let child = mesh.run("assistant", "Hello").await.calls.remove(0).child_run_id;
    assert_ne!(
        statuses(&mesh.run_reaches(&child, RunState::Succeeded).await),
        [CallStatus::Succeeded]
    );
    assert!(fake.requests("/tools/lookup").is_empty());
    let key = mesh.create_key("default", "fay", &["user", "finance"]).await;
    mesh.cli(["run", "assistant", "Hello"]).key(&key).await.ok();
    assert_eq!(fake.requests("/tools/lookup").len(), 1);
}

#[tokio::test]
async fn children_are_cancelled_with_their_parent_whether_they_work_or_wait() {
    let (fake, mesh, never) = (Fake::start().await, Mesh::start().await, Gate::default());
    let busy = Reply::text("Never").held(&never);
    fake.on_model(move |request| match conversations::said(request)[0].as_str() {
        "work" => busy.clone(),
        "wait" => Reply::call("send", json!({})),
        _ => {
            Reply::calls([("helper", json!({"task": "work"})), ("helper", json!({"task": "wait"}))])
        }
    });
    mesh.apply(&team(&fake)).await;
    let id = start(&mesh, "Hello").await;
    never.reached(1).await;
    eventually("the approval", async || {
        mesh.run_reaches(&id, RunState::Running).await.pending_calls.pop()
    })
    .await;

    mesh.cli(["runs", "cancel", &id]).await.ok();
    for call in mesh.run_reaches(&id, RunState::Cancelled).await.calls {
        mesh.run_reaches(&call.child_run_id, RunState::Cancelled).await;
    }
    let pending = mesh.runs().await.list_pending_calls(ListPendingCallsRequest::default()).await;
    assert_eq!(pending.unwrap().into_inner().pending_calls, []);
}

/// The team, with a `send` that needs no approval and never answers.
async fn team_with_a_stuck_write(fake: &Fake, mesh: &Mesh, timeout: &str, limits: &str) -> Gate {
    let never = Gate::default();
    let stuck = Reply::json(json!({})).held(&never);
    fake.on("/tools/send", move |_| stuck.clone());
    delegate(fake, vec![Reply::call("send", json!({})), Reply::text("Sent")]);
    let write = format!("effect: write\napproval: never\ntimeout: {timeout}\n");
    mesh.apply(&format!("{}limits: {limits}\n", team(fake).replace("effect: write\n", &write)))
        .await;
    never
}

#[tokio::test]
async fn a_parents_time_limit_leaves_a_childs_lost_write_to_a_person() {
    let (fake, mesh) = (Fake::start().await, Mesh::start().await);
    team_with_a_stuck_write(&fake, &mesh, "10s", "{timeout: 6s}").await;

    let run = mesh.run("assistant", "Hello").await;
    assert_eq!(run.state(), RunState::Waiting, "{run:#?}");
    assert_eq!(run.pending_calls[0].kind(), PendingKind::UnknownOutcome);
    let resolve = || mesh.cli(["runs", "resolve", &run.id, "--succeeded"]);
    eventually("the write's deadline", async || (resolve().await.code == 0).then_some(())).await;

    assert_eq!(mesh.run_reaches(&run.id, RunState::Failed).await.ending(), Ending::TimeLimit);
    let child = mesh.run_reaches(&run.calls[0].child_run_id, RunState::Cancelled).await;
    assert_eq!(statuses(&child), [CallStatus::Succeeded]);
    assert_eq!((fake.requests("/tools/send").len(), fake.model_requests().len()), (1, 2));
}

#[tokio::test]
async fn a_parent_and_its_user_hear_of_the_write_that_a_cancelled_child_left_open() {
    let (fake, mesh) = (Fake::start().await, Mesh::start().await);
    let stuck = team_with_a_stuck_write(&fake, &mesh, "5m", "{}").await;
    let id = start(&mesh, "Hello").await;
    stuck.reached(1).await;
    mesh.cli(["runs", "cancel", &format!("{id}.1")]).await.ok();

    let watched = mesh.cli(["runs", "watch", &id]).await;
    let key = fake.requests("/tools/send")[0].header("idempotency-key").unwrap().to_owned();
    watched.fails(0, &format!("`send` may have taken effect; its idempotency key is {key}"));
    assert!(watched.stdout.contains("already called `send` (unknown)"), "{watched}");
}

#[tokio::test]
async fn resuming_a_nested_run_repeats_none_of_its_finished_work() {
    let (fake, gate) = (Fake::start().await, Gate::default());
    let mesh = Mesh::builder().env("REINS_LEASE", "1s").start().await;
    let last = Reply::text("Found").held(&gate);
    // The helper is its own helper once, so that the crash finds three runs in a row.
    fake.on_model(move |request| {
        match (conversations::said(request)[0].as_str(), request.step()) {
            ("Hello", 0) => Reply::call("helper", json!({"task": "outer"})),
            ("outer" | "inner", 0) => Reply::call("lookup", json!({})),
            ("outer", 1) => Reply::call("helper", json!({"task": "inner"})),
            ("inner", _) => last.clone(),
            _ => Reply::text(request.texts("tool").last().unwrap()),
        }
    });
    mesh.apply(&team(&fake).replace("[lookup, send]", "[lookup, helper]")).await;
    let id = start(&mesh, "Hello").await;
    gate.reached(1).await;
    mesh.crash("runtime", Signal::KILL).await;
    gate.open();

    assert_eq!(mesh.run_reaches(&id, RunState::Succeeded).await.output, "Found");
    // Seven replies, and the one that the crash cut short.
    assert_eq!((fake.requests("/tools/lookup").len(), fake.model_requests().len()), (2, 8));
}

#[tokio::test]
async fn an_agent_that_calls_itself_stops_at_the_depth_limit() {
    let (fake, mesh) = (Fake::start().await, Mesh::start().await);
    fake.script([Reply::call("helper", json!({"task": "again"})), Reply::text("Done")]);
    mesh.apply(&format!(
        "{}limits: {{max_depth: 2}}\n",
        team(&fake).replace("[lookup, send]", "[helper]")
    ))
    .await;
    assert_eq!(mesh.run("assistant", "Hello").await.output, "Done");
    assert_eq!(fake.model_requests().len(), 6);
}

#[tokio::test]
async fn the_example_plan_is_corrected_executed_and_aggregated() {
    let (fake, mesh) = (Fake::start().await, Mesh::start().await);
    let subtask = |id, needs: &[&str]| json!({"id": id, "agent": "researcher", "task": id, "depends_on": needs});
    fake.on_model(move |request| {
        let said = request.texts("user").concat();
        let plan = |subtasks| Reply::text(&json!({ "subtasks": subtasks }).to_string());
        match conversations::said(request)[0].as_str() {
            "prices" => Reply::text("cheap"),
            "reviews" => Reply::status(400, "refused"),
            _ if said.contains("Results of the subtasks") => Reply::text(&said),
            _ if said.contains("cycle") => {
                plan(vec![subtask("prices", &[]), subtask("reviews", &[])])
            }
            _ => plan(vec![subtask("prices", &["prices"])]),
        }
    });
    mesh.apply(&format!(
        "{}---\n{}",
        fake.model("main"),
        include_str!("../../../examples/plan.yaml")
    ))
    .await;

    let run = mesh.run("research", "Which kettle?").await;
    for part in ["Which kettle?", "[prices: succeeded]\ncheap", "[reviews: failed]"] {
        assert!(run.output.contains(part), "{run:#?}");
    }
    let agents: Vec<_> = run.calls.iter().map(|call| call.tool.as_str()).collect();
    assert_eq!(agents, ["planner", "researcher", "researcher", "writer"]);
}
