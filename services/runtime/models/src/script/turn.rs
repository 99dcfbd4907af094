//! A prompt as a script sees it: the user's last message, and what came before and after.

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::Offset;
use reins_proto::v1::Role;

use crate::{Message, Prompt};

pub(super) struct Turn<'a> {
    pub prompt: &'a Prompt<'a>,
    pub input: &'a str,
    pub note: &'a str,
    before: &'a [Message],
    after: &'a [Message],
}

impl<'a> Turn<'a> {
    pub fn new(prompt: &'a Prompt<'a>) -> Turn<'a> {
        let messages = prompt.messages;
        match messages.iter().rposition(|message| message.role == Role::User) {
            Some(last) => Turn {
                prompt,
                input: messages[last].content.text(),
                note: messages[last].note.text(),
                before: &messages[..last],
                after: &messages[last + 1..],
            },
            None => Turn { prompt, input: "", note: "", before: &[], after: messages },
        }
    }

    /// How often the model has replied since the user's message.
    pub fn step(&self) -> usize {
        self.after.iter().filter(|message| message.role == Role::Assistant).count()
    }

    /// The results of the last step's calls.
    pub fn results(&self) -> impl DoubleEndedIterator<Item = &'a str> {
        let step = self.after.rsplit(|message| message.role != Role::Tool).next();
        step.unwrap_or_default().iter().map(|message| message.content.text())
    }

    pub fn result(&self) -> Option<&'a str> {
        self.results().next_back()
    }

    /// The notes and texts of the earlier messages, each on a new line.
    pub fn history(&self) -> String {
        let texts =
            self.before.iter().flat_map(|message| [message.note.text(), message.content.text()]);
        texts.filter(|text| !text.is_empty()).collect::<Vec<_>>().join("\n")
    }

    /// The note has the date in the user's time zone.
    pub fn today(&self) -> Date {
        let mut starts = self.note.match_indices(|c: char| c.is_ascii_digit());
        starts
            .find_map(|(start, _)| {
                let text = self.note.get(start..start + "YYYY-MM-DD".len())?;
                Date::strptime("%Y-%m-%d", text).ok()
            })
            .unwrap_or_else(|| Offset::UTC.to_datetime(Timestamp::now()).date())
    }
}
