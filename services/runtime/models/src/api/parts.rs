//! A message's attachments as the parts of a request. A line names each one, shown or not, so that
//! the model can speak of it and hand it to a tool.

use std::borrow::Cow;
use std::fmt;

use base64::display::Base64Display;
use base64::prelude::BASE64_STANDARD;
use reins_proto::v1::{Attachment, MediaKind};
use serde::{Serialize, Serializer};
use serde_json::value::RawValue;

use super::Request;
use crate::frames::as_text;
use crate::{Content, Message};

/// Without a `detail`, OpenAI's newer models put no cap on an image's tokens.
pub(super) const DETAIL: &str = "high";

pub(super) enum Part<'a> {
    Text(String),
    Image(Encoded<'a>),
    Pdf { name: &'a str, content: Encoded<'a> },
}

/// Content that is written as a `data:` URL, or as bare base64.
#[derive(Clone, Copy)]
pub(super) struct Encoded<'a> {
    pub media_type: &'a str,
    bytes: &'a [u8],
    is_url: bool,
}

impl Encoded<'_> {
    pub fn bare(self) -> Self {
        Self { is_url: false, ..self }
    }
}

impl fmt::Display for Encoded<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_url {
            write!(f, "data:{};base64,", self.media_type)?;
        }
        Base64Display::new(self.bytes, &BASE64_STANDARD).fmt(f)
    }
}

impl Serialize for Encoded<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'a> Request<'a> {
    pub(super) fn parts(&self, message: &'a Message) -> Vec<Part<'a>> {
        let mut parts = Vec::new();
        for attachment in message.content.attachments() {
            let label = label(attachment);
            let bytes = match self.content_of(attachment) {
                Ok(bytes) => bytes,
                Err(why) => {
                    parts.push(Part::Text(format!("[{label}. It is not shown, since {why}.]")));
                    continue;
                }
            };
            let content = Encoded { media_type: &attachment.media_type, bytes, is_url: true };
            let heading = Part::Text(format!("[{label}]"));
            match attachment.kind() {
                Some(MediaKind::Pdf) => {
                    let name = Some(&*attachment.name).filter(|name| !name.is_empty());
                    parts
                        .extend([heading, Part::Pdf { name: name.unwrap_or("file.pdf"), content }]);
                }
                Some(_) => parts.extend([heading, Part::Image(content)]),
                None => {
                    let text = String::from_utf8_lossy(bytes);
                    let text = format!("[{label}]\n{}\n[End of attachment]", as_text(&text));
                    parts.push(Part::Text(text));
                }
            }
        }
        parts
    }

    fn content_of(&self, attachment: &Attachment) -> Result<&'a [u8], &'static str> {
        if !self.media.accepts(attachment) {
            return Err("you cannot read its type");
        }
        if !self.shown.iter().any(|shown| std::ptr::eq(*shown, attachment)) {
            return Err("later attachments have taken its room");
        }
        let content = self.prompt.contents.and_then(|contents| contents.get(&attachment.id));
        content.map(Vec::as_slice).ok_or("it has been deleted")
    }
}

fn label(Attachment { id, name, media_type, .. }: &Attachment) -> String {
    match name.as_str() {
        "" => format!("Attachment {id}, {media_type}"),
        name => {
            let name = serde_json::Value::from(as_text(name).replace(']', "&#93;"));
            format!("Attachment {id}, {name}, {media_type}")
        }
    }
}

/// A message's content: plain text where that is all, since some servers take nothing else.
#[derive(Clone, Serialize)]
#[serde(untagged)]
pub(super) enum TextOr<'a, P> {
    Text(Cow<'a, str>),
    /// A text that is a JSON string already.
    Escaped(&'a RawValue),
    Parts(Vec<P>),
}

impl<'a, P: From<Part<'a>>> TextOr<'a, P> {
    /// `text`, followed by `parts`.
    pub fn new(mut text: Cow<'a, str>, parts: Vec<Part<'a>>) -> Self {
        if parts.iter().any(|part| !matches!(part, Part::Text(_))) {
            let first = (!text.trim().is_empty()).then(|| Part::Text(text.into_owned()));
            return Self::Parts(first.into_iter().chain(parts).map(P::from).collect());
        }
        for part in &parts {
            if let Part::Text(more) = part {
                text.to_mut().extend(["\n\n", more]);
            }
        }
        Self::Text(text)
    }

    /// The same for a tool's result, whose `text` is most often that of `result` itself.
    pub fn of_result(result: &'a Content, text: Cow<'a, str>, parts: Vec<Part<'a>>) -> Self {
        match (Self::new(text, parts), result.json()) {
            (Self::Text(text), Some(json)) if std::ptr::eq(&*text, result.text()) => {
                Self::Escaped(json)
            }
            (content, _) => content,
        }
    }
}
