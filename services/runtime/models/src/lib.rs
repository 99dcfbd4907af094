//! Clients for chat model APIs.
//!
//! A [`Model`] is a checked resource. [`Client::complete`] asks a list of them for one reply:
//! `client` retries and falls back, `attempt` counts what each try consumes, `exchange` talks to
//! the server, `api` holds what differs between the protocols, and `quirks` what differs between
//! the servers that speak one.

mod api;
mod attempt;
mod calls;
mod client;
mod endpoint;
mod exchange;
mod fault;
mod frames;
mod json;
mod media;
mod message;
mod model;
mod partial;
mod probe;
mod quirks;
mod rate_limit;
mod rejection;
mod script;
mod sse;
mod stop;
mod telemetry;
mod usage;

use std::fmt;
use std::time::Duration;

use reins_proto::v1;

pub use client::Client;
pub use exchange::replay::{Replay, replay};
pub use frames::{as_text, without_frames};
pub use media::{Contents, Media};
pub use message::{Content, Message, Size};
pub use model::{Invalid, Model};
pub use rate_limit::RateLimiter;

/// A model to ask, with the value of its secret.
#[derive(Clone, Copy)]
pub struct Candidate<'a> {
    pub model: &'a Model,
    pub key: Option<&'a str>,
}

/// What a model is asked.
#[derive(Clone, Copy, Debug, Default)]
pub struct Prompt<'a> {
    pub instructions: &'a str,
    pub messages: &'a [Message],
    pub tools: &'a [v1::ToolOffer],
    /// The content of the attachments that [`Media::shown`] names.
    pub contents: Option<&'a Contents>,
    /// Whether the caller wants the reasoning as it arrives.
    pub streams_reasoning: bool,
    /// A limit on the reply's tokens below the model's own, from a budget that is nearly spent.
    pub output_cap: Option<i64>,
    /// What the run's caller has asked for.
    pub sampling: v1::Sampling,
    /// Until when the call waits for a provider's rate limit. Without it, a refusal is retried like
    /// any passing fault.
    pub wait_until: Option<tokio::time::Instant>,
    /// Whether no later prompt will extend this one, so that writing it to a cache would only cost.
    pub is_one_off: bool,
    /// For the call's span.
    pub conversation_id: &'a str,
}

impl Prompt<'_> {
    pub fn size(&self) -> Size {
        let tools =
            self.tools.iter().flat_map(|tool| [&tool.name, &tool.description, &tool.parameters]);
        let texts = tools.map(String::as_str).chain([self.instructions]);
        texts.map(Size::of).chain(self.messages.iter().map(Message::size)).sum()
    }
}

/// A complete reply. It has text or tool calls, unless it follows a tool's result.
#[derive(Clone, Debug)]
pub struct Reply {
    /// Each of its calls has an id that no other call in it or in the prompt has.
    pub message: v1::Message,
    /// The name of the [`Model`] that replied.
    pub model: String,
    /// From the start of the attempt that succeeded to the first part of its reply.
    pub first_token: Duration,
    /// Why each earlier attempt failed.
    pub failed_attempts: Vec<String>,
    /// What [`Model::request`] needs to make the request again. It is mostly zero.
    pub request_changes: u32,
}

/// The two texts that a model streams.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TextKind {
    Reasoning,
    Answer,
}

impl TextKind {
    /// In the order in which a model writes them.
    pub const ALL: [Self; 2] = [Self::Reasoning, Self::Answer];
}

/// Why there is no reply.
#[derive(Clone, Debug)]
pub struct Failure {
    pub kind: FailureKind,
    /// The cause and the remedy. It never holds the key.
    pub message: String,
}

/// The failures that a caller treats differently.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureKind {
    /// The prompt does not fit the context window. A shorter one may.
    Overflow,
    /// The model, or its provider's filter, declined to answer.
    Refused,
    /// The reply was cut short by a limit on its size.
    OutputLimit,
    /// Anything else, once retries and fallbacks are spent.
    Failed,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Failure {}

/// Receives the text of one attempt as it arrives.
type OnText<'a> = &'a mut (dyn FnMut(TextKind, &str) + Send);
