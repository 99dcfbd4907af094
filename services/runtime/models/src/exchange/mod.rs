//! One attempt at a server: send the request, and read the reply as it streams.

#[cfg(test)]
mod tests;

use std::pin::pin;
use std::time::Duration;

use reqwest::{Method, Response};
use tokio::task::yield_now;
use tokio::time::{Instant, sleep, timeout};

use crate::api::{Dialect, Progress, Request};
use crate::draft::{Draft, Stop};
use crate::fault::Fault;
use crate::sse::{Events, MAX_EVENT_BYTES};
use crate::{OnText, rejection, telemetry};

/// Bounds a stream of events that add nothing to the reply.
const MAX_STREAM_BYTES: usize = 128 << 20;
const MAX_ERROR_BYTES: usize = 64 << 10;
const ERROR_BODY_TIMEOUT: Duration = Duration::from_secs(5);
/// How long to wait for the end of a response after its last event. Only a response that was
/// read to its end leaves a connection that can be used again.
const LINGER: Duration = Duration::from_millis(100);
const MAX_CONTINUATIONS: usize = 8;

/// Fills `draft`, which also tells the caller what a failed attempt consumed.
pub(crate) async fn exchange(
    http: &reqwest::Client,
    request: &Request<'_>,
    key: Option<&str>,
    draft: &mut Draft,
    on_text: OnText<'_>,
) -> Result<(), Fault> {
    let endpoint = request.endpoint;
    let mut reader = Reader::new(endpoint.api.dialect());
    for _ in 0..=MAX_CONTINUATIONS {
        let mut response = send(http, request, key, &mut *reader.dialect, draft).await?;
        (draft.stop, reader.done) = (None, false);
        if !response.status().is_success() {
            let mut body = Vec::new();
            // The status says enough if the body never comes.
            let _ = read_rest(&mut response, &mut body, MAX_ERROR_BYTES, ERROR_BODY_TIMEOUT).await;
            return Err(rejection::response(response.status(), response.headers(), &body));
        }
        reader.read(response, endpoint.stall_timeout, draft, on_text).await?;
        draft.deliver_text(on_text);
        if draft.stop != Some(Stop::Paused) {
            break;
        }
    }
    draft.provider_data = reader.dialect.provider_data(draft)?.map(|data| request.mark(data));
    Ok(())
}

async fn send(
    http: &reqwest::Client,
    request: &Request<'_>,
    key: Option<&str>,
    dialect: &mut dyn Dialect,
    draft: &Draft,
) -> Result<Response, Fault> {
    let endpoint = request.endpoint;
    let mut resent = false;
    loop {
        let mut post = reqwest::Request::new(Method::POST, endpoint.url.clone());
        *post.headers_mut() = endpoint.headers(key)?;
        *post.body_mut() = Some(dialect.body(request, draft)?.into());
        match timeout(endpoint.stall_timeout, http.execute(post)).await {
            Ok(Ok(response)) => return Ok(response),
            // The server closed a kept connection as the request went out. That is no fault of
            // the model's, and llama.cpp does it after every stream.
            Ok(Err(error)) if !error.is_connect() && !resent => resent = true,
            Ok(Err(error)) => return Err(Fault::unreachable(&error)),
            Err(_) => return Err(Fault::stalled(endpoint.stall_timeout)),
        }
    }
}

/// Turns the bytes of a response into a draft.
struct Reader {
    dialect: Box<dyn Dialect>,
    events: Events,
    identified: bool,
    done: bool,
}

impl Reader {
    fn new(dialect: Box<dyn Dialect>) -> Reader {
        Reader { dialect, events: Events::default(), identified: false, done: false }
    }

    /// Returns whether the bytes brought the reply any further, which keep-alives do not.
    fn feed(&mut self, bytes: &[u8], draft: &mut Draft) -> Result<bool, Fault> {
        let mut advanced = false;
        let fed = self.events.feed(bytes, &mut |data| {
            if !self.done {
                self.identified = self.identified || telemetry::identify_reply(data);
                let progress = self.dialect.event(data, draft)?;
                advanced |= progress != Progress::None;
                self.done = progress == Progress::Done;
            }
            draft.check()
        });
        // Whatever follows the last event is no part of the reply.
        if self.done { draft.check() } else { fed }.map(|()| advanced)
    }

    /// Takes a last event that lacks its blank line. Half of one means that the stream was cut,
    /// which the draft shows by having no stop.
    fn end(&mut self, draft: &mut Draft) -> Result<(), Fault> {
        match self.feed(b"\n\n", draft) {
            Err(fault) if !fault.is_unreadable() => Err(fault),
            _ => Ok(()),
        }
    }

    async fn read(
        &mut self,
        mut response: Response,
        stall_timeout: Duration,
        draft: &mut Draft,
        on_text: OnText<'_>,
    ) -> Result<(), Fault> {
        let mut deadline = pin!(sleep(stall_timeout));
        let mut received = 0;
        let interruption = loop {
            let chunk = tokio::select! {
                biased;
                chunk = response.chunk() => chunk,
                // The connection's task hands over one chunk at a time. Letting it run first
                // makes one delta of all the text that arrived together.
                () = yield_now(), if draft.has_undelivered_text() => {
                    draft.deliver_text(on_text);
                    continue;
                }
                () = &mut deadline => break Fault::stalled(stall_timeout),
            };
            let chunk = match chunk {
                Ok(Some(chunk)) => chunk,
                Ok(None) => return self.end(draft),
                Err(error) => break Fault::cut(&error),
            };
            if received == 0 {
                match chunk.trim_ascii_start().first() {
                    None => continue,
                    Some(b'{' | b'[' | b'<') => {
                        let mut body = chunk.to_vec();
                        read_rest(&mut response, &mut body, MAX_EVENT_BYTES, stall_timeout).await?;
                        return self.read_whole(&body, draft);
                    }
                    Some(_) => {}
                }
            }
            received += chunk.len();
            if received > MAX_STREAM_BYTES {
                return Err(Fault::oversized("128 MiB of events"));
            }
            if self.feed(&chunk, draft)? {
                let patience = if self.done { LINGER } else { stall_timeout };
                deadline.as_mut().reset(Instant::now() + patience);
            }
        };
        // After the stop, only the usage can be missing.
        if draft.stop.is_some() { Ok(()) } else { Err(interruption) }
    }

    /// A response that is not a stream: an error despite its status, or a whole reply.
    fn read_whole(&mut self, body: &[u8], draft: &mut Draft) -> Result<(), Fault> {
        if body.len() > MAX_EVENT_BYTES {
            return Err(Fault::oversized("4 MiB in one response"));
        }
        let body = str::from_utf8(body).map_err(Fault::unreadable)?.trim();
        if body.starts_with('<') {
            return Err(Fault::lasting("the server sent a web page, not a model's reply")
                .remedy("Check the Model's base_url (most end in /v1)"));
        }
        telemetry::identify_reply(body);
        self.dialect.whole(body, draft)?;
        draft.check()
    }
}

/// Reads until the body ends or has grown past `limit`.
async fn read_rest(
    response: &mut Response,
    body: &mut Vec<u8>,
    limit: usize,
    patience: Duration,
) -> Result<(), Fault> {
    let read = async {
        while body.len() <= limit
            && let Some(chunk) = response.chunk().await.map_err(|error| Fault::cut(&error))?
        {
            body.extend_from_slice(&chunk);
        }
        Ok(())
    };
    timeout(patience, read).await.map_err(|_| Fault::stalled(patience))?
}
