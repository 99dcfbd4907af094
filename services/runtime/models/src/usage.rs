//! The usage that OpenAI's APIs report.

use reins_proto::v1::Usage;
use serde::Deserialize;

use crate::json::Count;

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
