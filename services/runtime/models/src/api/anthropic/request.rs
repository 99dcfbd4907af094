//! The body of `POST /v1/messages`.

use std::sync::Arc;

use reins_proto::v1::Role;
use serde::Serialize;
use serde_json::value::RawValue;

use super::Block;
use crate::Message;
use crate::api::history::NO_TEXT;
use crate::api::parts::{Part, TextOr};
use crate::api::transcript::{Fingerprint, Transcript};
use crate::api::{Api, Request, history};
use crate::json::Array;
use crate::quirks::Quirk;

const BREAKPOINT: Option<Kind> = Some(Kind { r#type: "ephemeral" });

/// Returns the body and the fingerprint of its prompt. `paused` is a reply to be continued.
pub(super) fn body(
    request: &Request<'_>,
    output_limit: Option<i64>,
    paused: &[Box<RawValue>],
) -> serde_json::Result<(Vec<u8>, Fingerprint)> {
    let Request { endpoint, prompt, .. } = request;
    let mut prefix = Fingerprint::default();
    prefix.add(prompt.instructions);
    for tool in prompt.tools {
        [&tool.name, &tool.description, &tool.parameters].iter().for_each(|text| prefix.add(text));
    }
    let mut turns = Turns::default();
    for message in prompt.messages {
        turns.add(request, message, &mut prefix);
    }
    turns.extend("assistant", paused.iter().map(|block| Content::Raw(block)));

    // The API allows four breakpoints, so a Model that sets its own gets none of these.
    let is_unmarked = prompt.is_one_off || endpoint.body.contains_key("cache_control");
    let cache_control = if is_unmarked { None } else { BREAKPOINT };
    turns.mark(cache_control);
    let system =
        Block::text(prompt.instructions).map(|block| [Content::Own { block, cache_control }]);
    let tools = prompt.tools.iter().enumerate().map(|(position, tool)| Tool {
        name: &tool.name,
        description: request.description(tool),
        input_schema: request.schema(tool),
        cache_control: if position + 1 == prompt.tools.len() { cache_control } else { None },
    });

    let mut body = request.body()?;
    body.optional("max_tokens", output_limit)?;
    match endpoint.reasoning_effort.as_deref() {
        None => {}
        Some("none") if request.quirks.has(Quirk::AlwaysThinks) => {
            body.field("output_config", OutputConfig { effort: "low" })?;
        }
        Some("none") if request.quirks.has(Quirk::ThinksBetweenTools) => {
            body.field("thinking", Kind { r#type: "between_tools" })?;
        }
        Some("none") => body.field("thinking", Kind { r#type: "disabled" })?,
        Some(effort) => {
            body.field("thinking", Kind { r#type: "adaptive" })?;
            body.field("output_config", OutputConfig { effort })?;
        }
    }
    body.optional("tools", (!prompt.tools.is_empty()).then_some(Array(tools)))?;
    body.optional("system", system)?;
    body.field("messages", turns.0)?;
    Ok((body.finish()?, prefix))
}

/// The history as turns that alternate, starting with the user's.
#[derive(Default)]
struct Turns<'a>(Vec<Turn<'a>>);

impl<'a> Turns<'a> {
    fn add(&mut self, request: &Request<'a>, message: &'a Message, prefix: &mut Fingerprint) {
        let parts = request.parts(message);
        for part in &parts {
            // An attachment's label has its id, and says whether it is shown.
            if let Part::Text(label) = part {
                prefix.add(label);
            }
        }
        match message.role {
            Role::User | Role::Unspecified => {
                let text = history::user_text(message);
                prefix.add(&text);
                let blank = if parts.is_empty() { NO_TEXT } else { "" };
                let text = Block::text(text).or_else(|| Block::text(blank));
                let blocks = text.into_iter().chain(parts.into_iter().map(Block::from));
                self.extend("user", blocks.map(Content::from));
            }
            Role::Tool => {
                prefix.add(message.content.text());
                let text = match message.content.text() {
                    text if parts.is_empty() => history::or_no_text(text),
                    text => text,
                };
                let result = Block::ToolResult {
                    tool_use_id: history::id(Api::Anthropic, &message.call_id),
                    content: TextOr::of_result(&message.content, text.into(), parts),
                    is_error: message.is_error,
                };
                self.extend("user", [result.into()]);
            }
            Role::Assistant => {
                if self.0.is_empty() {
                    self.extend("user", Block::text(NO_TEXT).map(Content::from));
                }
                prefix.add_reply(message.content.text(), &message.tool_calls);
                if let Some(transcript) = Transcript::of(request, message, || prefix.hex()) {
                    // Whether this thinking is sent is itself part of the next block's prefix.
                    prefix.add(transcript.fingerprint);
                    self.extend("assistant", transcript.parts.into_iter().map(Content::Raw));
                } else {
                    let calls = message.tool_calls.iter().map(Block::tool_use);
                    let blocks = Block::text(message.content.text()).into_iter().chain(calls);
                    self.extend("assistant", blocks.map(Content::from));
                }
            }
        }
    }

    fn extend(&mut self, role: &'static str, content: impl IntoIterator<Item = Content<'a>>) {
        for block in content {
            match self.0.last_mut() {
                Some(turn) if turn.role == role => turn.content.push(block),
                _ => self.0.push(Turn { role, content: vec![block] }),
            }
        }
    }

    /// Marks the end of this prompt, for the next request to read, and the end of the last one.
    /// The cache looks back only 20 blocks from a mark, and a step may add more than that.
    fn mark(&mut self, mark: Option<Kind>) {
        for turn in self.0.iter_mut().rev().filter(|turn| turn.role == "user").take(2) {
            if let Some(Content::Own { cache_control, .. }) = turn.content.last_mut() {
                *cache_control = mark;
            }
        }
    }
}

#[derive(Serialize)]
struct Turn<'a> {
    role: &'static str,
    content: Vec<Content<'a>>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Content<'a> {
    Own {
        #[serde(flatten)]
        block: Block<'a>,
        #[serde(skip_serializing_if = "Option::is_none")]
        cache_control: Option<Kind>,
    },
    Raw(&'a RawValue),
}

impl<'a> From<Block<'a>> for Content<'a> {
    fn from(block: Block<'a>) -> Content<'a> {
        Content::Own { block, cache_control: None }
    }
}

#[derive(Serialize)]
struct Tool<'a> {
    name: &'a str,
    description: &'a str,
    input_schema: Arc<RawValue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cache_control: Option<Kind>,
}

#[derive(Clone, Copy, Serialize)]
struct Kind {
    r#type: &'static str,
}

#[derive(Serialize)]
struct OutputConfig<'a> {
    effort: &'a str,
}
