//! Reconciles the text that is on the screen with text that may arrive twice, or be replaced.

use reins_proto::v1::TextDelta;

/// The reply that is being written.
#[derive(Default)]
pub struct Answer {
    /// The step and attempt that `received` belongs to.
    attempt: Option<(i32, i32)>,
    received: String,
    shown: String,
}

/// What to print.
#[derive(Debug, PartialEq)]
pub enum Edit {
    Append(String),
    /// What was shown is void, and this takes its place.
    Replace(String),
}

impl Answer {
    pub fn add(&mut self, delta: &TextDelta) -> Edit {
        let attempt = Some((delta.step, delta.attempt));
        if self.attempt != attempt {
            self.attempt = attempt;
            self.received.clear();
        }
        self.received += &delta.text;
        if self.shown.starts_with(&self.received) {
            return Edit::Append(String::new());
        }
        let edit = self.edit_to(&self.received);
        self.shown.clone_from(&self.received);
        edit
    }

    /// Expects the deltas to start again.
    pub fn rewind(&mut self) {
        self.attempt = None;
    }

    /// Ends the reply with its whole, durable text.
    pub fn finish(&mut self, text: &str) -> Edit {
        std::mem::take(self).edit_to(text)
    }

    fn edit_to(&self, text: &str) -> Edit {
        match text.strip_prefix(&self.shown) {
            Some(rest) => Edit::Append(rest.into()),
            None => Edit::Replace(text.into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn delta(attempt: i32, text: &str) -> TextDelta {
        TextDelta { step: 1, attempt, text: text.into() }
    }

    #[test]
    fn text_that_comes_again_after_a_reconnection_is_shown_once() {
        let mut answer = Answer::default();
        assert_eq!(answer.add(&delta(1, "张三 is")), Edit::Append("张三 is".into()));
        answer.rewind();
        assert_eq!(answer.add(&delta(1, "张三")), Edit::Append("".into()));
        assert_eq!(answer.add(&delta(1, " is free")), Edit::Append(" free".into()));
        assert_eq!(answer.finish("张三 is free."), Edit::Append(".".into()));
    }

    #[test]
    fn a_new_attempt_that_differs_replaces_the_text() {
        let mut answer = Answer::default();
        answer.add(&delta(1, "Yes"));
        assert_eq!(answer.add(&delta(2, "No")), Edit::Replace("No".into()));
        assert_eq!(answer.finish("No"), Edit::Append("".into()));
    }
}
