//! Makes any history fit to send. It may hold whatever a model got wrong, or another provider
//! allowed, and a server that rejected it once would reject it for the rest of the conversation.

use std::borrow::Cow;

use reins_proto::v1::{ToolCall, ToolOffer};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

use super::Api;
use super::transcript::Fingerprint;
use crate::Message;
use crate::json;

const MAX_NAME_CHARS: usize = 64;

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
        Api::Anthropic => id.chars().all(is_name_char),
    };
    if accepted && !id.is_empty() {
        return id.into();
    }
    let mut fingerprint = Fingerprint::default();
    fingerprint.add(id);
    format!("call_{}", fingerprint.hex()).into()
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

/// The tool's schema with the `type` and `properties` that the APIs require and JSON Schema does not.
pub(super) fn schema(tool: &ToolOffer) -> Cow<'_, RawValue> {
    #[derive(Deserialize)]
    struct Keys {
        r#type: Option<IgnoredAny>,
        properties: Option<IgnoredAny>,
    }

    if let Ok(Keys { r#type: Some(_), properties: Some(_) }) =
        serde_json::from_str(&tool.parameters)
        && let Some(schema) = json::object(&tool.parameters)
    {
        return Cow::Borrowed(schema);
    }
    let mut schema: serde_json::Map<_, _> =
        serde_json::from_str(&tool.parameters).unwrap_or_default();
    schema.entry("type").or_insert("object".into());
    schema.entry("properties").or_insert(serde_json::Map::new().into());
    Cow::Owned(to_raw_value(&schema).unwrap_or_default())
}
