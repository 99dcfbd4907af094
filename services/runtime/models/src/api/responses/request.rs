//! The body of `POST /responses`.

use std::borrow::Cow;
use std::sync::Arc;

use reins_proto::v1::Role;
use serde::Serialize;
use serde_json::value::RawValue;

use crate::Message;
use crate::api::history::{self, Call};
use crate::api::parts::{DETAIL, Encoded, Part, TextOr};
use crate::api::transcript::{Fingerprint, Transcript};
use crate::api::{Api, Request};
use crate::json::{self, Array};
use crate::quirks::Quirk;

pub(super) fn body(request: &Request<'_>) -> serde_json::Result<Vec<u8>> {
    let Request { endpoint, prompt, .. } = request;
    let mut input = Vec::with_capacity(prompt.messages.len());
    for message in prompt.messages {
        add_items(request, message, &mut input);
    }
    let tools = prompt.tools.iter().map(|tool| Tool {
        name: &tool.name,
        description: request.description(tool),
        parameters: request.schema(tool),
        // Strict mode takes only a subset of JSON Schema, and the registry validates anyway.
        strict: false,
    });
    let effort = endpoint.reasoning_effort.as_deref();
    // OpenAI now sends this unasked, but other servers may not, and models reason by default.
    let may_reason = effort != Some("none") && !request.quirks.has(Quirk::NoEncryptedReasoning);
    let include = may_reason.then_some(["reasoning.encrypted_content"]);

    let mut body = request.body()?;
    body.field("store", false)?;
    body.optional("max_output_tokens", request.output_limit)?;
    body.optional("reasoning", effort.map(|effort| Reasoning { effort }))?;
    body.optional("include", include)?;
    body.optional("instructions", Some(prompt.instructions).filter(|text| !text.is_empty()))?;
    body.optional("tools", (!prompt.tools.is_empty()).then_some(Array(tools)))?;
    body.field("input", input)?;
    body.finish()
}

fn add_items<'a>(request: &Request<'a>, message: &'a Message, input: &mut Vec<Item<'a>>) {
    match message.role {
        Role::User | Role::Unspecified => {
            let content = TextOr::new(history::user_text(message), request.parts(message));
            input.push(Item::Message { role: "user", content });
        }
        Role::Tool => input.push(Item::FunctionCallOutput {
            call_id: history::id(Api::Responses, &message.call_id),
            output: TextOr::of_result(
                &message.content,
                message.content.text().into(),
                request.parts(message),
            ),
        }),
        Role::Assistant => {
            let expected = || {
                Fingerprint::default().add_reply(message.content.text(), &message.tool_calls).hex()
            };
            if let Some(transcript) = Transcript::of(request, message, expected) {
                return input.extend(transcript.parts.into_iter().map(Item::Raw));
            }
            if !message.content.text().is_empty() {
                input.push(Item::Message {
                    role: "assistant",
                    content: TextOr::Text(message.content.text().into()),
                });
            }
            input.extend(message.tool_calls.iter().map(|call| {
                let Call { id, name, arguments } = Call::new(Api::Responses, call);
                Item::FunctionCall { call_id: id, name, arguments }
            }));
        }
    }
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Item<'a> {
    Message {
        role: &'static str,
        content: TextOr<'a, Input<'a>>,
    },
    FunctionCall {
        call_id: Cow<'a, str>,
        name: Cow<'a, str>,
        #[serde(serialize_with = "json::as_string")]
        arguments: Cow<'a, RawValue>,
    },
    FunctionCallOutput {
        call_id: Cow<'a, str>,
        output: TextOr<'a, Input<'a>>,
    },
    #[serde(untagged)]
    Raw(&'a RawValue),
}

#[derive(Serialize)]
#[serde(tag = "type")]
enum Input<'a> {
    #[serde(rename = "input_text")]
    Text { text: String },
    #[serde(rename = "input_image")]
    Image { image_url: Encoded<'a>, detail: &'static str },
    #[serde(rename = "input_file")]
    File { filename: &'a str, file_data: Encoded<'a> },
}

impl<'a> From<Part<'a>> for Input<'a> {
    fn from(part: Part<'a>) -> Self {
        match part {
            Part::Text(text) => Self::Text { text },
            Part::Image(image_url) => Self::Image { image_url, detail: DETAIL },
            Part::Pdf { name, content } => Self::File { filename: name, file_data: content },
        }
    }
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
struct Tool<'a> {
    name: &'a str,
    description: &'a str,
    parameters: Arc<RawValue>,
    strict: bool,
}

#[derive(Serialize)]
struct Reasoning<'a> {
    effort: &'a str,
}
