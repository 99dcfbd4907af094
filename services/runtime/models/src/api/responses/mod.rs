//! OpenAI's Responses, with nothing stored on the server.

mod request;
mod stream;

use serde_json::value::RawValue;

use super::transcript::{Fingerprint, Transcript};
use super::{Dialect, Progress, Request};
use crate::fault::Fault;
use crate::partial::PartialReply;

#[derive(Default)]
pub(super) struct Responses {
    /// The finished items of the output.
    items: Vec<Box<RawValue>>,
    /// Whether they hold anything that the message itself does not.
    has_opaque: bool,
    /// Whether one of them was cut short.
    has_incomplete_item: bool,
    /// Whether the item under way is reasoning. Keep-alives are then the only sign of work.
    is_reasoning: bool,
    /// The calls that have begun and not finished.
    open_calls: usize,
    /// The text of the messages that are not the answer.
    commentary: Vec<String>,
    /// Whether the item under way is such a message.
    in_commentary: bool,
    /// Where its text begins in the partial, once it has streamed some.
    text_start: Option<usize>,
    /// What it has streamed of arguments, reasoning or commentary, which are taken from the
    /// finished item.
    pending_bytes: usize,
}

impl Dialect for Responses {
    fn body(&mut self, request: &Request<'_>, _: &PartialReply) -> serde_json::Result<Vec<u8>> {
        request::body(request)
    }

    fn event(&mut self, data: &str, partial: &mut PartialReply) -> Result<Progress, Fault> {
        self.read(data, partial)
    }

    fn provider_data(&mut self, partial: &PartialReply) -> serde_json::Result<Option<String>> {
        if !self.has_opaque {
            return Ok(None);
        }
        let fingerprint = &Fingerprint::default().add_reply(&partial.text, &partial.calls).hex();
        let parts = self.items.iter().map(|item| &**item).collect();
        serde_json::to_string(&Transcript { fingerprint, parts }).map(Some)
    }
}
