//! Shows a conversation's messages as a [`Layout`] says.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::HashMap;
use std::iter;

use reins_proto::v1::{Message, Role};

use super::layout::{Layout, Reference};
use super::tokens::Counter;
use crate::text::clip;

/// The bytes that an old tool result keeps.
const SHRUNK_BYTES: usize = 120;

/// The latest messages of a conversation: some history, then the run's own.
pub struct Thread {
    first: usize,
    /// The position of the run's request.
    pub(super) base: usize,
    /// How many messages after that request are not here, since nothing needs them.
    omitted: usize,
    messages: Vec<Message>,
    /// Exact counts, by a message's position and the lengths of its text and note as it is shown.
    counts: RefCell<HashMap<[usize; 3], usize>>,
}

impl Thread {
    /// `history` ends just before the position `base`, and `own` is not empty.
    pub fn new(mut history: Vec<Message>, base: u64, own: Vec<Message>) -> Self {
        let first = base as usize - history.len();
        history.extend(own);
        Self {
            first,
            base: base as usize,
            omitted: 0,
            messages: history,
            counts: RefCell::default(),
        }
    }

    pub fn omitting(self, omitted: usize) -> Self {
        Self { omitted, ..self }
    }

    /// The position after the last message.
    pub(super) fn end(&self) -> usize {
        self.first + self.omitted + self.messages.len()
    }

    pub(super) fn at(&self, position: usize) -> &Message {
        let omitted = if position > self.base { self.omitted } else { 0 };
        &self.messages[position - self.first - omitted]
    }

    /// The tokens of the message at `position`, as it is `shown`. One assembly asks several times.
    pub(super) fn tokens(&self, counter: Counter, position: usize, shown: &Message) -> usize {
        if counter != Counter::Exact {
            return counter.message(shown);
        }
        let key = [position, shown.text.len(), shown.note.len()];
        *self.counts.borrow_mut().entry(key).or_insert_with(|| counter.message(shown))
    }

    pub fn request(&self) -> &Message {
        self.at(self.base)
    }

    pub(super) fn is_untrusted(&self) -> bool {
        self.messages.iter().any(|message| message.untrusted)
    }

    /// The positions that a layout shows.
    pub(super) fn positions(&self, layout: &Layout) -> impl Iterator<Item = usize> + use<> {
        iter::once(layout.head as usize).chain(layout.resume()..self.end())
    }

    /// The context that a reference names, with each message's position.
    pub(super) fn show<'a>(
        &'a self,
        reference: &'a Reference,
    ) -> impl Iterator<Item = (usize, Cow<'a, Message>)> {
        let layout = &reference.layout;
        self.positions(layout).map(move |position| {
            let mut message = self.shrunk(position, layout);
            if position == self.base && !reference.note.is_empty() {
                reference.annotate(message.to_mut());
            }
            if position == layout.head as usize && layout.hidden() > 0 {
                message.to_mut().note.insert_str(0, &layout.preface());
            }
            (position, message)
        })
    }

    /// A message, cut short if it is a result that the layout has no room for.
    pub(super) fn shrunk(&self, position: usize, layout: &Layout) -> Cow<'_, Message> {
        let message = self.at(position);
        let bytes = match layout.newest_bytes {
            _ if message.role() != Role::Tool => return Cow::Borrowed(message),
            _ if position < layout.shrunk_until as usize => SHRUNK_BYTES,
            Some(bytes) if position < layout.compacted_at as usize => bytes as usize,
            _ => return Cow::Borrowed(message),
        };
        let length = whole_length(&message.text);
        let mut text =
            format!("{} [cut from {length} bytes to save room]", clip(&message.text, bytes));
        let keeps_attachments = position >= layout.shrunk_until as usize && bytes > 0;
        let mut attachments = message.attachments.clone();
        if text.len() >= message.text.len() {
            if keeps_attachments || attachments.is_empty() {
                return Cow::Borrowed(message);
            }
            text.clone_from(&message.text);
        }
        if !keeps_attachments {
            text.extend(
                attachments.drain(..).map(|it| format!(" [{} left out to save room]", it.id)),
            );
        }
        Cow::Owned(Message {
            role: message.role,
            text,
            attachments,
            call_id: message.call_id.clone(),
            is_error: message.is_error,
            untrusted: message.untrusted,
            ..Default::default()
        })
    }
}

/// The length of a result, which the runtime may have cut already.
fn whole_length(text: &str) -> usize {
    let stated =
        text.strip_suffix(" bytes to save room]").and_then(|rest| rest.rsplit_once(" [cut from "));
    stated.and_then(|(_, length)| length.parse().ok()).unwrap_or(text.len())
}
