//! Spans that follow OpenTelemetry's conventions for generative AI.
//!
//! The conventions are still in development, so their names are spelled out here, in one place.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use opentelemetry::Value;
use opentelemetry_sdk::trace::SpanData;
use tracing::{Span, info_span};
use tracing_opentelemetry::OpenTelemetrySpanExt;
use uuid::Uuid;

use crate::shorten::shorten;
use crate::{export, trace, unknown_setting, variable};

/// The provider's id of a reply.
pub const RESPONSE_ID: &str = "gen_ai.response.id";
/// The model that answered.
pub const RESPONSE_MODEL: &str = "gen_ai.response.model";
/// All prompt tokens.
pub const INPUT_TOKENS: &str = "gen_ai.usage.input_tokens";
/// All reply tokens.
pub const OUTPUT_TOKENS: &str = "gen_ai.usage.output_tokens";
/// Prompt tokens read from the provider's cache.
pub const CACHE_READ_TOKENS: &str = "gen_ai.usage.cache_read.input_tokens";
/// Prompt tokens written to the provider's cache.
pub const CACHE_WRITE_TOKENS: &str = "gen_ai.usage.cache_write.input_tokens";
/// Reply tokens spent on reasoning.
pub const REASONING_TOKENS: &str = "gen_ai.usage.reasoning.output_tokens";
/// Content: the messages sent to a model, as JSON.
pub const INPUT_MESSAGES: &str = "gen_ai.input.messages";
/// Content: a model's reply, as JSON.
pub const OUTPUT_MESSAGES: &str = "gen_ai.output.messages";
/// Content: the system prompt, as JSON.
pub const SYSTEM_INSTRUCTIONS: &str = "gen_ai.system_instructions";
/// Content: a tool call's arguments.
pub const TOOL_ARGUMENTS: &str = "gen_ai.tool.call.arguments";
/// Content: a tool call's result.
pub const TOOL_RESULT: &str = "gen_ai.tool.call.result";

const CONVERSATION_ID: &str = "gen_ai.conversation.id";
const FINISH_REASONS: &str = "gen_ai.response.finish_reasons";
const RUN_CREATED: &str = "reins.run.created";
const RUN_ENDING: &str = "reins.run.ending";

const CONTENT_SWITCH: &str = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT";
/// Keeps the queue of spans small.
const MAX_CONTENT_BYTES: usize = 16 * 1024;

static CAPTURE_CONTENT: AtomicBool = AtomicBool::new(false);

/// What the span of a run is made from.
pub struct Run<'a> {
    /// The run's id.
    pub id: &'a str,
    /// The run's tenant.
    pub tenant: &'a str,
    /// The agent's name.
    pub agent: &'a str,
    /// The conversation's id, or empty.
    pub conversation: &'a str,
    /// What [`trace::current`] gave when the run was accepted.
    pub traceparent: &'a str,
    /// When the run was accepted, in milliseconds since the Unix epoch.
    pub create_time: i64,
}

/// The span of a run. Make it anew whenever the run starts, wakes or is taken over.
///
/// A run outlives processes, and a span does not. So the span's id derives from the run's, and
/// it is exported once, from the run's creation on, by the process that calls [`end_run`].
pub fn invoke_agent(run: &Run<'_>) -> Span {
    let span = info_span!(
        parent: None,
        "invoke_agent",
        otel.name = %format_args!("invoke_agent {}", run.agent),
        gen_ai.operation.name = "invoke_agent",
        gen_ai.agent.name = run.agent,
        tenant = run.tenant,
        run_id = run.id,
    );
    trace::set_parent(&span, run.traceparent);
    if trace::exporting() {
        span.set_attribute(RUN_CREATED, run.create_time);
        set_conversation(&span, run.conversation);
        let (_, id) = Uuid::new_v5(&Uuid::NAMESPACE_OID, run.id.as_bytes()).as_u64_pair();
        export::with_span_id(id.into(), || drop(span.context()));
    }
    span
}

/// Records how a run ended, on its span from [`invoke_agent`].
pub fn end_run(span: &Span, ending: &str) {
    set_text(span, RUN_ENDING, ending);
}

/// Backdates the span of a run that has ended. False for one that has not, which is dropped.
pub(crate) fn complete_run_span(span: &mut SpanData) -> bool {
    let position = |key| span.attributes.iter().position(|pair| pair.key.as_str() == key);
    let Some(created) = position(RUN_CREATED) else { return true };
    let ended = position(RUN_ENDING).is_some();
    if let Value::I64(millis) = span.attributes.remove(created).value {
        let created = SystemTime::UNIX_EPOCH + Duration::from_millis(millis.unsigned_abs());
        span.start_time = span.start_time.min(created);
    }
    ended
}

/// The span of one call to a model. `provider` is a name such as `openai` or `anthropic`.
pub fn chat(provider: &str, model: &str) -> Span {
    info_span!(
        "chat",
        otel.name = %format_args!("chat {model}"),
        otel.kind = "client",
        gen_ai.operation.name = "chat",
        gen_ai.provider.name = provider,
        gen_ai.request.model = model,
        gen_ai.request.stream = true,
    )
}

/// The span of one call to a tool.
pub fn execute_tool(tool: &str, call_id: &str) -> Span {
    info_span!(
        "execute_tool",
        otel.name = %format_args!("execute_tool {tool}"),
        gen_ai.operation.name = "execute_tool",
        gen_ai.tool.name = tool,
        gen_ai.tool.call.id = call_id,
    )
}

/// The span of computing embeddings.
pub fn embeddings(provider: &str, model: &str) -> Span {
    info_span!(
        "embeddings",
        otel.name = %format_args!("embeddings {model}"),
        otel.kind = "client",
        gen_ai.operation.name = "embeddings",
        gen_ai.provider.name = provider,
        gen_ai.request.model = model,
    )
}

/// The span of a search in `source`, such as `memories` or `tools`.
pub fn retrieval(source: &str) -> Span {
    info_span!(
        "retrieval",
        otel.name = %format_args!("retrieval {source}"),
        gen_ai.operation.name = "retrieval",
        gen_ai.data_source.id = source,
    )
}

/// Sets an attribute that is not content.
pub fn set_text(span: &Span, key: &'static str, value: &str) {
    if trace::exporting() {
        span.set_attribute(key, value.to_owned());
    }
}

/// Sets the conversation's id, unless it is empty.
pub fn set_conversation(span: &Span, id: &str) {
    if !id.is_empty() {
        set_text(span, CONVERSATION_ID, id);
    }
}

/// Sets where a model is served.
pub fn set_server(span: &Span, host: Option<&str>, port: Option<u16>) {
    set_text(span, "server.address", host.unwrap_or_default());
    set_count(span, "server.port", port.unwrap_or_default().into());
}

/// Sets a count, such as [`INPUT_TOKENS`].
pub fn set_count(span: &Span, key: &'static str, value: i64) {
    if trace::exporting() {
        span.set_attribute(key, value);
    }
}

/// Sets why a model stopped, such as `stop` or `tool_call`.
pub fn set_finish_reason(span: &Span, reason: &str) {
    if trace::exporting() {
        let reasons = vec![opentelemetry::StringValue::from(reason.to_owned())];
        span.set_attribute(FINISH_REASONS, Value::Array(reasons.into()));
    }
}

/// Sets an attribute that holds content. `content` is called only if the operator has opted in.
pub fn set_content(span: &Span, key: &'static str, content: impl FnOnce() -> String) {
    if capture_content() {
        span.set_attribute(key, shorten(content(), MAX_CONTENT_BYTES));
    }
}

/// Whether prompts, replies, arguments and results go into spans.
pub fn capture_content() -> bool {
    trace::exporting() && CAPTURE_CONTENT.load(Relaxed)
}

pub(crate) fn read_content_switch() {
    let capture = match variable(CONTENT_SWITCH).map(|v| v.to_ascii_uppercase()).as_deref() {
        None | Some("NO_CONTENT" | "EVENT_ONLY" | "FALSE") => false,
        Some("SPAN_ONLY" | "SPAN_AND_EVENT" | "TRUE") => true,
        Some(other) => {
            unknown_setting(CONTENT_SWITCH, other, "NO_CONTENT");
            false
        }
    };
    CAPTURE_CONTENT.store(capture, Relaxed);
}
