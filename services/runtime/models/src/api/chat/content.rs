//! Separates a reply's text from the reasoning that some servers put into the same field.

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::fault::Fault;
use crate::json::{self, Text};
use crate::partial::PartialReply;

/// The tags around the reasoning of most open models, of Gemini, and of gpt-oss.
const TAGS: [(&str, &str); 3] = [
    ("<think>", "</think>"),
    ("<thought>", "</thought>"),
    ("<|channel|>", "<|channel|>final<|message|>"),
];
/// Some chat templates write the opening tag themselves, so a reply has only this.
const LONE_CLOSING_TAG: &str = "</think>\n\n";

const MAX_LEADING_SPACE: usize = 256;

#[derive(Default)]
pub(super) struct Content {
    /// Whether the server's chat template may have opened the reasoning.
    pub may_begin_inside: bool,
    phase: Phase,
    /// Text that cannot be placed yet, since it may be the start of a tag.
    held: String,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Phase {
    #[default]
    Start,
    /// Until this tag.
    Reasoning(&'static str),
    /// The white space after the reasoning.
    Gap,
    Answer,
}

/// An entry of `content`, where that is a list.
#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Part<'a> {
    r#type: Text<'a>,
    text: Text<'a>,
    refusal: Text<'a>,
    thinking: Option<&'a RawValue>,
}

impl Content {
    pub fn add(
        &mut self,
        content: Option<&RawValue>,
        partial: &mut PartialReply,
    ) -> Result<(), Fault> {
        match content {
            None => Ok(()),
            Some(list) if list.get().starts_with('[') => {
                let parts: Vec<&RawValue> = serde_json::from_str(list.get())?;
                parts.into_iter().try_for_each(|part| self.add_part(part, partial))
            }
            Some(part) => self.add_part(part, partial),
        }
    }

    fn add_part(&mut self, raw: &RawValue, partial: &mut PartialReply) -> Result<(), Fault> {
        if !raw.get().starts_with('{') {
            self.add_text(&json::parse::<Text>(Some(raw))?, partial);
            return Ok(());
        }
        let part: Part = serde_json::from_str(raw.get())?;
        match &*part.r#type {
            "" | "text" | "output_text" => self.add_text(&part.text, partial),
            "refusal" => partial.refusal.push_str(&part.refusal),
            // Mistral's `thinking`, or something else that is no part of the answer.
            _ => {
                partial.opaque_bytes +=
                    part.text.len() + part.thinking.map_or(0, |it| it.get().len())
            }
        }
        Ok(())
    }

    fn add_text(&mut self, text: &str, partial: &mut PartialReply) {
        if self.phase == Phase::Answer {
            return partial.text.push_str(text);
        }
        self.held.push_str(text);
        if self.phase == Phase::Start {
            let start = self.held.trim_start();
            if let Some((opening, closing)) = TAGS.iter().find(|(it, _)| start.starts_with(it)) {
                let tag_end = self.held.len() - start.len() + opening.len();
                partial.opaque_bytes += self.held.drain(..tag_end).as_str().len();
                self.phase = Phase::Reasoning(closing);
            } else if !TAGS.iter().any(|(opening, _)| opening.starts_with(start))
                || self.held.len() > MAX_LEADING_SPACE
            {
                self.begin_answer(partial);
            }
        }
        if let Phase::Reasoning(closing) = self.phase {
            let found = self.held.find(closing).map(|at| at + closing.len());
            let undecided =
                self.held.floor_char_boundary(self.held.len().saturating_sub(closing.len()));
            partial.add_reasoning(&self.held[..found.map_or(undecided, |end| end - closing.len())]);
            partial.opaque_bytes += self.held.drain(..found.unwrap_or(undecided)).as_str().len();
            if found.is_some() {
                self.phase = Phase::Gap;
            }
        }
        if self.phase == Phase::Gap {
            self.held = self.held.trim_start().to_owned();
            if !self.held.is_empty() {
                self.begin_answer(partial);
            }
        }
    }

    fn begin_answer(&mut self, partial: &mut PartialReply) {
        partial.text.push_str(&std::mem::take(&mut self.held));
        self.phase = Phase::Answer;
    }

    pub fn end(&mut self, partial: &mut PartialReply) {
        if self.phase == Phase::Start && !self.held.trim().is_empty() {
            self.begin_answer(partial);
        }
        // A text that quotes the tag has the opening one too, or has it in a block of code.
        if self.may_begin_inside
            && let Some((reasoning, answer)) = partial.text.split_once(LONE_CLOSING_TAG)
            && !reasoning.contains("<think>")
            && reasoning.matches("```").count() % 2 == 0
        {
            partial.discard_start(partial.text.len() - answer.trim_start().len());
        }
    }
}
