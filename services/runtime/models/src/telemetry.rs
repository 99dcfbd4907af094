//! The span and the metrics of one attempt.

use std::time::{Duration, Instant};

use reins_proto::v1::{Role, Usage};
use reins_telemetry::metrics::{Counter, Histogram, SECONDS};
use reins_telemetry::{genai, trace};
use serde_json::{Value, json};
use tracing::Span;

use crate::Message;
use crate::api::Api;
use crate::attempt::Outcome;
use crate::endpoint::Endpoint;
use crate::fault::{Fault, Next, Wait};
use crate::model::Backend;
use crate::{FailureKind, Model, Prompt};

static CALLS: Counter<2> =
    Counter::new("reins_model_calls_total", "Attempts to call a model.", ["model", "outcome"]);
static DURATION: Histogram<1> = Histogram::new(
    "reins_model_call_duration_seconds",
    "How long an attempt to call a model took.",
    ["model"],
    SECONDS,
);
static FIRST_TOKEN: Histogram<1> = Histogram::new(
    "reins_model_first_token_seconds",
    "How long a model took to send the first part of a reply.",
    ["model"],
    SECONDS,
);
static TOKENS: Counter<2> = Counter::new(
    "reins_model_tokens_total",
    "Tokens consumed. Those read from the cache are part of the input.",
    ["model", "type"],
);
static COST: Counter<1> = Counter::new(
    "reins_model_cost_total",
    "Cost of model calls, at the Models' prices.",
    ["model"],
);

const MAX_NAME_BYTES: usize = 256;

pub(crate) struct Observation {
    pub span: Span,
    start: Instant,
}

impl Observation {
    pub fn start(model: &Model, prompt: &Prompt<'_>) -> Observation {
        let span = match &model.backend {
            Backend::Server(endpoint) => genai::chat(provider(endpoint), &endpoint.model),
            Backend::Script(_) => genai::chat("scripted", model.name()),
        };
        if let Some(url) = model.url() {
            genai::set_server(&span, url.host_str(), url.port_or_known_default());
        }
        genai::set_conversation(&span, prompt.conversation_id);
        genai::set_content(&span, genai::SYSTEM_INSTRUCTIONS, || {
            json!([{"type": "text", "content": prompt.instructions}]).to_string()
        });
        genai::set_content(&span, genai::INPUT_MESSAGES, || {
            // The spans of earlier steps hold the rest.
            let mut steps = prompt.messages.rsplit(|message| message.role == Role::Assistant);
            Value::from_iter(steps.next().unwrap_or_default().iter().map(content)).to_string()
        });
        Observation { span, start: Instant::now() }
    }

    pub fn count(&self, model: &Model, usage: &Usage) {
        let (span, name) = (&self.span, model.name());
        TOKENS.add([name, "input"], usage.input_tokens as f64);
        TOKENS.add([name, "output"], usage.output_tokens as f64);
        TOKENS.add([name, "cache_read"], usage.cache_read_tokens as f64);
        COST.add([name], usage.cost);
        genai::set_count(span, genai::INPUT_TOKENS, usage.input_tokens);
        genai::set_count(span, genai::OUTPUT_TOKENS, usage.output_tokens);
        genai::set_count(span, genai::CACHE_READ_TOKENS, usage.cache_read_tokens);
        genai::set_count(span, genai::CACHE_WRITE_TOKENS, usage.cache_write_tokens);
        genai::set_count(span, genai::REASONING_TOKENS, usage.reasoning_tokens);
    }

    pub fn end(&self, model: &Model, outcome: &Outcome, first_token: Duration) {
        let (span, name) = (&self.span, model.name());
        DURATION.observe_duration([name], self.start.elapsed());
        match outcome {
            Ok(message) => {
                CALLS.inc([name, "ok"]);
                FIRST_TOKEN.observe_duration([name], first_token);
                let reason = if message.tool_calls.is_empty() { "stop" } else { "tool_call" };
                genai::set_finish_reason(span, reason);
                genai::set_content(span, genai::OUTPUT_MESSAGES, || {
                    let mut message = content(&message.into());
                    message["finish_reason"] = reason.into();
                    json!([message]).to_string()
                });
            }
            Err((fault, explanation)) => {
                let class = class(fault);
                CALLS.inc([name, class]);
                genai::set_finish_reason(span, finish_reason(fault));
                trace::fail(span, class, explanation);
                // The explanation may quote the prompt, so it stays with the run.
                tracing::warn!(parent: span, model = name, outcome = class, "a model call failed");
            }
        }
    }
}

/// Puts the provider's id of a reply, and the model that it names, on the attempt's span. Returns
/// whether later events need not be looked at.
pub(crate) fn identify_reply(event: &str) -> bool {
    if !trace::exporting() {
        return true;
    }
    let event: Value = serde_json::from_str(event).unwrap_or_default();
    // Anthropic and the Responses API wrap the reply in their first event.
    let reply = event.get("message").or(event.get("response")).unwrap_or(&event);
    let name =
        |key: &str| reply[key].as_str().filter(|it| (1..=MAX_NAME_BYTES).contains(&it.len()));
    let Some(id) = name("id") else { return false };
    let span = Span::current();
    genai::set_text(&span, genai::RESPONSE_ID, id);
    if let Some(model) = name("model") {
        genai::set_text(&span, genai::RESPONSE_MODEL, model);
    }
    true
}

fn provider(endpoint: &Endpoint) -> &'static str {
    let by_protocol = if endpoint.api == Api::Anthropic { "anthropic" } else { "openai" };
    endpoint.profile.provider.unwrap_or(by_protocol)
}

fn finish_reason(fault: &Fault) -> &'static str {
    match fault.next {
        Next::End(FailureKind::OutputLimit) => "length",
        Next::End(FailureKind::Refused) => "content_filter",
        _ => "error",
    }
}

fn class(fault: &Fault) -> &'static str {
    match fault.next {
        Next::Retry(Wait::Longer | Wait::For(_)) => "throttled",
        Next::Retry(_) => "unavailable",
        Next::Repair(_) | Next::FallBack | Next::End(FailureKind::Failed) => "rejected",
        Next::End(FailureKind::Overflow) => "overflow",
        Next::End(FailureKind::Refused) => "refused",
        Next::End(FailureKind::OutputLimit) => "output_limit",
    }
}

/// A message in the conventions' shape.
fn content(message: &Message) -> Value {
    if message.role == Role::Tool {
        let part = json!({"type": "tool_call_response", "id": message.call_id, "response": message.content.text()});
        return json!({"role": "tool", "parts": [part]});
    }
    let texts =
        [message.note.text(), message.content.text()].into_iter().filter(|text| !text.is_empty());
    let texts = texts.map(|text| json!({"type": "text", "content": text}));
    let calls = message.tool_calls.iter().map(|call| {
        json!({"type": "tool_call", "id": call.id, "name": call.name, "arguments": call.arguments})
    });
    let role = if message.role == Role::Assistant { "assistant" } else { "user" };
    json!({"role": role, "parts": Value::from_iter(texts.chain(calls))})
}
