//! JSON-RPC messages. Arguments and results stay JSON text, so that numbers keep their digits.

use std::borrow::Cow;
use std::sync::LazyLock;
use std::time::Duration;

use regex::{Captures, Regex};
use reins_proto::v1::Challenge;
use reins_proto::v1::execute_tool_response::Outcome;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

pub const MAX_MESSAGE_BYTES: usize = 16 << 20;
/// How much of a reply that cannot be used is quoted.
const QUOTED_BYTES: usize = 2048;

/// A request's JSON result, or why there is none.
pub type Reply = Result<Box<RawValue>, Failure>;

#[derive(Clone, Debug)]
pub enum Failure {
    /// The server answered with an error.
    Error(RpcError),
    /// An HTTP status that is no success, with the words that came with it.
    Status { status: u16, words: String, pause: Option<Duration>, challenge: Option<String> },
    /// The server answered, but not with anything that can be read.
    Unusable(String),
    /// No answer came, and none will.
    Lost(Outcome),
}

#[derive(Clone, Debug)]
pub struct RpcError {
    pub code: i64,
    pub message: String,
    pub data: Value,
}

impl Failure {
    pub fn unusable(what: &str, bytes: &[u8]) -> Self {
        Self::Unusable(format!("the MCP server sent {what}: {}", quote(bytes)))
    }

    pub fn too_large() -> Self {
        Self::Unusable("the MCP server's reply is larger than 16 MiB".into())
    }

    pub fn lost(reason: impl Into<String>) -> Self {
        Self::Lost(Outcome::Unknown(reason.into()))
    }

    /// The outcome, if the server has refused the credentials.
    pub fn unauthorized(&self) -> Option<Outcome> {
        let Self::Status { status, words, challenge: Some(header), .. } = self else { return None };
        let text = format!(
            "the MCP server refused the credentials; check its `secret` or `oauth` ({words})"
        );
        Some(Outcome::Unauthorized(Challenge {
            status: (*status).into(),
            header: header.clone(),
            text,
        }))
    }

    pub fn into_words(self) -> String {
        match self {
            Self::Error(RpcError { message, data: Value::Null, .. }) => message,
            Self::Error(RpcError { message, data, .. }) => {
                format!("{message} ({})", quote(data.to_string().as_bytes()))
            }
            Self::Status { words, .. } | Self::Unusable(words) => words,
            Self::Lost(outcome) => reason(outcome),
        }
    }
}

pub fn reason(outcome: Outcome) -> String {
    let (Outcome::Output(reason)
    | Outcome::Error(reason)
    | Outcome::NotStarted(reason)
    | Outcome::Unknown(reason)
    | Outcome::Busy(reason)
    | Outcome::Unauthorized(Challenge { text: reason, .. })) = outcome;
    reason
}

pub fn quote(bytes: &[u8]) -> String {
    String::from_utf8_lossy(&bytes[..bytes.len().min(QUOTED_BYTES)]).trim().to_owned()
}

/// A request or, without an id, a notification.
#[derive(Serialize)]
#[serde(tag = "jsonrpc", rename = "2.0")]
pub struct Outgoing<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<u64>,
    pub method: &'a str,
    pub params: &'a RawValue,
}

impl Outgoing<'_> {
    pub fn line(&self) -> String {
        serde_json::to_string(self).expect("a message is JSON")
    }
}

pub enum Incoming {
    /// An error that the server could not tie to a request has no id.
    Response(Option<u64>, Reply),
    /// A request of the server's own, and the line that answers it.
    Request(String),
    Notification,
}

#[derive(Deserialize)]
struct Envelope {
    #[serde(default)]
    id: Value,
    method: Option<String>,
    result: Option<Box<RawValue>>,
    #[serde(default)]
    error: Value,
}

/// The message in `bytes`, or those of a batch.
pub fn read(bytes: &[u8]) -> Result<Vec<Incoming>, Failure> {
    let text = String::from_utf8_lossy(bytes);
    let text = whole_characters(text.trim_start_matches('\u{feff}').trim());
    let envelopes = match text.starts_with('[') {
        true => serde_json::from_str(&text),
        false => serde_json::from_str(&text).map(|one| vec![one]),
    };
    let envelopes: Vec<Envelope> =
        envelopes.map_err(|_| Failure::unusable("a reply that is not JSON-RPC", bytes))?;
    envelopes.into_iter().map(|envelope| envelope.classify(bytes)).collect()
}

impl Envelope {
    fn classify(self, bytes: &[u8]) -> Result<Incoming, Failure> {
        // Some servers turn the id into a string.
        let number = self.id.as_u64().or_else(|| self.id.as_str()?.parse().ok());
        Ok(match (self.method.as_deref(), self.result, self.error) {
            (_, Some(result), Value::Null) => Incoming::Response(number, Ok(result)),
            (None, None, Value::Null) if number.is_none() => {
                return Err(Failure::unusable("a reply that is not JSON-RPC", bytes));
            }
            (None, None, Value::Null) => Incoming::Response(
                number,
                Err(Failure::unusable("a reply without a result", bytes)),
            ),
            (None, _, error) => {
                let message = error["message"].as_str().or(error.as_str());
                let message = message.map_or_else(|| error.to_string(), str::to_owned);
                let code = error["code"].as_i64().unwrap_or_default();
                let data = error["data"].clone();
                Incoming::Response(number, Err(Failure::Error(RpcError { code, message, data })))
            }
            (Some(_), ..) if self.id.is_null() => Incoming::Notification,
            // The server has printed one of Reins's own requests.
            (Some("initialize" | "server/discover" | "tools/list" | "tools/call"), ..) => {
                Incoming::Notification
            }
            (Some("ping"), ..) => Incoming::Request(
                json!({"jsonrpc": "2.0", "id": self.id, "result": {}}).to_string(),
            ),
            (Some(_), ..) => {
                let error = json!({"code": -32601, "message": "Reins uses only tools"});
                Incoming::Request(
                    json!({"jsonrpc": "2.0", "id": self.id, "error": error}).to_string(),
                )
            }
        })
    }
}

/// Replaces each half of a surrogate pair that stands alone. JavaScript writes one when it cuts a
/// text inside an emoji, and Rust's strings cannot hold it.
fn whole_characters(json: &str) -> Cow<'_, str> {
    static ESCAPE: LazyLock<Regex> = LazyLock::new(|| {
        let pattern =
            r"(?i-u)\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(\\ud[89a-f][0-9a-f]{2})";
        Regex::new(pattern).expect("a valid pattern")
    });
    ESCAPE.replace_all(json, |found: &Captures| {
        found.get(1).map_or(&found[0], |_| r"\ufffd").to_owned()
    })
}

/// The same JSON on one line, and with its characters unescaped. Its numbers are not touched.
pub fn compact(json: &str) -> Cow<'_, str> {
    static TOKEN: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#""(?:[^"\\]|\\.)*"|\s+"#).expect("a valid pattern"));
    TOKEN.replace_all(json, |found: &Captures| {
        serde_json::from_str::<Value>(&found[0]).map(|text| text.to_string()).unwrap_or_default()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_lone_surrogates_are_replaced() {
        let json = r#"["\ud83d\ude00", "a\ud83d", "\uDE00b", "\\ud83d", "\ud83d\ud83d\ude00"]"#;
        let texts: Vec<String> = serde_json::from_str(&whole_characters(json)).unwrap();
        assert_eq!(texts, ["😀", "a\u{fffd}", "\u{fffd}b", r"\ud83d", "\u{fffd}😀"]);
    }

    #[test]
    fn compacting_keeps_digits_and_the_spaces_in_strings() {
        let json = "{\n \"n\": 25000000000000000001.10,\n \"\\u5f20 \\\" a\": [ 1e400 ]}";
        assert_eq!(compact(json), r#"{"n":25000000000000000001.10,"张 \" a":[1e400]}"#);
    }
}
