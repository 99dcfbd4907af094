//! What the fake server answers: a model's streamed reply, or any HTTP response.

use std::convert::Infallible;

use axum::body::Body;
use axum::response::Response;
use serde_json::{Value, json};

use super::Gate;

#[derive(Clone)]
pub struct Reply {
    status: u16,
    headers: Vec<(String, String)>,
    chunks: Vec<String>,
    /// Sent after the chunks, as they are.
    bytes: Vec<u8>,
    /// A gate, and the number of chunks that are sent before it.
    gate: Option<(Gate, usize)>,
}

/// Replaced as the reply is sent, so that no two calls have the same id.
const CALL_ID: &str = "{call-id}";

impl Reply {
    /// Any response.
    pub fn status(status: u16, body: impl Into<String>) -> Self {
        Self {
            status,
            headers: Vec::new(),
            chunks: vec![body.into()],
            bytes: Vec::new(),
            gate: None,
        }
    }

    /// A tool's result that is a file.
    pub fn bytes(bytes: Vec<u8>) -> Self {
        Self { bytes, ..Self::status(200, "") }
    }

    /// A tool's result.
    pub fn json(body: Value) -> Self {
        Self::status(200, body.to_string()).header("content-type", "application/json")
    }

    /// A model's answer, streamed a word at a time.
    pub fn text(text: &str) -> Self {
        Self::pieces(text.split_inclusive(' '))
    }

    /// A model's answer, streamed in exactly these pieces.
    pub fn pieces<'a>(pieces: impl IntoIterator<Item = &'a str>) -> Self {
        Self::stream(pieces.into_iter().map(|piece| json!({"content": piece})), "stop")
    }

    /// A model's answer, after its reasoning.
    pub fn reasoned(reasoning: &str, text: &str) -> Self {
        let thoughts =
            reasoning.split_inclusive(' ').map(|word| json!({"reasoning_content": word}));
        Self::stream(thoughts.chain([json!({"content": text})]), "stop")
    }

    /// A model's call of one tool.
    pub fn call(tool: &str, arguments: Value) -> Self {
        Self::calls([(tool, arguments)])
    }

    /// A model's parallel calls. Arguments that are a JSON string are sent as that raw text.
    pub fn calls<'a>(calls: impl IntoIterator<Item = (&'a str, Value)>) -> Self {
        let deltas = calls.into_iter().enumerate().map(|(index, (name, arguments))| {
            let arguments = arguments.as_str().map_or_else(|| arguments.to_string(), Into::into);
            let function = json!({"name": name, "arguments": arguments});
            json!({"tool_calls": [{"index": index, "id": CALL_ID, "type": "function", "function": function}]})
        });
        Self::stream(deltas, "tool_calls")
    }

    /// Each reply reports 100 input tokens and 10 output tokens.
    fn stream(deltas: impl Iterator<Item = Value>, finish_reason: &str) -> Self {
        let usage = json!({"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110});
        let events =
            deltas.map(|delta| json!({"choices": [{"index": 0, "delta": delta}]})).chain([
                json!({"choices": [{"index": 0, "delta": {}, "finish_reason": finish_reason}]}),
                json!({"choices": [], "usage": usage}),
            ]);
        let chunks = events.map(|event| format!("data: {event}\n\n"));
        let chunks = chunks.chain(["data: [DONE]\n\n".into()]).collect();
        Self { chunks, ..Self::status(200, "") }.header("content-type", "text/event-stream")
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// Sends nothing until the gate opens.
    pub fn held(self, gate: &Gate) -> Self {
        self.held_after(0, gate)
    }

    /// Sends this many pieces, and the rest when the gate opens.
    pub fn held_after(mut self, pieces: usize, gate: &Gate) -> Self {
        self.gate = Some((gate.clone(), pieces));
        self
    }

    /// Ends the stream after this many pieces.
    pub fn cut_after(mut self, pieces: usize) -> Self {
        self.chunks.truncate(pieces);
        self
    }

    pub(super) async fn send(self) -> Response {
        let Self { status, headers, chunks, bytes, mut gate } = self;
        if let Some((gate, _)) = gate.take_if(|(_, after)| *after == 0) {
            gate.pass().await;
        }
        let body = async_stream::stream! {
            for (sent, chunk) in chunks.into_iter().enumerate() {
                if let Some((gate, _)) = gate.take_if(|(_, after)| *after == sent) {
                    gate.pass().await;
                }
                let id = format!("call_{}", uuid::Uuid::new_v4().simple());
                yield Ok::<_, Infallible>(chunk.replace(CALL_ID, &id).into_bytes());
            }
            yield Ok(bytes);
        };
        let mut response = Response::builder().status(status);
        for (name, value) in headers {
            response = response.header(name, value);
        }
        response.body(Body::from_stream(body)).unwrap()
    }
}
