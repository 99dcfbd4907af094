//! The chunks of a chat completion. Every field is optional, since some server omits each.

use reins_proto::v1::{self, ToolCall};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::{Chat, Slot};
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
        if let Some(usage) = chunk.usage {
            partial.usage = usage.into();
        }
        if chunk.error.is_some() || &*chunk.object == "error" {
            return Err(rejection::in_stream(data));
        }
        let Some(choice) = chunk.choices.into_iter().flatten().next() else { return Ok(()) };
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
        // A signature that came ahead of its call, which then never came.
        if partial.stop.is_some()
            && partial.calls.pop_if(|call| *call == ToolCall::default()).is_some()
        {
            self.slots.pop();
        }
        Ok(())
    }

    fn delta(&mut self, delta: Delta<'_>, partial: &mut PartialReply) -> Result<(), Fault> {
        partial.text.push_str(&delta.content);
        partial.refusal.push_str(&delta.refusal);
        // DeepSeek wants this one back even when it is empty.
        if let Some(text) = &delta.reasoning_content {
            self.reasoning_content.get_or_insert_default().push_str(text);
            partial.opaque_bytes += text.len();
        }
        self.reasoning.push_str(&delta.reasoning);
        partial.opaque_bytes += delta.reasoning.len();
        for detail in delta.reasoning_details.into_iter().flatten() {
            partial.opaque_bytes += self.reasoning_detail(detail)?;
        }
        keep(&mut self.extra_content, delta.extra_content, partial);

        let legacy =
            delta.function_call.map(|f| CallDelta { function: Some(f), ..Default::default() });
        for call in delta.tool_calls.into_iter().flatten().chain(legacy) {
            self.call(call, partial)?;
            partial.check()?;
        }
        Ok(())
    }

    fn call(&mut self, delta: CallDelta<'_>, partial: &mut PartialReply) -> Result<(), Fault> {
        let Function { name, arguments } = delta.function.unwrap_or_default();
        let quoted: Text;
        let arguments = match arguments {
            Some(object) if !object.get().starts_with('"') => object.get(),
            string => {
                quoted = json::parse(string)?;
                &quoted
            }
        };
        let piece = Piece { index: delta.index, id: &delta.id, name: &name, arguments };
        // Some servers end by repeating a call whole, and it must not run twice.
        if partial.calls.iter().any(|call| piece.repeats(call)) {
            return Ok(());
        }
        let position = match self.continued_by(&piece, &partial.calls) {
            Some(position) => position,
            None if piece.is_empty() && delta.extra_content.is_none() => return Ok(()),
            None => {
                self.slots.push(Slot { index: piece.index, extra_content: None });
                partial.calls.push(ToolCall::default());
                self.slots.len() - 1
            }
        };
        keep(&mut self.slots[position].extra_content, delta.extra_content, partial);
        let call = &mut partial.calls[position];
        if call.id.is_empty() {
            call.id.push_str(piece.id);
        }
        if call.name.is_empty() {
            call.name.push_str(piece.name);
        }
        call.arguments.push_str(piece.arguments);
        Ok(())
    }

    /// The call that a piece belongs to, unless it starts one. Its index should say, but Gemini
    /// sends none and Ollama gives every call the same.
    fn continued_by(&self, piece: &Piece<'_>, calls: &[ToolCall]) -> Option<usize> {
        let indexed = self.slots.last()?.index.is_some();
        let position = match piece.index {
            Some(index) if indexed => {
                self.slots.iter().rposition(|slot| slot.index == Some(index))?
            }
            _ if piece.id.is_empty() => calls.len() - 1,
            _ => calls.iter().rposition(|call| call.id == piece.id || call.name.is_empty())?,
        };
        let call = &calls[position];
        if piece.name.is_empty() || call.name.is_empty() {
            return Some(position);
        }
        // A second name is either a repetition or the next call.
        let other_id = !piece.id.is_empty() && !call.id.is_empty() && piece.id != call.id;
        let starts_over = piece.arguments.starts_with('{')
            && call.arguments.trim_end().ends_with('}')
            && json::object(&call.arguments).is_some();
        (!other_id && piece.name == call.name && !starts_over).then_some(position)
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

fn keep(
    place: &mut Option<Box<RawValue>>,
    extra_content: Option<&RawValue>,
    partial: &mut PartialReply,
) {
    if let Some(raw) = extra_content {
        partial.opaque_bytes += raw.get().len();
        *place = Some(raw.to_owned());
    }
}

/// A part of one tool call.
struct Piece<'a> {
    index: Option<i64>,
    id: &'a str,
    name: &'a str,
    arguments: &'a str,
}

impl Piece<'_> {
    fn is_empty(&self) -> bool {
        self.id.is_empty() && self.name.is_empty() && self.arguments.is_empty()
    }

    fn repeats(&self, call: &ToolCall) -> bool {
        !self.id.is_empty()
            && (self.id, self.name, self.arguments) == (&call.id, &call.name, &call.arguments)
            && json::object(self.arguments).is_some()
    }
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Chunk<'a> {
    object: Text<'a>,
    choices: Option<Vec<Choice<'a>>>,
    usage: Option<Usage>,
    error: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Choice<'a> {
    delta: Option<Delta<'a>>,
    message: Option<&'a RawValue>,
    finish_reason: Text<'a>,
    native_finish_reason: Text<'a>,
    error: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Delta<'a> {
    content: Text<'a>,
    refusal: Text<'a>,
    reasoning_content: Option<Text<'a>>,
    reasoning: Text<'a>,
    reasoning_details: Option<Vec<&'a RawValue>>,
    extra_content: Option<&'a RawValue>,
    tool_calls: Option<Vec<CallDelta<'a>>>,
    function_call: Option<Function<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct CallDelta<'a> {
    index: Option<i64>,
    id: Text<'a>,
    function: Option<Function<'a>>,
    extra_content: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Function<'a> {
    name: Text<'a>,
    /// A string of JSON or, from some servers, the object itself.
    arguments: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Usage {
    prompt_tokens: Count,
    completion_tokens: Count,
    total_tokens: Count,
    prompt_tokens_details: Option<TokenDetails>,
    completion_tokens_details: Option<TokenDetails>,
}

impl From<Usage> for v1::Usage {
    fn from(usage: Usage) -> v1::Usage {
        let input = usage.prompt_tokens.get();
        // Where reasoning is left out of the completion's count, it still shows in the total.
        let output = usage.completion_tokens.get().max(usage.total_tokens.get() - input);
        from_openai(input, usage.prompt_tokens_details, output, usage.completion_tokens_details)
    }
}
