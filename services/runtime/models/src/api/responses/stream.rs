//! The events of a response. Fields stay raw until the type is known, so new events do no harm.

use std::mem;

use reins_proto::v1::ToolCall;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::Responses;
use crate::api::Progress;
use crate::draft::{Draft, Stop};
use crate::fault::Fault;
use crate::json::{self, Count, Text};
use crate::rejection;
use crate::usage::{TokenDetails, from_openai};

impl Responses {
    pub(super) fn read(&mut self, data: &str, draft: &mut Draft) -> Result<Progress, Fault> {
        if data == "[DONE]" {
            return Ok(Progress::Done);
        }
        let event: Event = serde_json::from_str(data)?;
        let delta = || json::parse::<Text>(event.delta);
        match &*event.r#type {
            "response.output_text.delta" => self.text(&delta()?, draft),
            "response.function_call_arguments.delta"
            | "response.reasoning_text.delta"
            | "response.reasoning_summary_text.delta"
            | "response.refusal.delta" => {
                let bytes = delta()?.len();
                self.pending_bytes += bytes;
                draft.opaque_bytes += bytes;
            }
            "response.output_item.done" => {
                event.item.map(|item| self.item(item, draft)).transpose()?;
            }
            ending @ ("response.completed" | "response.incomplete" | "response.failed") => {
                self.end(ending, json::parse(event.response)?, draft)?;
                return Ok(Progress::Done);
            }
            "keepalive" | "ping" => return Ok(Progress::None),
            kind if kind == "error" || event.error.is_some() => {
                return Err(rejection::in_stream(data));
            }
            _ => {}
        }
        Ok(Progress::Some)
    }

    fn text(&mut self, text: &str, draft: &mut Draft) {
        if text.is_empty() {
            return;
        }
        if !mem::replace(&mut self.in_text, true) && !draft.text.is_empty() {
            draft.text.push_str("\n\n");
        }
        draft.text.push_str(text);
    }

    fn item(&mut self, raw: &RawValue, draft: &mut Draft) -> Result<(), Fault> {
        let Head { r#type } = serde_json::from_str(raw.get())?;
        match &*r#type {
            "function_call" => {
                let FunctionCall { call_id, name, arguments } = serde_json::from_str(raw.get())?;
                draft.calls.push(ToolCall {
                    id: call_id.to_owned(),
                    name: name.to_owned(),
                    arguments: arguments.to_owned(),
                });
            }
            "message" => {
                let Message { content, phase } = serde_json::from_str(raw.get())?;
                self.has_opaque |= !phase.is_empty();
                let streamed = self.in_text;
                for part in content.into_iter().flatten() {
                    draft.refusal.push_str(&part.refusal);
                    if !streamed {
                        self.text(&part.text, draft);
                    }
                }
            }
            _ => self.has_opaque = true,
        }
        // Only a message ends its text: some servers finish every item at the very end.
        self.in_text &= &*r#type != "message";
        draft.opaque_bytes =
            draft.opaque_bytes - mem::take(&mut self.pending_bytes) + raw.get().len();
        self.items.push(raw.to_owned());
        draft.check()
    }

    fn end(
        &mut self,
        ending: &str,
        response: Response<'_>,
        draft: &mut Draft,
    ) -> Result<(), Fault> {
        if let Some(usage) = response.usage {
            draft.usage = from_openai(
                usage.input_tokens.get(),
                usage.input_tokens_details,
                usage.output_tokens.get(),
                usage.output_tokens_details,
            );
        }
        if ending == "response.failed" {
            return Err(rejection::in_stream(response.error.map_or(ending, RawValue::get)));
        }
        if self.items.is_empty() {
            response.output.into_iter().flatten().try_for_each(|item| self.item(item, draft))?;
        }
        // llama.cpp calls a reply complete even when the limit cut it short.
        let at_limit = self.output_limit.is_some_and(|limit| draft.usage.output_tokens == limit);
        draft.stop = Some(match &*response.incomplete_details.unwrap_or_default().reason {
            "" if at_limit => Stop::OutputLimit,
            "" if ending == "response.completed" => Stop::Finished,
            "max_output_tokens" | "max_tokens" => Stop::OutputLimit,
            "content_filter" => Stop::Refused,
            reason => return Err(Fault::passing(format!("the reply is incomplete ({reason})"))),
        });
        Ok(())
    }
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Event<'a> {
    r#type: Text<'a>,
    delta: Option<&'a RawValue>,
    item: Option<&'a RawValue>,
    response: Option<&'a RawValue>,
    error: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Head<'a> {
    r#type: Text<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct FunctionCall<'a> {
    call_id: Text<'a>,
    name: Text<'a>,
    arguments: Text<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Message<'a> {
    content: Option<Vec<Part<'a>>>,
    phase: Text<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Part<'a> {
    text: Text<'a>,
    refusal: Text<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Response<'a> {
    output: Option<Vec<&'a RawValue>>,
    usage: Option<Usage>,
    incomplete_details: Option<Incomplete<'a>>,
    error: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Incomplete<'a> {
    reason: Text<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Usage {
    input_tokens: Count,
    output_tokens: Count,
    input_tokens_details: Option<TokenDetails>,
    output_tokens_details: Option<TokenDetails>,
}
