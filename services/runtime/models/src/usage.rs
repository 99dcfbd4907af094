//! What attempts consume: as a server reports it, or estimated where it does not.

use reins_proto::v1::{ToolCall, Usage};
use serde::Deserialize;

use crate::Prompt;
use crate::json::Count;

/// What a chat template adds to each message.
const TOKENS_PER_MESSAGE: i64 = 4;

/// How both of OpenAI's APIs break down a count.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct TokenDetails {
    cached_tokens: Count,
    cache_write_tokens: Count,
    reasoning_tokens: Count,
}

pub(crate) fn from_openai(
    input_tokens: i64,
    input: Option<TokenDetails>,
    output_tokens: i64,
    output: Option<TokenDetails>,
) -> Usage {
    let (input, output) = (input.unwrap_or_default(), output.unwrap_or_default());
    Usage {
        input_tokens,
        output_tokens,
        cache_read_tokens: input.cached_tokens.get(),
        cache_write_tokens: input.cache_write_tokens.get(),
        reasoning_tokens: output.reasoning_tokens.get(),
        ..Default::default()
    }
}

pub(crate) fn add(total: &mut Usage, more: &Usage) {
    total.input_tokens += more.input_tokens;
    total.output_tokens += more.output_tokens;
    total.cache_read_tokens += more.cache_read_tokens;
    total.cache_write_tokens += more.cache_write_tokens;
    total.reasoning_tokens += more.reasoning_tokens;
    total.cost += more.cost;
}

pub(crate) fn estimate_prompt(prompt: &Prompt<'_>) -> i64 {
    let messages = prompt.messages.iter().map(|message| {
        TOKENS_PER_MESSAGE + tokens(&message.note) + estimate(&message.text, &message.tool_calls)
    });
    let tools = prompt
        .tools
        .iter()
        .map(|tool| tokens(&tool.name) + tokens(&tool.description) + tokens(&tool.parameters));
    tokens(prompt.instructions) + messages.chain(tools).sum::<i64>()
}

pub(crate) fn estimate(text: &str, calls: &[ToolCall]) -> i64 {
    tokens(text)
        + calls.iter().map(|call| tokens(&call.name) + tokens(&call.arguments)).sum::<i64>()
}

/// A token for four characters of ASCII, and one for each other character, as suits Chinese.
fn tokens(text: &str) -> i64 {
    let ascii = text.bytes().filter(u8::is_ascii).count();
    (ascii.div_ceil(4) + text.chars().count() - ascii) as i64
}
