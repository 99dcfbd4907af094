//! Short ways to write prompts and replies.

use std::sync::LazyLock;

use reins_address::{AddressRules, NetworkArgs};
pub use reins_models::{Candidate, Client, FailureKind, Model, Prompt};
pub use reins_proto::v1::ModelApi::{Anthropic, OpenaiChat, OpenaiResponses, Scripted};
pub use reins_proto::v1::{self, Message, ModelApi, Role, ToolCall, ToolOffer, Usage};
pub use serde_json::{Value, json};

pub use crate::server::{Ending, Response, Server};

pub const KEY: &str = "sk-test-0123456789";
pub const APIS: [ModelApi; 3] = [OpenaiChat, OpenaiResponses, Anthropic];
pub const SCHEMA: &str = r#"{"type":"object","properties":{"city":{"type":"string"}}}"#;

pub static TOOLS: LazyLock<[ToolOffer; 1]> = LazyLock::new(|| {
    [ToolOffer { name: "weather".into(), description: "Weather".into(), parameters: SCHEMA.into() }]
});

pub fn schema() -> Value {
    serde_json::from_str(SCHEMA).unwrap()
}

impl Server {
    /// A resource for this server, which is not retried.
    pub fn spec(&self, api: ModelApi) -> v1::Model {
        let (base_url, model) = (format!("{}/v1", self.url), "m".into());
        v1::Model { api: api.into(), base_url, model, max_retries: Some(0), ..Default::default() }
    }

    /// The same, with one retry.
    pub fn retried(&self, api: ModelApi) -> v1::Model {
        v1::Model { max_retries: Some(1), ..self.spec(api) }
    }
}

/// A reply or a failure, with what all attempts consumed.
#[derive(Debug)]
pub struct Counted<T> {
    inner: T,
    pub usage: Usage,
}

pub type Reply = Counted<reins_models::Reply>;
pub type Failure = Counted<reins_models::Failure>;

impl<T> std::ops::Deref for Counted<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.inner
    }
}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.inner.fmt(f)
    }
}

/// A client that may reach the tests' servers.
pub fn client() -> Client {
    let private_networks = vec!["127.0.0.0/8".parse().unwrap()];
    Client::new(AddressRules::new(&NetworkArgs { private_networks }).into())
}

pub fn prompt(messages: &[Message]) -> Prompt<'static> {
    let messages = Vec::from_iter(messages.iter().map(Into::into)).leak();
    Prompt { instructions: "Be brief.", messages, tools: &*TOOLS, ..Prompt::default() }
}

/// Asks models named `model0`, `model1` and so on. Returns the outcome and the deltas.
pub async fn complete(
    specs: &[&v1::Model],
    prompt: &Prompt<'_>,
) -> (Result<Reply, Failure>, Vec<(i32, String)>) {
    // Loading the trust store is slow in a debug build, and each test has its own servers.
    thread_local!(static CLIENT: Client = client());
    let named = |(n, spec): (_, &&_)| Model::new(&format!("model{n}"), spec).unwrap();
    let models: Vec<_> = specs.iter().enumerate().map(named).collect();
    let candidates: Vec<_> =
        models.iter().map(|model| Candidate { model, key: Some(KEY) }).collect();
    let mut deltas = Vec::new();
    let on_text = &mut |attempt, _, text: &str| deltas.push((attempt, text.to_owned()));
    let mut usage = Usage::default();
    let outcome =
        CLIENT.with(Client::clone).complete(&candidates, prompt, &mut usage, on_text).await;
    let outcome = outcome.map(|inner| Counted { inner, usage });
    (outcome.map_err(|inner| Counted { inner, usage }), deltas)
}

pub async fn ask(spec: &v1::Model, messages: &[Message]) -> Result<Reply, Failure> {
    complete(&[spec], &prompt(messages)).await.0
}

pub async fn greet(spec: &v1::Model) -> Result<Reply, Failure> {
    ask(spec, &[user("Hi")]).await
}

/// Greets a model that gives this response every time, and may be retried once.
/// Returns its failure and how often it was asked.
pub async fn failure(api: ModelApi, response: Response) -> (Failure, usize) {
    let server = Server::start([response.header("retry-after-ms", "1")]).await;
    (greet(&server.retried(api)).await.unwrap_err(), server.requests().len())
}

#[track_caller]
pub fn assert_says(text: &str, part: &str) {
    assert!(text.contains(part), "{text:?} lacks {part:?}");
}

pub fn user(text: &str) -> Message {
    Message { role: Role::User.into(), text: text.into(), ..Default::default() }
}

pub fn assistant(text: &str, calls: &[(&str, &str, &str)]) -> Message {
    let call = |&(id, name, arguments): &(&str, &str, &str)| ToolCall {
        id: id.into(),
        name: name.into(),
        arguments: arguments.into(),
    };
    Message {
        role: Role::Assistant.into(),
        tool_calls: calls.iter().map(call).collect(),
        ..user(text)
    }
}

pub fn result(call_id: &str, text: &str) -> Message {
    Message { role: Role::Tool.into(), call_id: call_id.into(), ..user(text) }
}

/// The history once the reply has been added and each of its calls answered.
pub fn after(history: &[Message], reply: &Reply) -> Vec<Message> {
    let results = reply.message.tool_calls.iter().map(|call| result(&call.id, "ok"));
    history.iter().chain([&reply.message]).cloned().chain(results).collect()
}

/// The name and the arguments of each call.
pub fn calls(reply: &Reply) -> Vec<(&str, &str)> {
    reply.message.tool_calls.iter().map(|call| (&*call.name, &*call.arguments)).collect()
}

/// A chunk of a chat completion.
pub fn delta(delta: Value) -> Value {
    json!({"choices": [{"index": 0, "delta": delta, "finish_reason": null}]})
}

pub fn finish(reason: &str) -> Value {
    json!({"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]})
}

/// The events of a reply's text, and those that then end the reply.
pub fn text_events(api: ModelApi, text: &str) -> (Vec<Value>, Vec<Value>) {
    match api {
        OpenaiResponses => (
            vec![json!({"type": "response.output_text.delta", "delta": text})],
            vec![json!({"type": "response.completed", "response": {}})],
        ),
        Anthropic => (
            vec![
                json!({"type": "content_block_start", "index": 0, "content_block": {"type": "text"}}),
                json!({"type": "content_block_delta", "index": 0, "delta": {"text": text}}),
            ],
            vec![json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}})],
        ),
        _ => (vec![delta(json!({"content": text}))], vec![finish("stop")]),
    }
}

/// A whole reply that reports no usage.
pub fn answer(api: ModelApi, text: &str) -> Response {
    let (text, ending) = text_events(api, text);
    Response::events(text.into_iter().chain(ending))
}

/// The start of a reply.
pub fn unfinished(api: ModelApi, text: &str) -> Response {
    Response::events(text_events(api, text).0)
}

/// The same reply in each API: reasoning, text and two calls.
pub fn recorded(api: ModelApi) -> Response {
    Response::stream(match api {
        OpenaiResponses => include_str!("../streams/openai-responses.sse"),
        Anthropic => include_str!("../streams/anthropic.sse"),
        _ => include_str!("../streams/openai-chat.sse"),
    })
}

#[track_caller]
pub fn assert_is_recorded(reply: &Reply) {
    let calls = [("call_a", "weather", r#"{"city":"北京"}"#), ("call_b", "time", "{}")];
    let message = Message { provider_data: None, ..reply.message.clone() };
    assert_eq!(message, assistant("Checking 北京 🌤", &calls));
    let usage = Usage {
        input_tokens: 100,
        output_tokens: 20,
        cache_read_tokens: 60,
        cache_write_tokens: 10,
        reasoning_tokens: 5,
        cost: reply.usage.cost,
    };
    assert_eq!(reply.usage, usage);
}

/// A history with a note, parallel calls and a failed one.
pub fn history() -> Vec<Message> {
    vec![
        Message { note: "Today is 2026-03-04.".into(), ..user("Weather?") },
        assistant("", &[("c1", "weather", r#"{"city":"Rome"}"#), ("c2", "weather", "{}")]),
        result("c1", "Sunny"),
        Message { is_error: true, ..result("c2", "No city") },
        assistant("Sunny.", &[]),
        user("谢谢"),
    ]
}

/// A history with an id from another provider, an invented name and broken arguments.
pub fn spoiled_history() -> Vec<Message> {
    let id = format!("functions.weather:{}", "0".repeat(60));
    vec![
        user("Hi"),
        assistant("", &[(&id, "get weather.天气", r#"{"city": "Ro"#)]),
        result(&id, "?"),
    ]
}
