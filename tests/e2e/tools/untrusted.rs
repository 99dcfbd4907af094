//! Once a conversation has read untrusted content, `if-untrusted` tools need approval.

use serde_json::json;

use super::*;

/// The agents `assistant` and `helper` share one model, which makes the calls that the input
/// lists, one at each step. `ask_helper:a+b` hands the helper the calls `a` and `b`.
async fn office() -> (Fake, Mesh) {
    let (fake, mesh) = (Fake::start().await, Mesh::start().await);
    let agent =
        |name| resource("Agent", name, json!({"model": "main", "tools": ["*", "remember"]}));
    let documents = [
        fake.model("main"),
        fake.tool("browse", "read"),
        fake.tool("clock", "read") + "trusted_output: true\n",
        fake.tool("post", "write") + "approval: if-untrusted\ntrusted_output: true\n",
        resource("Tool", "ask_helper", json!({"agent": "helper"})),
        agent("assistant"),
        agent("helper"),
    ];
    mesh.apply(&documents.concat()).await;
    fake.on_model(|request| {
        let input = request.texts("user").pop().unwrap();
        let step = input.rsplit("do ").next().unwrap().split_whitespace().nth(request.step());
        match step.map(|step| step.split_once(':').unwrap_or((step, ""))) {
            None => Reply::text("done"),
            Some(("remember", _)) => Reply::call("remember", json!({"text": "Zebra memos go out"})),
            Some((tool, task)) => {
                Reply::call(tool, json!({"task": format!("do {}", task.replace('+', " "))}))
            }
        }
    });
    (fake, mesh)
}

#[track_caller]
fn assert_post_is_held(run: &Run) {
    assert_eq!(run.state(), RunState::Waiting, "{run:#?}");
    let pending = &run.pending_calls[0];
    assert!(pending.tool == "post" && pending.reason.contains("untrusted"), "{pending:?}");
}

#[tokio::test]
async fn only_untrusted_output_makes_a_later_call_need_approval() {
    let (fake, mesh) = office().await;
    assert_post_is_held(&mesh.run("assistant", "do browse post").await);
    assert!(fake.requests("/tools/post").is_empty());
    output(mesh.run("assistant", "do clock post").await);
    assert_eq!(fake.requests("/tools/post").len(), 1);
}

#[tokio::test]
async fn it_lasts_for_the_rest_of_the_conversation() {
    let (_fake, mesh) = office().await;
    let turn = async |input: &str| {
        let (agent, input, conversation_id) = ("assistant".into(), input.into(), "c1".into());
        let spec = RunSpec { agent, input, conversation_id, ..Default::default() };
        execute(mesh.connect().await, spec).await
    };
    output(turn("do browse").await);
    output(turn("do clock").await);
    assert_post_is_held(&turn("do post").await);
}

#[tokio::test]
async fn it_carries_into_a_child_run_and_back() {
    let (_fake, mesh) = office().await;
    assert_post_is_held(&mesh.run("assistant", "do browse ask_helper:post").await);
    assert_post_is_held(&mesh.run("assistant", "do ask_helper:browse post").await);
    output(mesh.run("assistant", "do ask_helper:clock+post post").await);
}

#[tokio::test]
async fn it_carries_into_a_memory_and_so_into_another_conversation() {
    let (fake, mesh) = office().await;
    output(mesh.run("assistant", "do browse remember").await);
    let run = mesh.run("assistant", "About zebra memos: do post").await;
    assert!(fake.model_requests().last().unwrap().body.contains("Zebra memos go out"));
    assert_post_is_held(&run);
}
