//! One trace for each run.

use reins_proto::v1::RunState;
use serde_json::json;

use super::collector::{Collector, Trace};
use super::{CALLER_SPAN, TRACE_ID, run_traced, try_run_traced};
use crate::support::*;

const RUN: &str = "invoke_agent assistant";

fn has_ended(trace: &Trace) -> bool {
    !trace.named(RUN).is_empty()
}

/// An agent that calls `lookup` once. Each text that passes through it holds `private`.
async fn one_step(effect: &str) -> (Fake, String) {
    let fake = Fake::start().await;
    fake.script([
        Reply::call("lookup", json!({"who": "private argument"})),
        Reply::text("private answer"),
    ]);
    let resources = fake.assistant(&[("lookup", effect)]);
    (fake, resources)
}

#[tokio::test]
async fn one_trace_continues_the_callers_through_all_six_services() {
    let (collector, (fake, resources)) = (Collector::start("grpc").await, one_step("read").await);
    let mesh = collector.mesh().start().await;
    mesh.apply(&resources).await;
    let run = run_traced(&mesh, "private question").await;
    assert_eq!((run.state(), run.trace_id.as_str()), (RunState::Succeeded, TRACE_ID));

    let trace = collector.trace(|trace| has_ended(trace) && trace.services().len() == 6).await;
    assert!(SERVICES.iter().all(|name| trace.services().contains(&*format!("reins-{name}"))));
    let (agent, tool, chats) =
        (trace.only(RUN), trace.only("execute_tool lookup"), trace.named("chat fake"));
    assert_eq!(agent.attributes["run_id"], run.id);
    assert_eq!(agent.attributes["gen_ai.operation.name"], "invoke_agent");
    assert_eq!(tool.attributes["gen_ai.tool.name"], "lookup");
    assert!(trace.descends(tool, &agent.id));
    assert_eq!(chats.len(), 2);
    for chat in chats {
        assert!(trace.descends(chat, &agent.id));
        assert_eq!(chat.attributes["gen_ai.provider.name"], "openai");
        assert_eq!(chat.attributes["gen_ai.usage.input_tokens"], "100");
    }

    // The tool can add its own spans under the executor's.
    let request = fake.requests("/tools/lookup").remove(0);
    let sent: Vec<_> = request.header("traceparent").unwrap().split('-').collect();
    assert_eq!(sent[1], TRACE_ID);
    let sender = trace.by_id(sent[2]).unwrap();
    assert!(sender.service == "reins-tool-executor" && trace.descends(sender, &tool.id));

    assert!(!collector.everything().contains("private"), "content is off by default");
}

#[tokio::test]
async fn content_is_exported_over_http_when_the_operator_opts_in() {
    let (collector, (_fake, resources)) =
        (Collector::start("http/protobuf").await, one_step("read").await);
    let switch = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT";
    let mesh = collector.mesh().env(switch, "SPAN_ONLY").start().await;
    mesh.apply(&resources).await;
    run_traced(&mesh, "张三有空吗").await;

    let trace = collector.trace(has_ended).await;
    let (chats, tool) = (trace.named("chat fake"), trace.only("execute_tool lookup"));
    assert!(chats[0].attributes["gen_ai.input.messages"].contains("张三有空吗"));
    assert!(chats[1].attributes["gen_ai.output.messages"].contains("private answer"));
    assert!(tool.attributes["gen_ai.tool.call.arguments"].contains("private argument"));
    assert!(tool.attributes["gen_ai.tool.call.result"].contains("echo"));
}

#[tokio::test]
async fn the_failing_steps_are_marked_without_their_content() {
    let (collector, (fake, resources)) = (Collector::start("grpc").await, one_step("read").await);
    fake.on("/tools/lookup", |_| Reply::status(404, "private complaint"));
    fake.script([Reply::call("lookup", json!({})), Reply::status(400, "private complaint")]);
    let mesh = collector.mesh().start().await;
    mesh.apply(&resources).await;
    assert_eq!(run_traced(&mesh, "hello").await.state(), RunState::Failed);

    let trace = collector.trace(has_ended).await;
    let chats = trace.named("chat fake");
    assert!(!chats[0].failed && chats[1].failed && trace.only("execute_tool lookup").failed);
    assert_eq!(trace.only(RUN).attributes["error.type"], "model_error");
    assert!(!collector.everything().contains("private"));
    assert!(!mesh.logs().contains("private"));
}

#[tokio::test]
async fn a_trace_stays_connected_across_an_approval_and_a_restart() {
    let (collector, (_fake, resources)) = (Collector::start("grpc").await, one_step("write").await);
    // Nothing is sent until a process stops, so this also shows that none leaves spans behind.
    let mut mesh = collector.mesh().env("OTEL_BSP_SCHEDULE_DELAY", "3600000").start().await;
    mesh.apply(&resources).await;
    let run = run_traced(&mesh, "hello").await;
    assert_eq!(run.state(), RunState::Waiting);
    mesh.restart().await;
    mesh.cli(["approve", &run.id]).await.ok();
    mesh.run_reaches(&run.id, RunState::Succeeded).await;
    mesh.stop().await;

    let trace = collector
        .trace(|trace| has_ended(trace) && trace.services().contains("reins-tool-executor"))
        .await;
    let (agent, chats) = (trace.only(RUN), trace.named("chat fake"));
    assert_eq!(chats.len(), 2);
    for chat in chats {
        assert!(
            trace.descends(chat, &agent.id) && agent.start <= chat.start && chat.end <= agent.end
        );
    }
}

#[tokio::test]
async fn a_run_that_is_cancelled_while_it_waits_still_gets_its_span() {
    let (collector, (_fake, resources)) = (Collector::start("grpc").await, one_step("write").await);
    let mesh = collector.mesh().start().await;
    mesh.apply(&resources).await;
    let run = run_traced(&mesh, "hello").await;
    mesh.cli(["runs", "cancel", &run.id]).await.ok();

    let trace = collector.trace(has_ended).await;
    assert_eq!(trace.only(RUN).attributes["reins.run.ending"], "cancelled");
    assert!(trace.named("execute_tool lookup").is_empty(), "it was only authorised");
}

#[tokio::test]
async fn a_trace_stays_connected_when_its_runtime_is_killed() {
    let (collector, (fake, resources)) = (Collector::start("grpc").await, one_step("read").await);
    let gate = Gate::default();
    fake.script([Reply::call("lookup", json!({})), Reply::text("done").held(&gate)]);
    let mesh = collector.mesh().start().await;
    mesh.apply(&resources).await;

    let crash = async {
        gate.reached(1).await;
        // A killed process takes its unsent spans with it, so let it send those that have ended.
        let sent =
            async || collector.spans().into_iter().find(|span| span.name == "execute_tool lookup");
        eventually("the first step's spans", sent).await;
        mesh.crash("runtime", Signal::KILL).await;
        gate.open();
    };
    // The client's own call may fail with the runtime. The run does not.
    let _ = tokio::join!(try_run_traced(&mesh, "hello"), crash);

    let trace = collector.trace(has_ended).await;
    let (agent, chats) = (trace.only(RUN), trace.named("chat fake"));
    assert_eq!(agent.attributes["reins.run.ending"], "answered");
    assert_eq!(chats.len(), 2, "one from each process");
    assert!(chats.iter().all(|chat| trace.descends(chat, &agent.id)));
}

#[tokio::test]
async fn a_child_run_is_part_of_its_parents_trace() {
    let (collector, fake) = (Collector::start("grpc").await, Fake::start().await);
    fake.script([Reply::call("delegate", json!({"task": "look it up"})), Reply::text("done")]);
    let mesh = collector.mesh().start().await;
    let resources = "---\n\
        {kind: Model, name: small, api: scripted, script: [{replies: [{text: found}]}]}\n---\n\
        {kind: Agent, name: researcher, model: small}\n---\n\
        {kind: Tool, name: delegate, description: Asks the researcher, agent: researcher, effect: read}\n---\n\
        {kind: Agent, name: assistant, model: main, tools: [delegate]}\n";
    mesh.apply(&(fake.model("main") + resources)).await;
    run_traced(&mesh, "hello").await;

    let trace = collector.trace(has_ended).await;
    let child = trace.only("invoke_agent researcher");
    assert!(trace.descends(child, &trace.only(RUN).id));
    assert!(trace.descends(trace.only("chat small"), &child.id));
}

#[tokio::test]
async fn an_mcp_server_is_given_its_place_in_the_trace() {
    let (collector, fake) = (Collector::start("grpc").await, Fake::start().await);
    fake.script([Reply::call("crm_find", json!({})), Reply::text("done")]);
    fake.on("/mcp", |request| {
        let result = match request.json()["method"].as_str() {
            Some("server/discover") => {
                json!({"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}})
            }
            Some("tools/list") => {
                json!({"tools": [{"name": "find", "inputSchema": {"type": "object"}}]})
            }
            _ => json!({"content": []}),
        };
        let mut reply = json!({"jsonrpc": "2.0", "id": request.json()["id"], "result": result});
        for (key, value) in [
            ("resultType", json!("complete")),
            ("ttlMs", json!(0)),
            ("cacheScope", json!("private")),
        ] {
            reply["result"][key] = value;
        }
        Reply::json(reply)
    });
    let mesh = collector.mesh().start().await;
    let server =
        json!({"kind": "McpServer", "name": "crm", "url": fake.url("/mcp"), "approval": "never"});
    let agent = "{kind: Agent, name: assistant, model: main, tools: [crm_find]}";
    mesh.apply(&format!("{}---\n{server}\n---\n{agent}\n", fake.model("main"))).await;
    run_traced(&mesh, "hello").await;

    let trace = collector
        .trace(|trace| {
            has_ended(trace) && trace.named("reins.v1.ToolExecutorService/ExecuteTool").len() == 2
        })
        .await;
    let call = fake
        .requests("/mcp")
        .into_iter()
        .map(|got| got.json())
        .find(|m| m["method"] == "tools/call")
        .unwrap();
    let sent: Vec<_> =
        call["params"]["_meta"]["traceparent"].as_str().unwrap().split('-').collect();
    assert_eq!(sent[1], TRACE_ID);
    assert!(trace.descends(trace.by_id(sent[2]).unwrap(), &trace.only("execute_tool crm_find").id));
}

#[tokio::test]
async fn without_an_exporter_the_callers_trace_is_passed_on() {
    let (mesh, (fake, resources)) = (Mesh::start().await, one_step("read").await);
    mesh.apply(&resources).await;
    assert_eq!(run_traced(&mesh, "hello").await.trace_id, TRACE_ID);
    let own = mesh.run("assistant", "hello").await.trace_id;
    assert!(own.len() == 32 && own != TRACE_ID, "{own}");

    let requests = fake.requests("/tools/lookup");
    assert_eq!(
        requests[0].header("traceparent").unwrap(),
        format!("00-{TRACE_ID}-{CALLER_SPAN}-01")
    );
    assert!(requests[1].header("traceparent").unwrap().contains(&own));
}

#[tokio::test]
async fn runs_do_not_wait_for_a_collector_that_never_answers() {
    let ((fake, resources), never) = (one_step("read").await, Gate::default());
    let held = Reply::status(200, "").held(&never);
    fake.on("/v1/traces", move |_| held.clone());
    // An export outlasts the test's patience, and a few spans fill the queue behind it.
    let mut mesh = Mesh::builder()
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", fake.url(""))
        .env("OTEL_EXPORTER_OTLP_TIMEOUT", "3600000")
        .env("OTEL_BSP_MAX_QUEUE_SIZE", "4")
        .start()
        .await;
    mesh.apply(&resources).await;
    for _ in 0..5 {
        assert_eq!(mesh.run("assistant", "hello").await.state(), RunState::Succeeded);
        never.reached(1).await;
    }
    mesh.stop().await;
}
