//! The span and the metrics of each attempt to call a model.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use reins_proto::v1::RunState;
use serde_json::{Value, json};

use super::collector::Collector;
use super::run_traced;
use crate::support::*;

const AGENT: &str = "---\n{kind: Agent, name: assistant, model: main}\n";

fn stream(events: &[Value]) -> Reply {
    let body: String = events.iter().map(|event| format!("data: {event}\n\n")).collect();
    Reply::status(200, body).header("content-type", "text/event-stream")
}

#[tokio::test]
async fn each_attempt_has_its_span_and_is_counted_with_its_tokens_and_cost() {
    let (collector, fake) = (Collector::start("grpc").await, Fake::start().await);
    let answer = stream(&[
        // Azure begins with a chunk that names nothing.
        json!({"id": "", "model": "", "choices": []}),
        json!({
            "id": "chatcmpl-7",
            "model": "fake-0301",
            "choices": [{"index": 0, "delta": {"content": "done"}, "finish_reason": "stop"}],
        }),
        json!({"choices": [], "usage": {
            "prompt_tokens": 1000,
            "completion_tokens": 50,
            "prompt_tokens_details": {"cached_tokens": 600},
            "completion_tokens_details": {"reasoning_tokens": 20},
        }}),
    ]);
    let refusal = Reply::status(429, "slow down").header("retry-after", "0");
    let first = AtomicBool::new(true);
    fake.on_model(
        move |_| if first.swap(false, Relaxed) { refusal.clone() } else { answer.clone() },
    );
    let mesh = collector.mesh().start().await;
    let prices = "prices: {input: 1000, cache_read: 500, output: 6000}\n";
    mesh.apply(&(fake.model("main") + prices + AGENT)).await;
    assert_eq!(run_traced(&mesh, "hello").await.state(), RunState::Succeeded);

    let trace = collector.trace(|trace| trace.named("chat fake").len() == 2).await;
    let [throttled, answered] = trace.named("chat fake")[..] else { unreachable!() };
    assert!(throttled.failed && !answered.failed);
    assert_eq!(throttled.attributes["error.type"], "throttled");
    for key in ["gen_ai.conversation.id", "gen_ai.request.stream", "gen_ai.response.finish_reasons"]
    {
        assert!(throttled.attributes.contains_key(key), "{key}");
    }
    for (key, value) in [
        ("gen_ai.operation.name", "chat"),
        ("gen_ai.provider.name", "openai"),
        ("gen_ai.request.model", "fake"),
        ("server.address", "127.0.0.1"),
        ("gen_ai.response.id", "chatcmpl-7"),
        ("gen_ai.response.model", "fake-0301"),
        ("gen_ai.usage.input_tokens", "1000"),
        ("gen_ai.usage.output_tokens", "50"),
        ("gen_ai.usage.cache_read.input_tokens", "600"),
        ("gen_ai.usage.reasoning.output_tokens", "20"),
    ] {
        assert_eq!(answered.attributes[key], value, "{key}");
    }
    assert!(answered.attributes["gen_ai.response.finish_reasons"].contains("stop"));

    let exported = mesh.scrape("runtime", "/metrics").await;
    for (name, labels, expected) in [
        ("calls_total", r#",outcome="throttled""#, 1.0),
        ("calls_total", r#",outcome="ok""#, 1.0),
        ("call_duration_seconds_count", "", 2.0),
        ("first_token_seconds_count", "", 1.0),
        ("tokens_total", r#",type="input""#, 1000.0),
        ("tokens_total", r#",type="cache_read""#, 600.0),
        ("tokens_total", r#",type="output""#, 50.0),
        ("cost_total", "", 0.4 + 0.3 + 0.3),
    ] {
        let series = format!(r#"reins_model_{name}{{component="runtime",model="main"{labels}}} "#);
        let value = exported.lines().find_map(|line| line.strip_prefix(&series)?.parse().ok());
        let is_close = |value: f64| (value - expected).abs() < 1e-9;
        assert!(value.is_some_and(is_close), "{series}is not {expected} in:\n{exported}");
    }
}

#[tokio::test]
async fn a_reply_from_anthropic_is_named_by_its_first_event() {
    let (collector, fake) = (Collector::start("grpc").await, Fake::start().await);
    let message = json!({"id": "msg_7", "model": "fake-0301", "usage": {"input_tokens": 9}});
    let answer = stream(&[
        json!({"type": "message_start", "message": message}),
        json!({"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": "done"}}),
        json!({"type": "content_block_stop", "index": 0}),
        json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}}),
        json!({"type": "message_stop"}),
    ]);
    fake.on("/v1/messages", move |_| answer.clone());
    let mesh = collector.mesh().start().await;
    mesh.apply(&(fake.model("main").replace("openai-chat", "anthropic") + AGENT)).await;
    assert_eq!(run_traced(&mesh, "hello").await.output, "done");

    let trace = collector.trace(|trace| !trace.named("chat fake").is_empty()).await;
    let attributes = &trace.only("chat fake").attributes;
    let names = ["gen_ai.provider.name", "gen_ai.response.id", "gen_ai.response.model"];
    assert_eq!(names.map(|key| &*attributes[key]), ["anthropic", "msg_7", "fake-0301"]);
}

#[tokio::test]
async fn a_call_to_an_embedding_endpoint_has_a_span_that_names_its_server() {
    let (collector, fake) = (Collector::start("grpc").await, Fake::start().await);
    fake.on("/v1/embeddings", |_| Reply::json(json!({"data": [{"embedding": [1, 0]}]})));
    fake.script([Reply::call("remember", json!({"text": "Ann likes tea"})), Reply::text("Noted")]);
    let mesh = collector.mesh().env("REINS_EMBEDDING_URL", fake.url("/v1"));
    let mesh = mesh.env("REINS_EMBEDDING_MODEL", "small").start().await;
    mesh.apply(&(fake.model("main") + &AGENT.replace('}', ", tools: [remember]}"))).await;
    run_traced(&mesh, "I like tea").await;

    let trace = collector.trace(|trace| !trace.named("embeddings small").is_empty()).await;
    let attributes = &trace.named("embeddings small")[0].attributes;
    let keys = ["gen_ai.operation.name", "gen_ai.provider.name", "server.address", "server.port"];
    let port = fake.address.port().to_string();
    assert_eq!(keys.map(|key| &attributes[key]), ["embeddings", "openai", "127.0.0.1", &port]);
}
