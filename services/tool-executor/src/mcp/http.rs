//! Sends `tools/call` over Streamable HTTP, and leaves every other message to `rmcp`.
//!
//! `rmcp` does not report the status of a failed request, which is what tells a write that was
//! refused from one that may have happened.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{Stream, StreamExt, TryStreamExt};
use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderName, HeaderValue};
use reqwest::{Client, Response};
use rmcp::ErrorData;
use rmcp::model::{
    ClientJsonRpcMessage, ClientRequest, JsonRpcMessage, RequestId, ServerJsonRpcMessage,
};
use rmcp::transport::common::http_header::HEADER_SESSION_ID;
use rmcp::transport::streamable_http_client::{
    SseError, StreamableHttpClient, StreamableHttpError, StreamableHttpPostResponse,
    StreamableHttpResponseLimits,
};
use sse_stream::{Sse, SseStream};

use crate::http::REFUSALS;

pub const MAX_MESSAGE_BYTES: usize = 16 << 20;
/// How much of a failed request's body is quoted.
const QUOTED_BYTES: usize = 2048;

type Headers = HashMap<HeaderName, HeaderValue>;
type Result<T> = std::result::Result<T, StreamableHttpError<reqwest::Error>>;

#[derive(Clone)]
pub struct HttpClient(pub Client);

impl StreamableHttpClient for HttpClient {
    type Error = reqwest::Error;

    async fn post_message(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        auth: Option<String>,
        headers: Headers,
    ) -> Result<StreamableHttpPostResponse> {
        let Some(id) = call_id(&message) else {
            let mut limits = StreamableHttpResponseLimits::default();
            limits.max_sse_event_size = MAX_MESSAGE_BYTES;
            limits.max_json_response_size = MAX_MESSAGE_BYTES;
            let posted = self
                .0
                .post_message_with_response_limits(uri, message, session, auth, headers, limits);
            return posted.await;
        };
        let mut request = self.0.post(&*uri).header(ACCEPT, "text/event-stream, application/json");
        request = request.headers(headers.into_iter().collect());
        if let Some(session) = session {
            request = request.header(HEADER_SESSION_ID, &*session);
        }
        reply(id, request.json(&message).send().await?).await
    }

    async fn delete_session(
        &self,
        uri: Arc<str>,
        session: Arc<str>,
        auth: Option<String>,
        headers: Headers,
    ) -> Result<()> {
        self.0.delete_session(uri, session, auth, headers).await
    }

    async fn get_stream(
        &self,
        uri: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        auth: Option<String>,
        headers: Headers,
    ) -> Result<BoxStream<'static, std::result::Result<Sse, SseError>>> {
        let limit = MAX_MESSAGE_BYTES;
        self.0
            .get_stream_with_max_sse_event_size(uri, session, last_event, auth, headers, limit)
            .await
    }
}

fn call_id(message: &ClientJsonRpcMessage) -> Option<RequestId> {
    match message {
        JsonRpcMessage::Request(it) if matches!(it.request, ClientRequest::CallToolRequest(_)) => {
            Some(it.id.clone())
        }
        _ => None,
    }
}

/// A refusal becomes the JSON-RPC error that means the same: the request was not accepted.
async fn reply(id: RequestId, response: Response) -> Result<StreamableHttpPostResponse> {
    let status = response.status();
    let kind = response.headers().get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
    if status.is_success() && kind.is_some_and(|kind| kind.starts_with("text/event-stream")) {
        let events = SseStream::from_bytes_stream(bounded_body(response));
        return Ok(StreamableHttpPostResponse::Sse(events.boxed(), None));
    }
    let body = bounded_body(response).map_ok(Vec::from).try_concat().await;
    if status.is_success() {
        return Ok(StreamableHttpPostResponse::Json(serde_json::from_slice(&body?)?, None));
    }
    let body = body.unwrap_or_default();
    let quote = String::from_utf8_lossy(&body[..body.len().min(QUOTED_BYTES)]);
    let words = format!("HTTP {status}: {quote}");
    if !REFUSALS.contains(&status.as_u16()) {
        return Err(StreamableHttpError::UnexpectedServerResponse(words.into()));
    }
    let refusal = ServerJsonRpcMessage::error(ErrorData::invalid_request(words, None), Some(id));
    Ok(StreamableHttpPostResponse::Json(refusal, None))
}

fn bounded_body(response: Response) -> impl Stream<Item = io::Result<Bytes>> + Send + 'static {
    let mut received = 0;
    response.bytes_stream().map(move |chunk| {
        let chunk = chunk.map_err(|error| io::Error::other(error.without_url()))?;
        received += chunk.len();
        if received > MAX_MESSAGE_BYTES {
            return Err(io::Error::other("the reply is larger than 16 MiB"));
        }
        Ok(chunk)
    })
}
