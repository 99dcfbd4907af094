//! MCP's definitions and results in the terms of Reins.

use reins_proto::v1::{self, Effect, ExecuteToolRequest, ProvidedTool};
use rmcp::model::{CallToolResult, ContentBlock, ResourceContents, Tool};
use serde_json::Value;

use super::failure;
use crate::output::{self, Output, Verdict};

/// The effect is only what the server claims. The registry decides whether that counts.
pub fn definition(tool: Tool) -> ProvidedTool {
    let hints = tool.annotations.unwrap_or_default();
    let effect = match (hints.read_only_hint, hints.idempotent_hint) {
        (Some(true), _) => Effect::Read,
        (_, Some(true)) => Effect::IdempotentWrite,
        _ => Effect::Write,
    };
    let definition = v1::Tool {
        description: tool.description.map(Into::into).or(tool.title).unwrap_or_default(),
        parameters: Value::Object((*tool.input_schema).clone()).to_string(),
        effect: effect.into(),
        ..Default::default()
    };
    ProvidedTool { name: tool.name.into(), tool: Some(definition) }
}

pub fn output(result: CallToolResult, call: &ExecuteToolRequest, refusals: &[String]) -> Output {
    let has_text = result.content.iter().any(|block| matches!(block, ContentBlock::Text(_)));
    // Structured content is meant to be repeated as text, and is not always.
    let structured =
        if has_text { None } else { result.structured_content.map(|it| it.to_string()) };
    let parts: Vec<_> =
        structured.into_iter().chain(result.content.into_iter().map(text)).collect();
    let mut text = parts.join("\n");
    let verdict = match result.is_error {
        Some(true) => Verdict::of_failure(call, failure::result_proves_no_effect(&text, refusals)),
        _ => Verdict::Done,
    };
    let limit = output::limit(call);
    let truncated = text.len() > limit;
    text.truncate(text.floor_char_boundary(limit));
    Output { text, verdict, truncated }
}

/// Models get text only, so anything else is named and left out.
fn text(block: ContentBlock) -> String {
    match block {
        ContentBlock::Text(content) => content.text,
        ContentBlock::Image(image) => format!("[an image, {}, not shown]", image.mime_type),
        ContentBlock::Audio(audio) => format!("[audio, {}, not shown]", audio.mime_type),
        ContentBlock::ResourceLink(link) => format!("[a link to {}]", link.uri),
        ContentBlock::Resource(embedded) => match embedded.resource {
            ResourceContents::TextResourceContents { text, .. } => text,
            _ => "[a binary resource, not shown]".into(),
        },
        _ => "[content of an unknown kind, not shown]".into(),
    }
}
