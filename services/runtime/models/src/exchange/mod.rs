//! One attempt at a server: send the request, and read the reply as it streams.

mod reader;
pub(crate) mod replay;
#[cfg(test)]
mod tests;

use std::pin::pin;
use std::time::Duration;

use reqwest::{Method, Response};
use tokio::task::yield_now;
use tokio::time::{Instant, sleep, timeout};

use self::reader::Reader;
use crate::api::{Dialect, Request};
use crate::fault::Fault;
use crate::partial::PartialReply;
use crate::stop::Stop;
use crate::{OnText, rejection};

const MAX_ERROR_BYTES: usize = 64 << 10;
const ERROR_BODY_TIMEOUT: Duration = Duration::from_secs(5);
/// How long to wait for the end of a response after its last event. Only a response that was
/// read to its end leaves a connection that can be used again.
const LINGER: Duration = Duration::from_millis(100);
const MAX_CONTINUATIONS: usize = 8;

/// Fills `partial`, which also tells the caller what a failed attempt consumed.
pub(crate) async fn exchange(
    http: &reqwest::Client,
    request: &Request<'_>,
    key: Option<&str>,
    partial: &mut PartialReply,
    on_text: OnText<'_>,
) -> Result<(), Fault> {
    let endpoint = request.endpoint;
    let mut reader = Reader::new(endpoint.api.dialect());
    for _ in 0..=MAX_CONTINUATIONS {
        let mut response = send(http, request, key, &mut *reader.dialect, partial).await?;
        reader.begin(partial);
        if !response.status().is_success() {
            let body = error_body(&mut response).await;
            return Err(rejection::response(response.status(), response.headers(), &body));
        }
        read(response, &mut reader, endpoint.stall_timeout, partial, on_text).await?;
        partial.deliver_text(on_text);
        if partial.stop != Some(Stop::Paused) {
            break;
        }
    }
    partial.provider_data = reader.dialect.provider_data(partial)?.map(|data| request.mark(data));
    Ok(())
}

async fn send(
    http: &reqwest::Client,
    request: &Request<'_>,
    key: Option<&str>,
    dialect: &mut dyn Dialect,
    partial: &mut PartialReply,
) -> Result<Response, Fault> {
    let endpoint = request.endpoint;
    let mut resent = false;
    loop {
        let mut post = reqwest::Request::new(Method::POST, endpoint.url.clone());
        *post.headers_mut() = endpoint.headers(key)?;
        *post.body_mut() = Some(dialect.body(request, partial)?.into());
        partial.is_under_way = true;
        let sent = timeout(endpoint.stall_timeout, http.execute(post)).await;
        partial.is_under_way = match &sent {
            Ok(response) => response.as_ref().is_ok_and(|it| it.status().is_success()),
            Err(_stalled) => true,
        };
        match sent {
            Ok(Ok(response)) => return Ok(response),
            // The server closed a kept connection as the request went out. That is no fault of
            // the model's, and llama.cpp does it after every stream.
            Ok(Err(error)) if !error.is_connect() && !resent => resent = true,
            Ok(Err(error)) => return Err(Fault::unreachable(&error)),
            Err(_) => return Err(Fault::stalled(endpoint.stall_timeout)),
        }
    }
}

async fn read(
    mut response: Response,
    reader: &mut Reader,
    stall_timeout: Duration,
    partial: &mut PartialReply,
    on_text: OnText<'_>,
) -> Result<(), Fault> {
    let mut deadline = pin!(sleep(stall_timeout));
    let interruption = loop {
        let chunk = tokio::select! {
            biased;
            chunk = response.chunk() => chunk,
            // The connection's task hands over one chunk at a time. Letting it run first
            // makes one delta of all the text that arrived together.
            () = yield_now(), if partial.has_undelivered_text() => {
                partial.deliver_text(on_text);
                continue;
            }
            () = &mut deadline => break Fault::stalled(stall_timeout),
        };
        let chunk = match chunk {
            Ok(Some(chunk)) => chunk,
            Ok(None) => return reader.end(partial).inspect_err(|_| partial.is_under_way = false),
            Err(error) => break Fault::cut(&error),
        };
        // A server that reports an error before the first token charges for nothing.
        if reader.feed(&chunk, partial).inspect_err(|_| partial.is_under_way = false)? {
            let time_limit = if reader.is_done() { LINGER } else { stall_timeout };
            deadline.as_mut().reset(Instant::now() + time_limit);
        }
    };
    // After the stop, only the usage can be missing.
    if partial.stop.is_some() { Ok(()) } else { Err(interruption) }
}

/// The start of an error's body. The status says enough if it never comes.
async fn error_body(response: &mut Response) -> Vec<u8> {
    let mut body = Vec::new();
    let read = async {
        while body.len() <= MAX_ERROR_BYTES
            && let Ok(Some(chunk)) = response.chunk().await
        {
            body.extend_from_slice(&chunk);
        }
    };
    let _ = timeout(ERROR_BODY_TIMEOUT, read).await;
    body
}
