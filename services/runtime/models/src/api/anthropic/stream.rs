//! The events of a message. Fields stay raw until the type is known, so new events do no harm.

use std::mem;

use reins_proto::v1::{ToolCall, Usage};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{Anthropic, Part};
use crate::api::Progress;
use crate::fault::Fault;
use crate::json::{self, Count, Text};
use crate::partial::PartialReply;
use crate::rejection;
use crate::stop::Stop;

const MAX_BLOCKS: usize = 1024;

impl Anthropic {
    pub(super) fn read(
        &mut self,
        data: &str,
        partial: &mut PartialReply,
    ) -> Result<Progress, Fault> {
        let event: Event = serde_json::from_str(data)?;
        match &*event.r#type {
            "message_start" => self.count(json::parse::<Start>(event.message)?.usage, partial),
            "content_block_start" => {
                let part = start(event.content_block, partial)?;
                self.is_thinking = matches!(part, Part::Thinking { .. } | Part::Other { .. });
                self.open.push((json::parse(event.index)?, self.parts.len()));
                self.parts.push(part);
                if self.parts.len() > MAX_BLOCKS {
                    return Err(Fault::oversized("1,024 blocks"));
                }
            }
            "content_block_delta" => {
                extend(self.part(event.index)?, json::parse(event.delta)?, partial)
            }
            "message_delta" => {
                self.count(json::parse(event.usage)?, partial);
                let Ending { stop_reason, stop_details } = json::parse(event.delta)?;
                if let Some(stop) = Stop::from_reason(&stop_reason)? {
                    if stop == Stop::Refused {
                        partial.refusal.push_str(&stop_details.unwrap_or_default().explanation);
                    }
                    self.stop(stop, partial);
                }
            }
            "content_block_stop" => self.is_thinking = false,
            "message_stop" => {
                if partial.stop.is_none() {
                    self.stop(Stop::Finished, partial);
                }
                return Ok(Progress::Done);
            }
            "ping" if !self.is_thinking => return Ok(Progress::None),
            kind if kind == "error" || event.error.is_some() => {
                return Err(rejection::in_stream(data));
            }
            _ => {}
        }
        Ok(Progress::Some)
    }

    fn part(&mut self, index: Option<&RawValue>) -> Result<&mut Part, Fault> {
        let index: u32 = json::parse(index)?;
        let Some(&(_, mut position)) = self.open.iter().rfind(|(open, _)| *open == index) else {
            return Err(Fault::passing("the server continued a block that it had not started"));
        };
        // Text is passed on as it arrives, so it can only join the last block that has text.
        let is_text = |part: &Part| matches!(part, Part::Text { .. });
        if is_text(&self.parts[position]) {
            position = self.parts.iter().rposition(is_text).unwrap_or(position);
        }
        Ok(&mut self.parts[position])
    }

    /// Counts are cumulative, and a later event may omit those that it does not change.
    fn count(&mut self, reported: Option<Counts>, partial: &mut PartialReply) {
        let (counts, new) = (&mut self.counts, reported.unwrap_or_default());
        counts.input_tokens.update(new.input_tokens);
        counts.output_tokens.update(new.output_tokens);
        counts.cache_read_input_tokens.update(new.cache_read_input_tokens);
        counts.cache_creation_input_tokens.update(new.cache_creation_input_tokens);

        let read = counts.cache_read_input_tokens.get();
        let written = counts.cache_creation_input_tokens.get();
        partial.usage = Usage {
            input_tokens: counts.input_tokens.get() + read + written,
            output_tokens: counts.output_tokens.get(),
            cache_read_tokens: read,
            cache_write_tokens: written,
            reasoning_tokens: new.output_tokens_details.unwrap_or_default().thinking_tokens.get(),
            ..Default::default()
        };
        partial.usage += self.earlier;
    }

    fn stop(&mut self, stop: Stop, partial: &mut PartialReply) {
        partial.stop = Stop::worse(partial.stop, Some(stop));
        for part in &mut self.parts {
            match part {
                Part::Call { position, input } if partial.calls[*position].arguments.is_empty() => {
                    partial.calls[*position].arguments = mem::take(input);
                }
                Part::Other { block, input } => {
                    if let Ok(input) = serde_json::from_str(input) {
                        block.insert("input".into(), input);
                    }
                }
                _ => {}
            }
        }
    }
}

fn start(raw: Option<&RawValue>, partial: &mut PartialReply) -> Result<Part, Fault> {
    let block: BlockStart = json::parse(raw)?;
    Ok(match &*block.r#type {
        "text" => {
            let start = partial.text.len();
            partial.text.push_str(&block.text);
            Part::Text { start, end: partial.text.len() }
        }
        "tool_use" => {
            let (id, name) = (block.id.to_owned(), block.name.to_owned());
            partial.calls.push(ToolCall { id, name, arguments: String::new() });
            let input = block.input.map_or("", RawValue::get).to_owned();
            partial.opaque_bytes += input.len();
            Part::Call { position: partial.calls.len() - 1, input }
        }
        "thinking" => {
            partial.add_reasoning(&block.thinking);
            partial.opaque_bytes += block.thinking.len() + block.signature.len();
            Part::Thinking {
                thinking: block.thinking.to_owned(),
                signature: block.signature.to_owned(),
            }
        }
        _ => {
            partial.opaque_bytes += raw.map_or(0, |raw| raw.get().len());
            Part::Other { block: json::parse(raw)?, input: String::new() }
        }
    })
}

fn extend(part: &mut Part, delta: Delta<'_>, partial: &mut PartialReply) {
    match part {
        Part::Text { end, .. } => {
            partial.text.push_str(&delta.text);
            *end = partial.text.len();
        }
        Part::Call { position, .. } => {
            partial.calls[*position].arguments.push_str(&delta.partial_json)
        }
        Part::Thinking { thinking, signature } => {
            thinking.push_str(&delta.thinking);
            partial.add_reasoning(&delta.thinking);
            signature.push_str(&delta.signature);
            partial.opaque_bytes += delta.thinking.len() + delta.signature.len();
        }
        Part::Other { input, .. } => {
            input.push_str(&delta.partial_json);
            partial.opaque_bytes += delta.partial_json.len();
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Event<'a> {
    r#type: Text<'a>,
    index: Option<&'a RawValue>,
    delta: Option<&'a RawValue>,
    content_block: Option<&'a RawValue>,
    message: Option<&'a RawValue>,
    usage: Option<&'a RawValue>,
    error: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
struct Start {
    usage: Option<Counts>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct BlockStart<'a> {
    r#type: Text<'a>,
    text: Text<'a>,
    id: Text<'a>,
    name: Text<'a>,
    input: Option<&'a RawValue>,
    thinking: Text<'a>,
    signature: Text<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Delta<'a> {
    text: Text<'a>,
    partial_json: Text<'a>,
    thinking: Text<'a>,
    signature: Text<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Ending<'a> {
    stop_reason: Text<'a>,
    stop_details: Option<StopDetails<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct StopDetails<'a> {
    explanation: Text<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Counts {
    input_tokens: Count,
    output_tokens: Count,
    cache_read_input_tokens: Count,
    cache_creation_input_tokens: Count,
    output_tokens_details: Option<OutputDetails>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct OutputDetails {
    thinking_tokens: Count,
}
