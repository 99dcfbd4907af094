//! The chunks of a chat completion. Every field is optional, since some server omits each.

use reins_proto::v1;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::Chat;
use super::calls::{CallDelta, Function};
use crate::fault::Fault;
use crate::json::{self, Count, Text};
use crate::partial::PartialReply;
use crate::rejection;
use crate::stop::Stop;
use crate::usage::{TokenDetails, from_openai};

impl Chat {
    /// Reads a chunk of a stream, or a `whole` completion.
    pub(super) fn chunk(
        &mut self,
        data: &str,
        whole: bool,
        partial: &mut PartialReply,
    ) -> Result<(), Fault> {
        // Gemini wraps its errors in an array.
        if data.starts_with('[') {
            return Err(rejection::in_stream(data));
        }
        let chunk: Chunk = serde_json::from_str(data)?;
        if let Some(usage) = chunk.usage.or(chunk.x_groq.and_then(|groq| groq.usage)) {
            partial.usage = usage.into();
        }
        if chunk.error.is_some() || &*chunk.object == "error" {
            return Err(rejection::in_stream(data));
        }
        let Some(choice) = chunk.choices.into_iter().flatten().next() else { return Ok(()) };
        if let Some(usage) = choice.usage {
            partial.usage = usage.into();
        }
        if let Some(error) = choice.error {
            return Err(rejection::in_stream(error.get()));
        }
        if let Some(delta) = if whole { json::parse(choice.message)? } else { choice.delta } {
            self.delta(delta, partial)?;
        }
        let stop = Stop::from_reason(&choice.finish_reason)?;
        // OpenRouter may report `stop` where the provider behind it did not. That provider's word
        // can be any, so only a known one counts.
        let native = Stop::from_reason(&choice.native_finish_reason).unwrap_or_default();
        partial.stop = Stop::worse(Stop::worse(partial.stop, stop), native);
        if partial.stop.is_some() || whole {
            self.end(partial);
        }
        Ok(())
    }

    /// Takes the end of the reply. Some servers mark it without giving a reason.
    pub(super) fn end(&mut self, partial: &mut PartialReply) {
        partial.stop.get_or_insert(Stop::Finished);
        self.content.end(partial);
        self.calls.end(partial);
    }

    fn delta(&mut self, delta: Delta<'_>, partial: &mut PartialReply) -> Result<(), Fault> {
        self.content.add(delta.content, partial)?;
        partial.refusal.push_str(&delta.refusal);
        // DeepSeek wants this one back even when it is empty.
        if let Some(text) = &delta.reasoning_content {
            self.reasoning_content.get_or_insert_default().push_str(text);
            partial.opaque_bytes += text.len();
        }
        // Some servers give the same text under both names.
        let named = delta.reasoning_content.as_deref().filter(|text| !text.is_empty());
        partial.add_reasoning(named.unwrap_or(&delta.reasoning));
        self.reasoning.push_str(&delta.reasoning);
        partial.opaque_bytes += delta.reasoning.len();
        for detail in delta.reasoning_details.into_iter().flatten() {
            partial.opaque_bytes += self.reasoning_detail(detail)?;
        }
        keep(&mut self.extra_content, delta.extra_content, partial);

        let legacy = delta.function_call.map(CallDelta::from);
        for call in delta.tool_calls.into_iter().flatten().chain(legacy) {
            self.calls.add(call, partial)?;
            partial.check()?;
        }
        Ok(())
    }

    /// Joins OpenRouter's fragments into the blocks that it wants back. Returns the bytes added.
    fn reasoning_detail(&mut self, raw: &RawValue) -> Result<usize, Fault> {
        let fragment: Map<String, Value> = serde_json::from_str(raw.get())?;
        let is_text = matches!(
            fragment.get("type").and_then(Value::as_str),
            Some("reasoning.text" | "reasoning.summary")
        );
        let block = self.reasoning_details.last_mut().filter(|block| {
            is_text && ["type", "index"].iter().all(|key| block.get(*key) == fragment.get(*key))
        });
        let Some(block) = block else {
            self.reasoning_details.push(fragment);
            return Ok(raw.get().len());
        };
        let mut added = 0;
        for (key, value) in fragment {
            match (block.get_mut(&key), value) {
                (Some(Value::String(text)), Value::String(more))
                    if key == "text" || key == "summary" =>
                {
                    added += more.len();
                    text.push_str(&more);
                }
                (Some(old), new) if *old == new || new.is_null() || new == "" => {}
                (_, new) => {
                    added += key.len() + new.to_string().len();
                    block.insert(key, new);
                }
            }
        }
        Ok(added)
    }
}

pub(super) fn keep(
    place: &mut Option<Box<RawValue>>,
    extra_content: Option<&RawValue>,
    partial: &mut PartialReply,
) {
    if let Some(raw) = extra_content {
        partial.opaque_bytes += raw.get().len();
        *place = Some(raw.to_owned());
    }
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Chunk<'a> {
    object: Text<'a>,
    choices: Option<Vec<Choice<'a>>>,
    usage: Option<Usage>,
    x_groq: Option<Groq>,
    error: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
struct Groq {
    usage: Option<Usage>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Choice<'a> {
    delta: Option<Delta<'a>>,
    message: Option<&'a RawValue>,
    finish_reason: Text<'a>,
    native_finish_reason: Text<'a>,
    /// Moonshot reports it here.
    usage: Option<Usage>,
    error: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Delta<'a> {
    content: Option<&'a RawValue>,
    refusal: Text<'a>,
    reasoning_content: Option<Text<'a>>,
    reasoning: Text<'a>,
    reasoning_details: Option<Vec<&'a RawValue>>,
    extra_content: Option<&'a RawValue>,
    tool_calls: Option<Vec<CallDelta<'a>>>,
    function_call: Option<Function<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Usage {
    prompt_tokens: Count,
    completion_tokens: Count,
    total_tokens: Count,
    /// DeepSeek's name for the cached tokens.
    prompt_cache_hit_tokens: Count,
    prompt_tokens_details: Option<TokenDetails>,
    completion_tokens_details: Option<TokenDetails>,
}

impl From<Usage> for v1::Usage {
    fn from(usage: Usage) -> v1::Usage {
        let input = usage.prompt_tokens.get();
        // Where reasoning is left out of the completion's count, it still shows in the total.
        let output = usage.completion_tokens.get().max(usage.total_tokens.get() - input);
        let mut counted = from_openai(
            input,
            usage.prompt_tokens_details,
            output,
            usage.completion_tokens_details,
        );
        counted.cache_read_tokens =
            counted.cache_read_tokens.max(usage.prompt_cache_hit_tokens.get());
        counted
    }
}
