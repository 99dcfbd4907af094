//! Budgets and admission. Each fake reply reports 100 input and 10 output tokens.

use super::*;

#[tokio::test]
async fn a_loop_is_stopped_before_the_call_that_would_pass_its_budget() {
    let (fake, mesh) = (Fake::start().await, Mesh::start().await);
    look_up(&fake, 1000);
    let priced = "model: fake\nprices: {input: 10000, output: 10000}\n";
    let agent = fake.assistant(&[("lookup", "read")]).replace("model: fake\n", priced);

    for (limit, ending) in
        [("max_tokens: 1000", Ending::TokenLimit), ("max_cost: 10", Ending::CostLimit)]
    {
        mesh.apply(&format!("{agent}limits: {{max_turns: 1000, {limit}}}\n")).await;
        let run = mesh.run("assistant", "Hello").await;
        assert_eq!(run.ending(), ending);
        let Usage { cost, .. } = run.usage.unwrap();
        assert!(
            (880..=1000).contains(&run.usage.unwrap().tokens()) && cost <= 10.0,
            "{:?}",
            run.usage
        );
    }
}

#[tokio::test]
async fn parallel_children_share_their_parents_budget() {
    let (fake, mesh) = (Fake::start().await, Mesh::start().await);
    fake.on_model(|request| match request.body.contains("You toil.") {
        true => Reply::call("lookup", json!({ "key": request.step() })),
        false => Reply::calls([("helper", json!({"task": "a"})), ("helper", json!({"task": "b"}))]),
    });
    mesh.apply(&format!("{}limits: {{max_tokens: 1500}}\n", agents::team(&fake))).await;

    let run = mesh.run("assistant", "Hello").await;
    let spent = fake.model_requests().len() as i64 * 110;
    assert_eq!((run.ending(), run.usage.unwrap().tokens()), (Ending::TokenLimit, spent));
    assert!((1000..=1500).contains(&spent), "{spent}");
}

#[tokio::test]
async fn a_child_cannot_escape_its_parents_cost_limit_on_a_model_without_prices() {
    let (fake, mesh) = (Fake::start().await, Mesh::start().await);
    fake.script([Reply::call("helper", json!({"task": "a"})), Reply::text("Done")]);
    let team = agents::team(&fake).replace("assistant\nmodel: main", "assistant\nmodel: priced");
    let priced = fake.model("priced") + "prices: {input: 1, output: 1}\n";
    mesh.apply(&format!("{priced}{team}limits: {{max_cost: 10}}\n")).await;

    let child = mesh.run("assistant", "Hello").await.calls.remove(0).child_run_id;
    let child = mesh.run_reaches(&child, RunState::Failed).await;
    assert!(child.error.contains("needs `prices` on the Model `main`"), "{}", child.error);
    assert!(!fake.model_requests().iter().any(|request| request.body.contains("You toil.")));

    let half = mesh.cli(["apply", "-f", "-"]).stdin(fake.model("main") + "prices: {input: 1}\n");
    half.await.fails(0, "the other is free");
}

#[tokio::test]
async fn a_prompt_counts_against_the_daily_budget_while_it_is_out_and_if_it_is_abandoned() {
    let (fake, mesh, never) = (Fake::start().await, Mesh::start().await, Gate::default());
    fake.script([Reply::text("Hi").held(&never)]);
    let budget = "---\nkind: Budget\nname: daily\nmax_tokens_per_day: 1500\n";
    mesh.apply(&(fake.assistant(&[]) + budget)).await;
    let long = "word ".repeat(600);
    let id = start(&mesh, &long).await;
    never.reached(1).await;

    assert_eq!(mesh.run("assistant", &long).await.ending(), Ending::TenantBudget);
    mesh.cli(["runs", "cancel", &id]).await.ok();
    mesh.run_reaches(&id, RunState::Cancelled).await;
    assert_eq!(mesh.run("assistant", &long).await.ending(), Ending::TenantBudget);
}

#[tokio::test]
async fn a_tenants_daily_budget_outlasts_a_restart_and_binds_no_other_tenant() {
    let fake = Fake::start().await;
    let mut mesh = Mesh::builder().env("REINS_PRIVATE_NETWORKS", "127.0.0.0/8").start().await;
    fake.script([Reply::text("Hi")]);
    let resources =
        format!("{}---\nkind: Budget\nname: daily\nmax_tokens_per_day: 220\n", fake.assistant(&[]));
    mesh.apply(&resources).await;
    for _ in 0..2 {
        assert_eq!(mesh.run("assistant", "Hello").await.ending(), Ending::Answered);
    }
    mesh.restart().await;
    assert_eq!(mesh.run("assistant", "Hello").await.ending(), Ending::TenantBudget);
    assert_eq!(fake.model_requests().len(), 2);

    let key = mesh.create_key("other", "ada", &["admin", "user"]).await;
    mesh.cli(["apply", "-f", &mesh.file("other.yaml", resources)]).key(&key).await.ok();
    mesh.cli(["run", "assistant", "Hello"]).key(&key).await.ok();
}

#[tokio::test]
async fn a_tenant_past_its_concurrent_runs_is_told_to_retry() {
    let (fake, gate) = (Fake::start().await, Gate::default());
    let mesh = Mesh::builder().env("REINS_MAX_RUNS_PER_TENANT", "2").start().await;
    fake.script([Reply::text("Hi").held(&gate)]);
    mesh.apply(&fake.assistant(&[])).await;
    let held = [start(&mesh, "one").await, start(&mesh, "two").await];

    let refusal = create(&mesh, spec("assistant", "three")).await.unwrap_err();
    assert!(
        refusal.code() == tonic::Code::ResourceExhausted
            && reins_mesh::error::is_transient(&refusal)
    );
    gate.open();
    mesh.run_reaches(&held[0], RunState::Succeeded).await;
    create(&mesh, spec("assistant", "three")).await.unwrap();
}

#[tokio::test]
async fn calls_wait_while_the_audit_log_is_too_far_behind() {
    let (fake, gate) = (Fake::start().await, Gate::default());
    let builder = Mesh::builder().env("REINS_MAX_AUDIT_BACKLOG", "2").env("REINS_LEASE", "1s");
    let mesh = builder.start().await;
    let (first, second) = (gate.clone(), Gate::default());
    let held = second.clone();
    fake.on_model(move |request| match request.step() {
        0 => Reply::calls([1, 2, 3].map(|key| ("lookup", json!({ "key": key })))).held(&first),
        1 => Reply::call("lookup", json!({})).held(&held),
        _ => Reply::text("Done"),
    });
    mesh.apply(&fake.assistant(&[("lookup", "read")])).await;
    let id = start(&mesh, "Hello").await;
    let backlog_is = async |count: &str| {
        let line = format!("reins_audit_backlog{{component=\"runtime\"}} {count}\n");
        let check = async || mesh.scrape("runtime", "/metrics").await.contains(&line).then_some(());
        eventually("the backlog", check).await;
    };

    backlog_is("0").await;
    signal(mesh.service("gateway").pid, Signal::STOP);
    gate.open();
    second.reached(1).await;
    backlog_is("2").await;
    second.open();
    let replied = async || {
        let metrics = mesh.scrape("runtime", "/metrics").await;
        metrics.contains(r#"model="main",type="input"} 200"#).then_some(())
    };
    eventually("the second reply", replied).await;
    assert_eq!(fake.requests("/tools/lookup").len(), 3);

    signal(mesh.service("gateway").pid, Signal::CONT);
    let run = mesh.run_reaches(&id, RunState::Succeeded).await;
    assert_eq!(statuses(&run), [CallStatus::Succeeded; 4]);
}

#[tokio::test]
async fn a_reply_that_is_cancelled_or_runs_out_of_time_is_charged_to_its_run_and_its_tenant() {
    let (fake, mesh) = (Fake::start().await, Mesh::start().await);
    let budget = "---\n{kind: Budget, name: daily, max_tokens_per_day: 1500}\n";
    let hasty = "---\n{kind: Agent, name: hasty, model: main, limits: {timeout: 5s}}\n";
    mesh.apply(&(fake.assistant(&[]) + budget + hasty)).await;
    let essay = "the ".repeat(1000);
    fake.script([Reply::pieces([&*essay, "end"]).held_after(1, &Gate::default())]);

    let request = StreamRunRequest { spec: spec("assistant", "Write"), ..Default::default() };
    let mut updates = mesh.runs().await.stream_run(request).await.unwrap().into_inner();
    let mut run_id = String::new();
    while let Some(stream_run_response::Update::Event(event)) =
        updates.message().await.unwrap().unwrap().update
    {
        if let Some(Kind::RunAccepted(accepted)) = event.kind {
            run_id = accepted.run_id;
        }
    }
    mesh.cli(["runs", "cancel", &run_id]).await.ok();
    let cancelled = mesh.run_reaches(&run_id, RunState::Cancelled).await;
    let late = mesh.run("hasty", "Write").await;

    assert_eq!(late.ending(), Ending::TimeLimit);
    assert_eq!([cancelled, late].map(|run| run.usage.unwrap().output_tokens), [1000, 1000]);
    assert_eq!(mesh.run("assistant", "Write").await.ending(), Ending::TenantBudget);
}
