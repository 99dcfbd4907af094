//! OpenAI's Responses, with nothing stored on the server.

mod request;
mod stream;

use serde_json::value::RawValue;

use super::transcript::{Fingerprint, Transcript};
use super::{Dialect, Progress, Request};
use crate::draft::Draft;
use crate::fault::Fault;

/// The API rejects a lower limit.
const MIN_OUTPUT_TOKENS: i64 = 16;

#[derive(Default)]
pub(super) struct Responses {
    output_limit: Option<i64>,
    /// The finished items of the output.
    items: Vec<Box<RawValue>>,
    /// Whether they hold anything that the message itself does not.
    has_opaque: bool,
    /// Whether the item under way has streamed text.
    in_text: bool,
    /// What it has streamed of arguments or reasoning, which are taken from the finished item.
    pending_bytes: usize,
}

impl Dialect for Responses {
    fn body(&mut self, request: &Request<'_>, _: &Draft) -> serde_json::Result<Vec<u8>> {
        self.output_limit = request.output_limit.map(|limit| limit.max(MIN_OUTPUT_TOKENS));
        request::body(request, self.output_limit)
    }

    fn event(&mut self, data: &str, draft: &mut Draft) -> Result<Progress, Fault> {
        self.read(data, draft)
    }

    fn provider_data(&mut self, draft: &Draft) -> serde_json::Result<Option<String>> {
        if !self.has_opaque {
            return Ok(None);
        }
        let fingerprint = &Fingerprint::default().add_reply(&draft.text, &draft.calls).hex();
        let parts = self.items.iter().map(|item| &**item).collect();
        serde_json::to_string(&Transcript { fingerprint, parts }).map(Some)
    }
}
