//! The body of `POST /chat/completions`.

use std::borrow::Cow;

use reins_proto::v1::Role;
use serde::Serialize;
use serde_json::value::RawValue;

use super::Echo;
use crate::api::history::{self, Call};
use crate::api::{Api, Request};
use crate::fault::Repair;
use crate::json::{self, Array};

/// What Gemini takes in place of a signature on a call that it did not make.
const NO_SIGNATURE: &str = r#"{"google":{"thought_signature":"skip_thought_signature_validator"}}"#;

pub(super) fn body(request: &Request<'_>) -> serde_json::Result<Vec<u8>> {
    let Request { endpoint, prompt, .. } = request;
    let system = (!prompt.instructions.is_empty())
        .then_some(Message::System { content: prompt.instructions });
    let messages = system.into_iter().chain(prompt.messages.iter().map(|m| message(request, m)));
    let tools = prompt.tools.iter().map(|tool| Tool {
        function: Function {
            name: &tool.name,
            description: &tool.description,
            parameters: history::schema(tool),
        },
    });

    let mut body = request.body()?;
    body.field("stream_options", StreamOptions { include_usage: true })?;
    body.optional(endpoint.output_limit_field, request.output_limit)?;
    body.optional("reasoning_effort", endpoint.reasoning_effort.as_ref())?;
    body.optional("tools", (!prompt.tools.is_empty()).then_some(Array(tools)))?;
    body.field("messages", Array(messages))?;
    body.finish()
}

fn message<'a>(request: &Request<'a>, message: &'a crate::Message) -> Message<'a> {
    match message.role {
        Role::User | Role::Unspecified => Message::User { content: history::user_text(message) },
        Role::Assistant => assistant(request, message),
        Role::Tool => Message::Tool {
            tool_call_id: history::id(Api::Chat, &message.call_id),
            content: message.content.text(),
        },
    }
}

fn assistant<'a>(request: &Request<'a>, message: &'a crate::Message) -> Message<'a> {
    let mut echo = request.echo::<Echo<&RawValue>>(message).unwrap_or(Echo::NONE);
    let mut extras = echo.calls.take().unwrap_or_default();
    match request.repair {
        // A space is the least that DeepSeek accepts.
        Some(Repair::FillReasoning) if echo.reasoning_content.is_none() => {
            echo.reasoning_content = serde_json::from_str(r#"" ""#).ok();
        }
        // Gemini signs only the first call of a step.
        Some(Repair::FillSignatures) if extras.is_empty() => {
            extras.push(json::object(NO_SIGNATURE))
        }
        _ => {}
    }
    let calls = message.tool_calls.iter().enumerate().map(|(position, call)| {
        let Call { id, name, arguments } = Call::new(Api::Chat, call);
        let extra_content = extras.get(position).copied().flatten();
        ToolCall { id, function: Invocation { name, arguments }, extra_content }
    });
    let only_calls = message.content.text().is_empty() && !message.tool_calls.is_empty();
    Message::Assistant {
        content: (!only_calls).then_some(message.content.text()),
        tool_calls: calls.collect(),
        echo,
    }
}

#[derive(Clone, Serialize)]
#[serde(tag = "role", rename_all = "lowercase")]
enum Message<'a> {
    System {
        content: &'a str,
    },
    User {
        content: Cow<'a, str>,
    },
    Assistant {
        content: Option<&'a str>,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        tool_calls: Vec<ToolCall<'a>>,
        #[serde(flatten)]
        echo: Echo<&'a RawValue>,
    },
    Tool {
        tool_call_id: Cow<'a, str>,
        content: &'a str,
    },
}

#[derive(Clone, Serialize)]
#[serde(tag = "type", rename = "function")]
struct ToolCall<'a> {
    id: Cow<'a, str>,
    function: Invocation<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    extra_content: Option<&'a RawValue>,
}

#[derive(Clone, Serialize)]
struct Invocation<'a> {
    name: Cow<'a, str>,
    #[serde(serialize_with = "json::as_string")]
    arguments: Cow<'a, RawValue>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
struct Tool<'a> {
    function: Function<'a>,
}

#[derive(Serialize)]
struct Function<'a> {
    name: &'a str,
    description: &'a str,
    parameters: Cow<'a, RawValue>,
}

#[derive(Serialize)]
struct StreamOptions {
    include_usage: bool,
}
