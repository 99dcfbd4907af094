//! A response as a chat completion, whole or in chunks.

use reins_mesh::error;
use reins_proto::v1::{Ending, Usage};
use serde::Serialize;
use serde_json::{Value, json};
use tonic::{Code, Status};

use crate::protocol::openai::error::to_json;
use crate::protocol::openai::output::{Change, Item, Outcome, Output, Phase, failure_code};
use crate::protocol::openai::sse::{Events, put_data};

pub(super) fn completion(output: &Output) -> Result<Value, Status> {
    let messages = output.items.iter().filter_map(|item| match item {
        Item::Message { text, phase, .. } => Some((text.as_str(), *phase)),
        _ => None,
    });
    // What the model said on the way is left out, unless there is no answer yet.
    let content = match messages.clone().rfind(|(_, phase)| *phase != Phase::Commentary) {
        Some((answer, _)) if output.waiting.is_empty() => answer.to_owned(),
        _ => Vec::from_iter(messages.map(|(text, _)| text)).join("\n\n"),
    };
    let mut message = json!({"role": "assistant", "content": content, "refusal": null});
    let calls = Vec::from_iter(output.items.iter().filter_map(function_call));
    if is_refusal(output) && !content.is_empty() {
        message["refusal"] = message["content"].take();
    }
    if !calls.is_empty() {
        if content.is_empty() {
            message["content"] = Value::Null;
        }
        message["tool_calls"] = calls.into();
    }
    let choice = json!({"index": 0, "message": message, "logprobs": null, "finish_reason": finish_reason(output)?});
    Ok(json!({
        "id": id(output),
        "object": "chat.completion",
        "created": output.created_at,
        "model": output.spec.agent,
        "choices": [choice],
        "usage": usage(output.usage),
    }))
}

/// A client that has asked for JSON parses any content, so it is told of a wait as of a refusal.
fn is_refusal(output: &Output) -> bool {
    !output.spec.output_schema.is_empty() && !output.waiting.is_empty()
}

fn id(output: &Output) -> String {
    format!("chatcmpl-{}-{}", output.id.run_id, output.id.after)
}

fn function_call(item: &Item) -> Option<Value> {
    let Item::Function { call_id, name, arguments, .. } = item else { return None };
    Some(
        json!({"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}),
    )
}

/// This API has no way to say that a run has failed, except as an error.
fn finish_reason(output: &Output) -> Result<&'static str, Status> {
    let run_id = &output.id.run_id;
    match &output.outcome {
        Some(Outcome::Incomplete("max_output_tokens")) => Ok("length"),
        Some(Outcome::Incomplete(reason)) => Ok(reason),
        Some(Outcome::Cancelled) => Err(error::status(
            Code::FailedPrecondition,
            "CANCELLED",
            format!("the run {run_id} was cancelled"),
        )),
        Some(Outcome::Failed { ending, message }) => {
            let code = match ending {
                Ending::TenantBudget | Ending::UserBudget => Code::ResourceExhausted,
                Ending::ModelError | Ending::ServiceError | Ending::CrashLoop => Code::Internal,
                _ => Code::FailedPrecondition,
            };
            Err(error::status(
                code,
                &failure_code(*ending),
                format!("the run {run_id} failed: {message}"),
            ))
        }
        _ if output.items.iter().any(|item| matches!(item, Item::Function { .. })) => {
            Ok("tool_calls")
        }
        _ => Ok("stop"),
    }
}

fn usage(usage: Usage) -> Value {
    json!({
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.tokens(),
        "prompt_tokens_details": {"cached_tokens": usage.cache_read_tokens},
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
    })
}

#[derive(Default)]
pub(super) struct Chunks {
    has_usage: bool,
    id: String,
    has_text: bool,
    calls: usize,
}

#[derive(Serialize)]
struct Chunk<'a, D> {
    id: &'a str,
    object: &'static str,
    created: i64,
    model: &'a str,
    choices: &'a [Choice<'a, D>],
    #[serde(skip_serializing_if = "Option::is_none")]
    usage: Option<Value>,
}

#[derive(Serialize)]
struct Choice<'a, D> {
    index: u8,
    delta: D,
    finish_reason: Option<&'a str>,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum Text<'a> {
    Content(&'a str),
    ReasoningContent(&'a str),
    Refusal(&'a str),
}

impl Chunks {
    pub fn new(has_usage: bool) -> Self {
        Self { has_usage, ..Self::default() }
    }

    fn put(
        &self,
        out: &mut Vec<u8>,
        output: &Output,
        delta: impl Serialize,
        finish_reason: Option<&str>,
    ) {
        put_data(out, &self.chunk(output, &[Choice { index: 0, delta, finish_reason }]));
    }

    fn chunk<'a, D>(&'a self, output: &'a Output, choices: &'a [Choice<'a, D>]) -> Chunk<'a, D> {
        let (created, model) = (output.created_at, &output.spec.agent);
        Chunk {
            id: &self.id,
            object: "chat.completion.chunk",
            created,
            model,
            choices,
            usage: None,
        }
    }
}

impl Events for Chunks {
    fn change(&mut self, out: &mut Vec<u8>, output: &Output, change: Change) {
        match change {
            Change::Began => {
                self.id = id(output);
                self.put(out, output, json!({"role": "assistant", "content": ""}), None);
            }
            Change::Opened(index) => match &output.items[index] {
                Item::Message { .. } if self.has_text => {
                    self.put(out, output, Text::Content("\n\n"), None)
                }
                Item::Message { .. } => self.has_text = true,
                item => {
                    let Some(mut call) = function_call(item) else { return };
                    call["index"] = self.calls.into();
                    self.calls += 1;
                    self.put(out, output, json!({"tool_calls": [call]}), None);
                }
            },
            Change::Grew(index, text) => match output.items[index] {
                Item::Reasoning { .. } => {
                    self.put(out, output, Text::ReasoningContent(&text), None)
                }
                _ if is_refusal(output) => self.put(out, output, Text::Refusal(&text), None),
                _ => self.put(out, output, Text::Content(&text), None),
            },
            Change::Closed(_) => {}
            Change::Ended => match finish_reason(output) {
                Ok(reason) => {
                    self.put(out, output, json!({}), Some(reason));
                    if self.has_usage {
                        put_data(
                            out,
                            &Chunk {
                                usage: Some(usage(output.usage)),
                                ..self.chunk::<()>(output, &[])
                            },
                        );
                    }
                    out.extend_from_slice(b"data: [DONE]\n\n");
                }
                Err(status) => self.error(out, output, &status),
            },
        }
    }

    fn error(&mut self, out: &mut Vec<u8>, _: &Output, status: &Status) {
        put_data(out, &json!({"error": to_json(status, true)}));
    }
}
