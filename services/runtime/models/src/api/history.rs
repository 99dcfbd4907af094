//! Makes any history fit to send. It may hold whatever a model got wrong, or another provider
//! allowed, and a server that rejected it once would reject it for the rest of the conversation.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::Regex;
use reins_proto::v1::ToolCall;
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};

use super::Api;
use super::transcript::Fingerprint;
use crate::Message;
use crate::json;

/// Stands in for a text that is blank, which several servers reject.
pub(super) const NO_TEXT: &str = "(no text)";
const MAX_NAME_CHARS: usize = 64;

/// The control tokens of the chat templates of open models.
static TEMPLATE_TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(<)([|｜][^\s|｜<>]{1,40}[|｜]>|(?:start|end)_of_turn>)|(\[)(/?(?:INST|TOOL_CALLS|TOOL_RESULTS|SYSTEM_PROMPT)\])")
        .expect("a valid pattern")
});

pub(super) fn or_no_text(text: &str) -> &str {
    if text.trim_start().is_empty() { NO_TEXT } else { text }
}

/// The text with a zero-width space inside each control token. A server that renders a template and
/// then tokenizes it would otherwise let a web page end its own message and start a system's.
pub(crate) fn without_template_tokens(text: Cow<'_, str>) -> Cow<'_, str> {
    match TEMPLATE_TOKEN.replace_all(&text, "${1}${3}\u{200b}${2}${4}") {
        Cow::Owned(changed) => changed.into(),
        Cow::Borrowed(_) => text,
    }
}

/// A user's message as the model reads it.
pub(super) fn user_text(message: &Message) -> Cow<'_, str> {
    match (message.note.text(), message.content.text()) {
        ("", text) | (text, "") => text.into(),
        (note, text) => [note, "\n\n", text].concat().into(),
    }
}

/// A call whose id, name and arguments the API accepts.
pub(super) struct Call<'a> {
    pub id: Cow<'a, str>,
    pub name: Cow<'a, str>,
    pub arguments: Cow<'a, RawValue>,
}

impl<'a> Call<'a> {
    pub fn new(api: Api, call: &'a ToolCall) -> Call<'a> {
        Call {
            id: id(api, &call.id),
            name: name(&call.name),
            arguments: arguments(&call.arguments),
        }
    }

    pub fn is_as_written(&self) -> bool {
        use Cow::Borrowed;
        matches!(self, Call { id: Borrowed(_), name: Borrowed(_), arguments: Borrowed(_) })
    }
}

/// The same id always maps to the same, so that a call and its result stay paired.
pub(super) fn id(api: Api, id: &str) -> Cow<'_, str> {
    let accepted = match api {
        Api::Chat => id.len() <= 40,
        Api::Responses => id.len() <= 64,
        Api::Anthropic => id.len() <= 64 && id.chars().all(is_name_char),
    };
    if accepted && !id.is_empty() {
        return id.into();
    }
    format!("call_{}", hashed(id)).into()
}

/// An id as Mistral's chat template wants it.
pub(super) fn short_id(id: &str) -> Cow<'_, str> {
    const LENGTH: usize = 9;
    if id.len() == LENGTH && id.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
        return id.into();
    }
    hashed(id)[..LENGTH].to_owned().into()
}

fn hashed(id: &str) -> String {
    let mut fingerprint = Fingerprint::default();
    fingerprint.add(id);
    fingerprint.hex()
}

fn name(name: &str) -> Cow<'_, str> {
    if name.is_empty() {
        Cow::Owned("unnamed".into())
    } else if name.len() <= MAX_NAME_CHARS && name.chars().all(is_name_char) {
        name.into()
    } else {
        name.chars().map(|c| if is_name_char(c) { c } else { '_' }).take(MAX_NAME_CHARS).collect()
    }
}

fn is_name_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '-'
}

/// Most servers parse the arguments of past calls. Wrapped, bad ones still show the model its slip.
pub(super) fn arguments(text: &str) -> Cow<'_, RawValue> {
    #[derive(Serialize)]
    struct Wrapper<'a> {
        malformed_arguments: &'a str,
    }

    match json::object(if text.trim().is_empty() { "{}" } else { text }) {
        Some(object) => Cow::Borrowed(object),
        None => {
            Cow::Owned(to_raw_value(&Wrapper { malformed_arguments: text }).unwrap_or_default())
        }
    }
}
