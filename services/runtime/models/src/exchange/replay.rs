//! One attempt against a recorded response, without I/O.

use reins_proto::v1::{Message, Usage};
use reqwest::StatusCode;
use reqwest::header::HeaderMap;

use super::reader::Reader;
use crate::api::Request;
use crate::fault::Next;
use crate::model::Backend;
use crate::partial::PartialReply;
use crate::{Candidate, Prompt, rejection};

/// What an attempt would have sent, and what it makes of the response.
#[derive(Debug)]
pub struct Replay {
    /// The body of the request.
    pub request: Vec<u8>,
    /// The text that was passed on as it arrived.
    pub streamed: String,
    pub usage: Usage,
    /// The reply, or the cause and the remedy.
    pub outcome: Result<Message, String>,
    /// Whether it failed in a way that is worth the same request again.
    pub is_retried: bool,
}

/// Reads a response as [`Client::complete`](crate::Client::complete) would, had it come with this
/// status and in these chunks. `None` for a scripted model, or a number that is no status.
pub fn replay<'a>(
    Candidate { model, key }: Candidate<'_>,
    prompt: &Prompt<'_>,
    status: u16,
    chunks: impl IntoIterator<Item = &'a [u8]>,
) -> Option<Replay> {
    let Backend::Server(endpoint) = &model.backend else { return None };
    let status = StatusCode::from_u16(status).ok()?;
    let quirks = endpoint.profile.quirks();
    let request = Request::new(model, endpoint, prompt, quirks);
    let (mut reader, mut partial) = (Reader::new(endpoint.api.dialect()), PartialReply::new());
    let (mut sent, mut streamed) = (Vec::new(), String::new());

    let attempt = || {
        sent = reader.dialect.body(&request, &partial)?;
        if !status.is_success() {
            let body = Vec::from_iter(chunks).concat();
            return Err(rejection::response(status, &HeaderMap::new(), &body));
        }
        let on_text = &mut |_, text: &str| streamed.push_str(text);
        for chunk in chunks {
            reader.feed(chunk, &mut partial)?;
            partial.deliver_text(on_text);
        }
        reader.end(&mut partial)?;
        partial.deliver_text(on_text);
        partial.provider_data =
            reader.dialect.provider_data(&partial)?.map(|data| request.mark(data));
        partial.detect_cut(request.output_limit, model.context_window())
    };
    let received = attempt();

    let usage = partial.consumed(prompt);
    let outcome = partial.finish(received, prompt, quirks);
    let is_retried = outcome.as_ref().is_err_and(|fault| matches!(fault.next, Next::Retry(_)));
    let outcome = outcome.map_err(|fault| fault.explain(key));
    Some(Replay { request: sent, streamed, usage, outcome, is_retried })
}
