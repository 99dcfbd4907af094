//! The events of a response. Fields stay raw until the type is known, so new events do no harm.

use std::mem;

use reins_proto::v1::ToolCall;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::Responses;
use crate::api::Progress;
use crate::fault::Fault;
use crate::json::{self, Count, Text};
use crate::partial::PartialReply;
use crate::rejection;
use crate::stop::Stop;
use crate::usage::{TokenDetails, from_openai};

/// The phase of a message that says what the model is about to do, and is not its answer.
const COMMENTARY: &str = "commentary";

impl Responses {
    pub(super) fn read(
        &mut self,
        data: &str,
        partial: &mut PartialReply,
    ) -> Result<Progress, Fault> {
        if data == "[DONE]" {
            return Ok(Progress::Done);
        }
        let event: Event = serde_json::from_str(data)?;
        let delta = || json::parse::<Text>(event.delta);
        match &*event.r#type {
            "response.output_item.added" => {
                let Head { r#type, phase, .. } = json::parse(event.item)?;
                self.in_commentary = &*phase == COMMENTARY;
                self.is_reasoning = &*r#type == "reasoning";
                self.open_calls += usize::from(&*r#type == "function_call");
            }
            "response.output_text.delta" if !self.in_commentary => self.text(&delta()?, partial),
            "response.output_text.delta"
            | "response.function_call_arguments.delta"
            | "response.reasoning_text.delta"
            | "response.reasoning_summary_text.delta"
            | "response.refusal.delta" => {
                let delta = delta()?;
                if event.r#type.starts_with("response.reasoning") {
                    partial.add_reasoning(&delta);
                }
                self.pending_bytes += delta.len();
                partial.opaque_bytes += delta.len();
            }
            "response.output_item.done" => {
                self.is_reasoning = false;
                event.item.map(|item| self.item(item, partial)).transpose()?;
            }
            ending @ ("response.completed" | "response.incomplete" | "response.failed") => {
                self.end(ending, json::parse(event.response)?, partial)?;
                return Ok(Progress::Done);
            }
            "keepalive" | "ping" if !self.is_reasoning => return Ok(Progress::None),
            kind if kind == "error" || event.error.is_some() => {
                return Err(rejection::in_stream(data));
            }
            _ => {}
        }
        Ok(Progress::Some)
    }

    fn text(&mut self, text: &str, partial: &mut PartialReply) {
        if text.is_empty() {
            return;
        }
        if self.text_start.is_none() {
            self.text_start = Some(partial.text.len());
            partial.text.push_str(if partial.text.is_empty() { "" } else { "\n\n" });
        }
        partial.text.push_str(text);
    }

    fn item(&mut self, raw: &RawValue, partial: &mut PartialReply) -> Result<(), Fault> {
        let Head { r#type, phase, status } = serde_json::from_str(raw.get())?;
        self.has_incomplete_item |= &*status == "incomplete";
        match &*r#type {
            "function_call" => {
                let FunctionCall { call_id, name, arguments } = serde_json::from_str(raw.get())?;
                self.open_calls = self.open_calls.saturating_sub(1);
                partial.calls.push(ToolCall {
                    id: call_id.to_owned(),
                    name: name.to_owned(),
                    arguments: arguments.to_owned(),
                });
            }
            "message" => {
                let Message { content } = serde_json::from_str(raw.get())?;
                self.has_opaque |= !phase.is_empty();
                let parts = content.unwrap_or_default();
                partial.refusal.extend(parts.iter().map(|part| &*part.refusal));
                let text: String = parts.iter().map(|part| &*part.text).collect();
                if &*phase == COMMENTARY {
                    // A server that names the phase only now has streamed the text as an answer's.
                    if let Some(start) = self.text_start {
                        partial.retract_text(start);
                    }
                    self.commentary.push(text);
                } else if self.text_start.is_none() {
                    self.text(&text, partial);
                }
                // Only a message ends its text: some servers finish every item at the very end.
                self.text_start = None;
                self.in_commentary = false;
            }
            _ => self.has_opaque = true,
        }
        partial.opaque_bytes =
            partial.opaque_bytes - mem::take(&mut self.pending_bytes) + raw.get().len();
        self.items.push(raw.to_owned());
        partial.check()
    }

    fn end(
        &mut self,
        ending: &str,
        response: Response<'_>,
        partial: &mut PartialReply,
    ) -> Result<(), Fault> {
        if let Some(usage) = response.usage {
            partial.usage = from_openai(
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
            response.output.into_iter().flatten().try_for_each(|item| self.item(item, partial))?;
        }
        let is_whole = ending == "response.completed"
            && matches!(&*response.status, "" | "completed")
            && !self.has_incomplete_item
            && self.open_calls == 0;
        partial.stop =
            match Stop::from_reason(&response.incomplete_details.unwrap_or_default().reason)? {
                None | Some(Stop::Finished) if !is_whole => {
                    return Err(Fault::passing("the server did not complete the reply"));
                }
                stop => stop.or(Some(Stop::Finished)),
            };
        // Beside calls, commentary is all that the model says of them.
        if partial.text.is_empty() && !partial.calls.is_empty() {
            partial.reinstate_text(self.commentary.join("\n\n"));
        }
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
    phase: Text<'a>,
    status: Text<'a>,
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
    status: Text<'a>,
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
