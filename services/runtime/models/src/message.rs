//! Messages as the runtime holds them. They are converted from their protobuf form once, and are
//! then cheap to clone.

use std::iter::Sum;
use std::ops::Add;
use std::sync::Arc;

use reins_proto::v1::{self, Attachment, ProviderData, Role, ToolCall};
use serde_json::value::{RawValue, to_raw_value};

/// What a message or a tool's result says.
#[derive(Clone, Debug, Default)]
pub struct Content {
    text: Arc<str>,
    /// References, without their content.
    attachments: Arc<[Attachment]>,
    /// The text as a JSON string, if that has been made in advance.
    json: Option<Arc<RawValue>>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Message {
    pub role: Role,
    /// What Reins adds to a user's message. The model reads it before `content`.
    pub note: Content,
    pub content: Content,
    pub tool_calls: Arc<[ToolCall]>,
    /// The call that a tool's message answers.
    pub call_id: Arc<str>,
    pub is_error: bool,
    pub untrusted: bool,
    pub provider_data: Option<Arc<ProviderData>>,
}

/// The size of some part of a prompt, before any tokenizer has seen it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Size {
    bytes: usize,
    /// Stands in for a count that a provider does not give.
    pub likely_tokens: usize,
    /// Decides when memory must count exactly, so it errs high.
    pub most_tokens: usize,
}

impl Size {
    pub fn of(text: &str) -> Self {
        let ascii = text.bytes().filter(u8::is_ascii).count();
        let in_words = text.bytes().filter(|byte| matches!(byte, b'a'..=b'z' | b' ')).count();
        Self {
            bytes: text.len(),
            // A token for four characters of ASCII, and one for each other, as suits Chinese.
            likely_tokens: ascii.div_ceil(4) + text.chars().count() - ascii,
            // Words take under a token for two letters, but numbers, hashes and rare Chinese
            // characters can take one for each byte.
            most_tokens: text.len() - in_words / 2,
        }
    }

    /// The size of a reply, or of any message without its framing.
    pub(crate) fn of_reply(text: &str, calls: &[ToolCall]) -> Self {
        let calls = calls.iter().map(|call| Self::of(&call.name) + Self::of(&call.arguments));
        Self::of(text) + calls.sum()
    }

    fn of_attachment(attachment: &Attachment) -> Self {
        let tokens = attachment.tokens.max(0) as usize;
        Self { bytes: tokens * 3, likely_tokens: tokens, most_tokens: tokens }
    }

    /// What a budget sets aside for a prompt of this size.
    pub fn tokens_to_reserve(self) -> i64 {
        self.bytes.div_ceil(3) as i64
    }
}

impl Add for Size {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            bytes: self.bytes + other.bytes,
            likely_tokens: self.likely_tokens + other.likely_tokens,
            most_tokens: self.most_tokens + other.most_tokens,
        }
    }
}

impl Sum for Size {
    fn sum<I: Iterator<Item = Self>>(sizes: I) -> Self {
        sizes.fold(Self::default(), Add::add)
    }
}

impl Content {
    pub fn new(text: &str, attachments: &[Attachment]) -> Self {
        match attachments {
            [] => text.into(),
            _ => Self { text: text.into(), attachments: attachments.into(), json: None },
        }
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn attachments(&self) -> &[Attachment] {
        &self.attachments
    }

    /// The same attachments, with another text.
    pub fn with_text(&self, text: impl Into<Arc<str>>) -> Self {
        Self { text: text.into(), attachments: self.attachments.clone(), json: None }
    }

    /// Escapes the text now, so that each request that holds it has only to copy it. The text
    /// then takes twice the memory.
    pub fn escape_in_advance(&mut self) {
        self.json = to_raw_value(self.text()).ok().map(Arc::from);
    }

    pub(crate) fn json(&self) -> Option<&RawValue> {
        self.json.as_deref()
    }
}

impl PartialEq for Content {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text && self.attachments == other.attachments
    }
}

impl<T: Into<Arc<str>>> From<T> for Content {
    fn from(text: T) -> Self {
        Self { text: text.into(), ..Self::default() }
    }
}

impl Message {
    pub fn user(text: &str) -> Self {
        Self { role: Role::User, content: text.into(), ..Self::default() }
    }

    /// About how many bytes it takes on the wire.
    pub fn bytes(&self) -> usize {
        let calls = self.tool_calls.iter().map(|call| call.arguments.len());
        let opaque = self.provider_data.as_ref().map_or(0, |opaque| opaque.data.len());
        self.content.text().len() + calls.sum::<usize>() + opaque
    }

    pub fn size(&self) -> Size {
        let ids = self.tool_calls.iter().map(|call| &*call.id).chain([&*self.call_id]);
        let reasoning = self.provider_data.as_ref().map_or(0, |opaque| opaque.data.len() / 4);
        // A chat template adds a few tokens to each message, and some show ids and reasoning too.
        let most_tokens = 8 + ids.map(Size::of).sum::<Size>().most_tokens + reasoning;
        let framing = Size { bytes: 0, likely_tokens: 4, most_tokens };
        let attached = self.content.attachments().iter().map(Size::of_attachment).sum();
        let said =
            Size::of(self.note.text()) + Size::of_reply(self.content.text(), &self.tool_calls);
        framing + said + attached
    }
}

impl From<&v1::Message> for Message {
    fn from(message: &v1::Message) -> Self {
        Self {
            role: message.role(),
            note: message.note.as_str().into(),
            content: Content::new(&message.text, &message.attachments),
            tool_calls: message.tool_calls.as_slice().into(),
            call_id: message.call_id.as_str().into(),
            is_error: message.is_error,
            untrusted: message.untrusted,
            provider_data: message.provider_data.clone().map(Arc::new),
        }
    }
}

impl From<&Message> for v1::Message {
    fn from(message: &Message) -> Self {
        Self {
            role: message.role.into(),
            note: message.note.text().to_owned(),
            text: message.content.text().to_owned(),
            tool_calls: message.tool_calls.to_vec(),
            call_id: message.call_id.to_string(),
            is_error: message.is_error,
            untrusted: message.untrusted,
            provider_data: message.provider_data.as_deref().cloned(),
            attachments: message.content.attachments().to_vec(),
            author: String::new(),
        }
    }
}
