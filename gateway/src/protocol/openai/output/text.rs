//! The text of a reply while it is written. What has been sent cannot be taken back.

use reins_proto::v1::TextDelta;

use super::{Change, Item, Output, Phase};

/// One step's reply, as far as its deltas have come.
#[derive(Default)]
pub(super) struct Writing {
    attempt: i32,
    /// The attempt's text so far.
    pub text: String,
    /// The index of the message that is open, and that of the reasoning.
    message: Option<usize>,
    reasoning: Option<usize>,
    /// How many items this step has opened, which keeps their ids apart.
    opened: usize,
}

impl Output {
    /// Says that the deltas will start again from the beginning of the reply.
    pub fn rewind(&mut self) {
        self.writing.text.clear();
    }

    /// A new attempt that repeats what was sent sends nothing, until it goes further or departs.
    pub(super) fn take_delta(&mut self, delta: TextDelta) {
        if delta.attempt != self.writing.attempt {
            self.writing.attempt = delta.attempt;
            self.rewind();
        }
        let start = self.writing.text.len();
        self.writing.text.push_str(&delta.text);
        if !self.is_live() {
            return;
        }
        let sent = self.sent().get(start..).unwrap_or_default();
        if self.sent().len() >= start
            && let Some(unsent) = delta.text.strip_prefix(sent)
        {
            self.write(delta.step, unsent.to_owned());
        } else if !sent.starts_with(&delta.text) {
            self.close_message(Phase::Commentary);
            self.write(delta.step, self.writing.text.clone());
        }
    }

    pub(super) fn take_reasoning(&mut self, TextDelta { step, text, .. }: TextDelta) {
        // Items cannot overlap, so reasoning that comes in the middle of a message is left out.
        if self.is_live() && self.writing.message.is_none() {
            let index = self.writing.reasoning.unwrap_or_else(|| {
                let id = self.next_id("rs", step);
                self.open(Item::Reasoning { id, text: String::new() })
            });
            self.writing.reasoning = Some(index);
            self.grow(index, text);
        }
    }

    /// Ends a step with the whole of its text.
    pub(super) fn finish_text(&mut self, step: i32, whole: &str, phase: Phase) {
        if !whole.starts_with(self.sent()) {
            self.close_message(Phase::Commentary);
        }
        self.write(step, whole[self.sent().len()..].to_owned());
        self.close_message(phase);
        self.writing = Writing::default();
    }

    /// Closes whatever is open.
    pub(super) fn close_message(&mut self, ending: Phase) {
        self.changes.extend(self.writing.reasoning.take().map(Change::Closed));
        if let Some(index) = self.writing.message.take() {
            if let Item::Message { phase, .. } = &mut self.items[index] {
                *phase = ending;
            }
            self.changes.push(Change::Closed(index));
        }
    }

    fn sent(&self) -> &str {
        match self.writing.message.map(|index| &self.items[index]) {
            Some(Item::Message { text, .. }) => text,
            _ => "",
        }
    }

    fn write(&mut self, step: i32, text: String) {
        if text.is_empty() {
            return;
        }
        let index = self.writing.message.unwrap_or_else(|| {
            self.close_message(Phase::Commentary);
            let id = self.next_id("msg", step);
            self.open(Item::Message { id, text: String::new(), phase: Phase::CutShort })
        });
        self.writing.message = Some(index);
        self.grow(index, text);
    }

    fn grow(&mut self, index: usize, more: String) {
        if let Some(text) = self.items[index].text_mut() {
            text.push_str(&more);
        }
        self.changes.push(Change::Grew(index, more));
    }

    /// The journal knows a step's message by the id without the last number.
    fn next_id(&mut self, prefix: &str, step: i32) -> String {
        let id = format!("{prefix}_{}_{step}", self.id.run_id);
        let is_taken =
            self.items.iter().rev().take(self.writing.opened).any(|item| item.id() == id);
        self.writing.opened += 1;
        if is_taken { format!("{id}_{}", self.writing.opened) } else { id }
    }
}
