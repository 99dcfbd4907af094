//! A reply in the provider's own words, for the APIs that want their output back unchanged.
//!
//! The message is what counts: if it was redacted or shortened since, the transcript would undo
//! that. So a transcript carries a fingerprint of what it stands for, and is dropped on a mismatch.

use reins_proto::v1::ToolCall;
use ring::digest::{Context, SHA256};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::Request;
use super::history::{self, Call};
use crate::Message;

#[derive(Deserialize, Serialize)]
pub(super) struct Transcript<'a> {
    pub fingerprint: &'a str,
    #[serde(borrow)]
    pub parts: Vec<&'a RawValue>,
}

impl<'a> Transcript<'a> {
    /// The message's transcript, if it has the expected fingerprint and the API would accept it.
    pub fn of(
        request: &Request<'a>,
        message: &'a Message,
        expected: impl FnOnce() -> String,
    ) -> Option<Transcript<'a>> {
        let accepted = |call| Call::new(request.endpoint.api, call).is_as_written();
        request.echo::<Transcript>(message).filter(|transcript| {
            transcript.fingerprint == expected() && message.tool_calls.iter().all(accepted)
        })
    }
}

/// A running hash of strings that is the same on every replica and in every version.
#[derive(Clone)]
pub(super) struct Fingerprint(Context);

impl Default for Fingerprint {
    fn default() -> Fingerprint {
        Fingerprint(Context::new(&SHA256))
    }
}

impl Fingerprint {
    pub fn add(&mut self, text: &str) {
        self.0.update(text.as_bytes());
        // No UTF-8 text has this byte, so it separates one string from the next.
        self.0.update(&[0xff]);
    }

    pub fn add_reply(&mut self, text: &str, calls: &[ToolCall]) -> &Fingerprint {
        self.add(text);
        for call in calls {
            self.add(&call.id);
            self.add(&call.name);
            self.add(history::arguments(&call.arguments).get());
        }
        self
    }

    pub fn hex(&self) -> String {
        let digest = self.0.clone().finish();
        let head = digest.as_ref().first_chunk().copied().unwrap_or_default();
        format!("{:032x}", u128::from_be_bytes(head))
    }
}
