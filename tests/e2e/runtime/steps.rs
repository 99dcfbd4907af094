//! One run's loop, through the real registry, executor and memory.

use super::*;

#[tokio::test]
async fn an_invented_tool_broken_arguments_or_a_failed_tool_go_back_to_the_model() {
    let (fake, mesh) = (Fake::start().await, Mesh::start().await);
    fake.on("/tools/lookup", |_| Reply::status(404, "no such record"));
    let calls = [("invented", json!({})), ("lookup", json!("{\"key\": ")), ("lookup", json!({}))];
    fake.script([Reply::calls(calls), Reply::text("Sorry")]);
    mesh.apply(&fake.assistant(&[("lookup", "read")])).await;

    let run = mesh.run("assistant", "Hello").await;
    assert_eq!(run.output, "Sorry");
    assert_eq!(statuses(&run), [CallStatus::Invalid, CallStatus::Invalid, CallStatus::Failed]);
    let told = fake.model_requests()[1].texts("tool");
    for (result, cause) in told.iter().zip(["invented", "JSON", "no such record"]) {
        assert!(result.contains(cause), "{result}");
    }
}

#[tokio::test]
async fn a_model_that_repeats_its_mistake_is_stopped() {
    let (fake, mesh) = (Fake::start().await, Mesh::start().await);
    fake.script([Reply::call("invented", json!({}))]);
    mesh.apply(&fake.assistant(&[("lookup", "read")])).await;
    let run = mesh.run("assistant", "Hello").await;
    assert_eq!((run.ending(), fake.model_requests().len()), (Ending::RepeatedCalls, 4));
}

#[tokio::test]
async fn calls_of_one_reply_run_at_the_same_time_and_the_state_shows_them_open() {
    let (fake, mesh, gate) = (Fake::start().await, Mesh::start().await, Gate::default());
    let held = Reply::json(json!({})).held(&gate);
    fake.on("/tools/lookup", move |_| held.clone());
    fake.script([
        Reply::calls((0..3).map(|key| ("lookup", json!({ "key": key })))),
        Reply::text("Done"),
    ]);
    mesh.apply(&fake.assistant(&[("lookup", "read")])).await;

    let id = start(&mesh, "Hello").await;
    gate.reached(3).await;
    let run = mesh.run_reaches(&id, RunState::Running).await;
    assert_eq!((run.turns, run.usage.unwrap().tokens()), (1, 110));
    assert_eq!(statuses(&run), [CallStatus::Unspecified; 3]);
    gate.open();
    assert_eq!(
        statuses(&mesh.run_reaches(&id, RunState::Succeeded).await),
        [CallStatus::Succeeded; 3]
    );
}

#[tokio::test]
async fn limits_on_turns_and_time_end_a_run_by_name() {
    let (fake, mesh, never) = (Fake::start().await, Mesh::start().await, Gate::default());
    look_up(&fake, 10);
    let agent = fake.assistant(&[("lookup", "read")]);
    mesh.apply(&format!("{agent}limits: {{max_turns: 3}}\n")).await;
    let run = mesh.run("assistant", "Hello").await;
    assert_eq!((run.ending(), fake.model_requests().len()), (Ending::TurnLimit, 3));

    fake.script([Reply::text("Too late").held(&never)]);
    mesh.apply(&format!("{agent}limits: {{timeout: 1s}}\n")).await;
    assert_eq!(mesh.run("assistant", "Hello").await.ending(), Ending::TimeLimit);
}

#[tokio::test]
async fn each_turn_carries_the_date_in_the_callers_time_zone() {
    let (fake, mesh) = (Fake::start().await, Mesh::start().await);
    fake.script([Reply::text("Yes")]);
    mesh.apply(&fake.assistant(&[])).await;
    let zoned = |zone: &str| {
        spec("assistant", "Next week?").map(|it| RunSpec { time_zone: zone.into(), ..it })
    };

    create(&mesh, zoned("Asia/Shanghai")).await.unwrap();
    let said = fake.received(MODEL_PATH, 1).await[0].texts("user").concat();
    assert!(
        said.contains("+08:00") && said.contains("day 20") && said.ends_with("Next week?"),
        "{said}"
    );
    assert_eq!(
        create(&mesh, zoned("Shanghai")).await.unwrap_err().code(),
        tonic::Code::InvalidArgument
    );
}

#[tokio::test]
async fn a_run_keeps_the_versions_that_it_started_with() {
    let (fake, mut mesh) = (Fake::start().await, Mesh::start().await);
    fake.script([Reply::call("send", json!({})), Reply::text("Sent")]);
    let first = fake.assistant(&[("send", "write")]);
    mesh.apply(&first).await;
    let run = mesh.run("assistant", "Hello").await;
    mesh.apply(&first.replace("You help.", "You hinder.").replace("/tools/send", "/tools/other"))
        .await;
    mesh.restart().await;

    mesh.cli(["approve", &run.id]).await.ok();
    assert_eq!(mesh.run_reaches(&run.id, RunState::Succeeded).await.agent_version, 1);
    assert_eq!(fake.requests("/tools/send").len(), 1);
    let [before, after] = &fake.model_requests()[..] else { panic!("two requests") };
    assert_eq!(after.messages()[..2], before.messages());
}

#[tokio::test]
async fn a_failing_model_is_retried_and_then_replaced_by_its_fallback() {
    let (primary, spare, mesh) = (Fake::start().await, Fake::start().await, Mesh::start().await);
    primary.script([Reply::text("Never to be finished").cut_after(2)]);
    spare.script([Reply::text("From the spare")]);
    mesh.apply(&format!(
        "{}fallback_models: [spare]\n{}",
        primary.assistant(&[]),
        spare.model("spare")
    ))
    .await;

    let run = mesh.run("assistant", "Hello").await;
    assert_eq!(run.output, "From the spare");
    let reply = journal(&mesh, &run.id).await.into_iter().find_map(|event| match event {
        Kind::ModelReplied(reply) => Some(reply),
        _ => None,
    });
    let (reply, tries) = (reply.unwrap(), primary.model_requests().len());
    assert!(tries > 1);
    assert_eq!((reply.model.as_str(), reply.failed_attempts.len()), ("spare", tries));
}

#[tokio::test]
async fn an_overflow_is_compacted_and_tried_once_more() {
    let (fake, mesh) = (Fake::start().await, Mesh::start().await);
    fake.on("/tools/lookup", |_| Reply::json(json!("many words ".repeat(1000))));
    fake.on_model(|request| match request.step() {
        _ if request.body.len() > 30_000 => {
            let error =
                json!({"error": {"code": "context_length_exceeded", "message": "too long"}});
            Reply::status(400, error.to_string())
        }
        _ if request.json()["tools"].is_null() => Reply::text("A summary"),
        step @ 0..3 => Reply::call("lookup", json!({ "key": step })),
        _ => Reply::text("Done"),
    });
    mesh.apply(&fake.assistant(&[("lookup", "read")])).await;

    let run = mesh.run("assistant", "Hello").await;
    assert_eq!(run.output, "Done", "{}", run.error);
    let overflows = journal(&mesh, &run.id)
        .await
        .into_iter()
        .filter(|it| matches!(it, Kind::ContextOverflowed(_)));
    assert_eq!(overflows.count(), 1);
}

#[tokio::test]
async fn an_invalid_answer_goes_back_to_the_model() {
    let (fake, mesh) = (Fake::start().await, Mesh::start().await);
    fake.on_model(|request| {
        Reply::text(if request.body.contains("invalid") {
            r#"{"n": 1}"#
        } else {
            r#"{"n": "one"}"#
        })
    });
    mesh.apply(&format!(
        "{}output_schema: {{properties: {{n: {{type: integer}}}}}}\n",
        fake.assistant(&[])
    ))
    .await;
    let run = mesh.run("assistant", "Count").await;
    assert_eq!((run.output.as_str(), run.turns), (r#"{"n": 1}"#, 2));
}

#[tokio::test]
async fn retention_removes_finished_runs_and_spares_live_ones() {
    let (fake, mesh) =
        (Fake::start().await, Mesh::builder().env("REINS_RETENTION", "1s").start().await);
    fake.on_model(|request| match request.body.contains("Send") {
        true => Reply::call("send", json!({})),
        false => Reply::text("Hi"),
    });
    mesh.apply(&fake.assistant(&[("send", "write")])).await;
    let (waiting, finished) =
        (mesh.run("assistant", "Send").await, mesh.run("assistant", "Hello").await);

    let request = GetRunRequest { run_id: finished.id, ..Default::default() };
    let gone =
        eventually("the removal", async || mesh.runs().await.get_run(request.clone()).await.err())
            .await;
    assert_eq!(gone.code(), tonic::Code::NotFound);
    mesh.run_reaches(&waiting.id, RunState::Waiting).await;
}
