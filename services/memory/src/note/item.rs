//! One memory, episode or passage, as the model reads it.

use std::borrow::Cow;
use std::fmt::{self, Write};
use std::sync::LazyLock;

use regex::Regex;
use reins_proto::v1::{CallStatus, Episode, Memory, Passage};
use serde_json::json;

use super::Section;
use crate::episodes;
use crate::text::{clip, date_time, estimate_tokens, quote};

#[derive(Clone, Debug, PartialEq)]
pub struct Item {
    pub section: Section,
    /// A memory has none where the model could do nothing with it.
    pub id: Option<String>,
    /// When a memory was said. It is shown once, above the memories that share it.
    pub time: String,
    /// What is shown, apart from a memory's id and time.
    pub text: String,
}

impl Item {
    pub fn memory(memory: &Memory, with_id: bool) -> Self {
        let time = date_time(memory.event_time).strftime("%Y-%m-%d %H:%M").to_string();
        let mark = if memory.untrusted { "(untrusted) " } else { "" };
        let colon = if memory.speaker.is_empty() { "" } else { ": " };
        let text = format!("{mark}{}{colon}{}", memory.speaker, memory.text).replace("\r\n", "\n");
        let is_line_break = |c| matches!(c, '\n'..='\r' | '\u{85}' | '\u{2028}' | '\u{2029}');
        // Text that looks like an id would be read back as one.
        let text = if text.starts_with("(id ") { format!("\\{text}") } else { text };
        Self {
            section: Section::Memories,
            id: with_id.then(|| memory.id.clone()),
            time: time.trim_end_matches(" 00:00").to_owned(),
            text: without_tags(&text).replace(is_line_break, "\\n"),
        }
    }

    pub fn episode(episode: &Episode) -> Self {
        let steps = episode.steps.iter().take(20).map(|step| match step.status() {
            CallStatus::Succeeded => step.tool.clone(),
            // The model made this name up, perhaps at the bidding of something that it read.
            CallStatus::Invalid => "(an invalid call)".to_owned(),
            status => format!("{} ({status:?})", step.tool),
        });
        let mut line = json!({
            "id": episode.run_id,
            "date": date_time(episode.create_time).date().to_string(),
            "task": clip(&episode.task, 500),
            "tools": steps.collect::<Vec<_>>(),
            "ending": format!("{:?}", episode.ending()),
            "went_well": episodes::went_well(episode),
        });
        if let Some(feedback) = &episode.feedback {
            line["feedback"] =
                json!({"score": feedback.score, "comment": clip(&feedback.comment, 500)});
        }
        Self::with_id(Section::Episodes, &episode.run_id, quote(&line))
    }

    pub fn passage(passage: &Passage) -> Self {
        let mut text =
            format!("<passage id=\"{}\" document={}", passage.id, quote(&json!(passage.document)));
        if !passage.headings.is_empty() {
            let _ = write!(text, " section={}", quote(&json!(passage.headings.join(" / "))));
        }
        if passage.page > 0 {
            let _ = write!(text, " page=\"{}\"", passage.page);
        }
        let _ = write!(text, ">\n{}\n</passage>", without_tags(&passage.text));
        Self::with_id(Section::Documents, &passage.id, text)
    }

    pub(super) fn with_id(section: Section, id: &str, text: String) -> Self {
        Self { section, id: Some(id.to_owned()), time: String::new(), text }
    }

    /// Roughly its tokens, without those of its time.
    pub fn tokens(&self) -> usize {
        estimate_tokens(&self.to_string()) + 1
    }

    /// Whether a model that has read this needs no `other`.
    pub fn covers(&self, other: &Self) -> bool {
        (self.section, &self.text, &self.time) == (other.section, &other.text, &other.time)
            && (other.id.is_none() || self.id == other.id)
    }
}

impl fmt::Display for Item {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.section, &self.id) {
            (Section::Memories, Some(id)) => {
                write!(f, "- (id {}) {}", quote(&json!(id)), self.text)
            }
            (Section::Memories, None) => write!(f, "- {}", self.text),
            _ => f.write_str(&self.text),
        }
    }
}

/// The text with those tags escaped that would end its section, or begin another.
fn without_tags(text: &str) -> Cow<'_, str> {
    static TAG: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r"(?i)<(\s*/?\s*(?:state|memories|episodes|documents|passage|summary)\b)";
        Regex::new(pattern).expect("a valid pattern")
    });
    TAG.replace_all(text, "&lt;$1")
}
