//! Anthropic's Messages.
//!
//! A thinking block is valid only after the very prefix that produced it: the same instructions,
//! tools and earlier messages. So the fingerprint of its transcript covers that prefix, and a block
//! whose prefix has been compacted or changed is left out instead of being rejected.

mod request;
mod stream;

use std::borrow::Cow;

use reins_proto::v1::{ToolCall, Usage};
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value};

use super::history::Call;
use super::parts::{self, Encoded, TextOr};
use super::transcript::{Fingerprint, Transcript};
use super::{Api, Dialect, Progress, Request};
use crate::fault::Fault;
use crate::partial::PartialReply;

#[derive(Default)]
pub(super) struct Anthropic {
    /// Covers the request's prompt.
    prefix: Fingerprint,
    /// The reply's blocks, in order.
    parts: Vec<Part>,
    /// The index that the server gave each block of the current response, and its place in `parts`.
    open: Vec<(u32, usize)>,
    /// Whether a thinking block is open. Its text may be withheld, so pings then count as work.
    is_thinking: bool,
    /// What the responses before a pause consumed.
    earlier: Usage,
    counts: stream::Counts,
}

/// A block of the reply.
enum Part {
    /// A range of the partial's text.
    Text {
        start: usize,
        end: usize,
    },
    /// One of the partial's calls, and the input that stands if none is streamed.
    Call {
        position: usize,
        input: String,
    },
    Thinking {
        thinking: String,
        signature: String,
    },
    /// Redacted thinking, or a block that only the server understands.
    Other {
        block: Map<String, Value>,
        input: String,
    },
}

/// A block of a request.
#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Block<'a> {
    Text {
        text: Cow<'a, str>,
    },
    Thinking {
        thinking: &'a str,
        signature: &'a str,
    },
    ToolUse {
        id: Cow<'a, str>,
        name: Cow<'a, str>,
        input: Cow<'a, RawValue>,
    },
    ToolResult {
        tool_use_id: Cow<'a, str>,
        content: TextOr<'a, Block<'a>>,
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        is_error: bool,
    },
    Image {
        source: Source<'a>,
    },
    Document {
        source: Source<'a>,
        title: &'a str,
    },
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "base64")]
struct Source<'a> {
    media_type: &'a str,
    data: Encoded<'a>,
}

impl<'a> From<parts::Part<'a>> for Block<'a> {
    fn from(part: parts::Part<'a>) -> Self {
        let source = |it: Encoded<'a>| Source { media_type: it.media_type, data: it.bare() };
        match part {
            parts::Part::Text(text) => Self::Text { text: text.into() },
            parts::Part::Image(image) => Self::Image { source: source(image) },
            parts::Part::Pdf { name, content } => {
                Self::Document { source: source(content), title: name }
            }
        }
    }
}

impl<'a> Block<'a> {
    /// The API rejects a text block that is blank.
    fn text(text: impl Into<Cow<'a, str>>) -> Option<Block<'a>> {
        let text = text.into();
        (!text.trim().is_empty()).then_some(Block::Text { text })
    }

    fn tool_use(call: &'a ToolCall) -> Block<'a> {
        let Call { id, name, arguments } = Call::new(Api::Anthropic, call);
        Block::ToolUse { id, name, input: arguments }
    }
}

impl Anthropic {
    /// The reply so far, as the API wants it back.
    fn blocks(&self, partial: &PartialReply) -> serde_json::Result<Vec<Box<RawValue>>> {
        let blocks = self.parts.iter().filter_map(|part| {
            let block = match part {
                Part::Text { start, end } => Block::text(&partial.text[*start..*end])?,
                Part::Call { position, .. } => Block::tool_use(&partial.calls[*position]),
                Part::Thinking { thinking, signature } => Block::Thinking { thinking, signature },
                Part::Other { block, .. } => return Some(to_raw_value(block)),
            };
            Some(to_raw_value(&block))
        });
        blocks.collect()
    }
}

impl Dialect for Anthropic {
    fn body(
        &mut self,
        request: &Request<'_>,
        partial: &PartialReply,
    ) -> serde_json::Result<Vec<u8>> {
        self.earlier = partial.usage;
        self.counts = Default::default();
        self.open.clear();
        let limit = request.output_limit.map(|limit| (limit - partial.usage.output_tokens).max(1));
        let (body, prefix) = request::body(request, limit, &self.blocks(partial)?)?;
        self.prefix = prefix;
        Ok(body)
    }

    fn event(&mut self, data: &str, partial: &mut PartialReply) -> Result<Progress, Fault> {
        self.read(data, partial)
    }

    fn provider_data(&mut self, partial: &PartialReply) -> serde_json::Result<Option<String>> {
        if self.parts.iter().all(|part| matches!(part, Part::Text { .. } | Part::Call { .. })) {
            return Ok(None);
        }
        let fingerprint = &self.prefix.add_reply(&partial.text, &partial.calls).hex();
        let blocks = self.blocks(partial)?;
        let parts = blocks.iter().map(|block| &**block).collect();
        serde_json::to_string(&Transcript { fingerprint, parts }).map(Some)
    }
}
