//! What a model is given of a tool's answer.

use reins_filter::Filter;
use reins_proto::v1::{Attachment, CallStatus, ToolResult};
use serde::Deserialize;

use crate::tool::Tool;

const MAX_MEMORIES: usize = 16;
const MAX_MEMORY_BYTES: usize = 2048;
const CUT: &str = "\n[The output was over the tool's limit, and the rest was dropped.]";
/// The most that a result may hold, marker included.
const MAX_RESULT_BYTES: usize = 1 << 20;
/// How far before a cut the start of something that the filter removes is looked for.
const MAX_SPLIT_BYTES: usize = 8192;

/// A tool's answer, before filtering.
pub struct Answer {
    pub status: CallStatus,
    pub text: String,
    pub truncated: bool,
    pub attachments: Vec<Attachment>,
    /// Lines that follow the text.
    pub notes: String,
    /// Whether the text is one page of several.
    pub has_more: bool,
}

impl Answer {
    pub fn whole(status: CallStatus, text: String) -> Self {
        Self {
            status,
            text,
            truncated: false,
            attachments: Vec::new(),
            notes: String::new(),
            has_more: false,
        }
    }
}

/// A result whose text comes from Reins, and not from a tool.
pub fn verdict(status: CallStatus, output: String) -> ToolResult {
    ToolResult { status: status.into(), output, ..Default::default() }
}

pub async fn review(tool: &Tool, filter: &Filter, mut answer: Answer) -> ToolResult {
    answer.truncated |= cut(&mut answer.text, tool.max_output_bytes);
    let declares = tool.declares_memories && answer.status == CallStatus::Succeeded;
    let result = filtered(filter, answer).await;
    let memories = if declares { memories(&result.output) } else { Vec::new() };
    ToolResult { untrusted: !tool.trusted_output, memories, ..result }
}

/// The answer as the filter leaves it, with a marker if it was cut.
pub async fn filtered(filter: &Filter, answer: Answer) -> ToolResult {
    let Answer { status, mut text, truncated, mut attachments, notes, .. } = answer;
    if truncated {
        // No rule would match the first half of a key.
        let tail = text.floor_char_boundary(text.len().saturating_sub(MAX_SPLIT_BYTES));
        text.truncate(tail + filter.safe_prefix_len(&text[tail..]));
    }
    if !notes.is_empty() {
        text += &format!("\n{notes}");
    }
    // Neither PostgreSQL nor some model APIs take NUL in text.
    if text.contains('\0') {
        text = text.replace('\0', "\u{fffd}");
    }
    let review = filter.review(&text).await;
    let is_blocked = review.blocked.is_some();
    let (filter_hits, mut output) = (review.hits, review.text.into_owned());
    // Redaction can make a text longer.
    if truncated || output.len() > MAX_RESULT_BYTES {
        cut(&mut output, MAX_RESULT_BYTES - CUT.len());
        output += CUT;
    }
    // No filter reads the bytes, so they go only with a text that is not blocked.
    attachments.retain(|_| !is_blocked);
    for attachment in &mut attachments {
        attachment.text.clear();
        attachment.name = filter.review(&attachment.name).await.text.into_owned();
    }
    ToolResult { status: status.into(), output, filter_hits, attachments, ..Default::default() }
}

fn cut(text: &mut String, limit: usize) -> bool {
    let over = text.len() > limit;
    text.truncate(text.floor_char_boundary(limit));
    over
}

fn memories(output: &str) -> Vec<String> {
    #[derive(Deserialize)]
    struct Declared {
        memories: Vec<String>,
    }
    // Notes may follow the JSON.
    let declared = serde_json::Deserializer::from_str(output).into_iter::<Declared>().next();
    let declared = declared.and_then(Result::ok).map_or(Vec::new(), |all| all.memories);
    let fits = |fact: &String| !fact.trim().is_empty() && fact.len() <= MAX_MEMORY_BYTES;
    declared.into_iter().filter(fits).take(MAX_MEMORIES).collect()
}

#[cfg(test)]
mod tests {
    use reins_filter::Rules;
    use reins_proto::v1::{self, FilterStage};

    use super::*;
    use crate::tool::Performer;

    async fn reviewed(spec: v1::Tool, text: &str) -> ToolResult {
        let tool =
            crate::definition::tool("t", 1, &spec, Performer::Search, &mut Default::default());
        let answer = Answer::whole(CallStatus::Succeeded, text.into());
        review(&tool, Rules::defaults().select(FilterStage::ToolResult, None), answer).await
    }

    #[tokio::test]
    async fn output_is_untrusted_and_declares_nothing_unless_the_tool_says_so() {
        let text = r#"{"ok": true, "memories": ["张三喜欢下午开会", " "]}"#;
        let plain = reviewed(v1::Tool::default(), text).await;
        assert!(plain.untrusted && plain.memories.is_empty());
        let spec = v1::Tool { trusted_output: true, declares_memories: true, ..Default::default() };
        let declared = reviewed(spec, text).await;
        assert!(!declared.untrusted);
        assert_eq!(declared.memories, ["张三喜欢下午开会"]);
    }

    #[tokio::test]
    async fn output_past_the_limit_is_cut_between_characters_and_marked() {
        let spec = v1::Tool { max_output_bytes: Some(7), ..Default::default() };
        assert_eq!(reviewed(spec, "张三李四").await.output, format!("张三{CUT}"));
    }

    #[tokio::test]
    async fn a_key_that_the_limit_splits_is_dropped_whole() {
        let spec = v1::Tool { max_output_bytes: Some(24), ..Default::default() };
        let output = reviewed(spec, &format!("密钥 AKIA{}", "7Q".repeat(8))).await.output;
        assert_eq!(output, format!("密钥 {CUT}"));
    }
}
