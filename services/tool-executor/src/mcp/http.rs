//! A remote server: Streamable HTTP, and the transport with one event stream that came before it.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::{FutureExt, StreamExt, TryStreamExt};
use parking_lot::Mutex;
use reqwest::header::{ACCEPT, CONTENT_TYPE, COOKIE, HeaderMap, HeaderValue, SET_COOKIE};
use reqwest::{Client, Method, Response};
use url::Url;

use super::duplex::Duplex;
use super::events::events;
use super::message::{self, Failure, Incoming, MAX_MESSAGE_BYTES, Reply};
use crate::client;
use crate::http::location;

const SESSION_ID: &str = "mcp-session-id";
const EVENT_STREAM: &str = "text/event-stream";
const MAX_REDIRECTS: usize = 5;
const MAX_COOKIE_BYTES: usize = 4096;
/// The wait before a stream is resumed, unless the server names one.
const RESUME_AFTER: Duration = Duration::from_millis(500);

/// The OAuth token that a session's requests carry now. It is empty if they carry none.
pub type Token = Arc<Mutex<String>>;

#[derive(Clone)]
pub struct Http {
    client: Client,
    token: Token,
    /// Redirects change the URL, and the handshake adds headers.
    target: Arc<Mutex<(Url, HeaderMap)>>,
}

impl Http {
    pub fn new(client: Client, url: Url, mut headers: HeaderMap, token: Token) -> Self {
        headers.insert(ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));
        Self { client, token, target: Arc::new(Mutex::new((url, headers))) }
    }

    pub fn set_version(&self, version: &str) {
        if let Ok(version) = HeaderValue::try_from(version) {
            self.target.lock().1.insert("mcp-protocol-version", version);
        }
    }

    pub async fn request(&self, id: u64, line: String, headers: HeaderMap) -> Reply {
        let response = self.send(Method::POST, Some(line), headers).await?;
        if let Some(session) = response.headers().get(SESSION_ID) {
            self.target.lock().1.entry(SESSION_ID).or_insert(session.clone());
        }
        if client::media_type(&response).starts_with(EVENT_STREAM) {
            return self.reply_in_stream(id, response).await;
        }
        let (status, body) = (response.status(), body(response).await?);
        if body.trim_ascii().is_empty() {
            return Err(Failure::Unusable(format!(
                "the MCP server answered HTTP {status}, and nothing else"
            )));
        }
        self.reply_in(id, &body)
            .await
            .unwrap_or_else(|| Err(Failure::unusable("no reply to the request", &body)))
    }

    /// Sends a message that has no reply.
    pub async fn deliver(&self, line: String) -> Result<(), Failure> {
        self.send(Method::POST, Some(line), HeaderMap::new()).await.map(drop)
    }

    /// Lets the server free the session, if it keeps one.
    pub async fn close(self) {
        if self.target.lock().1.contains_key(SESSION_ID) {
            let _ = self.send(Method::DELETE, None, HeaderMap::new()).await;
        }
    }

    /// A server may close a stream before its reply, and expect the client to ask for the rest.
    async fn reply_in_stream(&self, id: u64, mut response: Response) -> Reply {
        let (mut last_event, mut pause, mut skipped) = (None, RESUME_AFTER, String::new());
        loop {
            let mut events = std::pin::pin!(events(response));
            while let Some(event) = events.try_next().await? {
                last_event = event.id.and_then(|id| HeaderValue::try_from(id).ok()).or(last_event);
                pause = event.retry.map_or(pause, Duration::from_millis);
                let data = event.data.trim_ascii();
                match self.reply_in(id, data).await {
                    // It may be a keep-alive of the server's own making, or its last words.
                    Some(Err(Failure::Unusable(_)))
                        if event.name == "error" || !data.starts_with(b"{") =>
                    {
                        let quoted = message::quote(data);
                        if !quoted.is_empty() {
                            skipped = format!(": {quoted}");
                        }
                    }
                    Some(reply) => return reply,
                    None => {}
                }
            }
            let ended = || {
                Failure::lost(format!("the MCP server ended its response without a reply{skipped}"))
            };
            let mut headers = HeaderMap::new();
            headers.insert("last-event-id", last_event.take().ok_or_else(ended)?);
            tokio::time::sleep(pause).await;
            // The request has arrived, so no failure from here on may read as a refusal.
            response = self.send(Method::GET, None, headers).await.map_err(|_| ended())?;
        }
    }

    /// The reply to request `id`, if `bytes` has it. The server's own requests are answered.
    async fn reply_in(&self, id: u64, bytes: &[u8]) -> Option<Reply> {
        let messages = match message::read(bytes) {
            Ok(messages) => messages,
            Err(failure) => return Some(Err(failure)),
        };
        for message in messages {
            match message {
                Incoming::Response(to, reply) if to.is_none_or(|to| to == id) => {
                    return Some(reply);
                }
                Incoming::Request(answer) => drop(self.deliver(answer).await),
                Incoming::Response(..) | Incoming::Notification => {}
            }
        }
        None
    }

    /// Opens the older transport. Its stream first says where to post, and then has every reply.
    pub async fn into_event_stream(self) -> Option<Duplex> {
        let accept = HeaderMap::from_iter([(ACCEPT, HeaderValue::from_static(EVENT_STREAM))]);
        let response = self.send(Method::GET, None, accept).await.ok()?;
        let (base, mut events) = (response.url().clone(), events(response).boxed());
        let first = events.try_next().await.ok()??;
        if first.name != "endpoint" {
            return None;
        }
        let path = str::from_utf8(&first.data).ok()?;
        let endpoint = base.join(path.trim());
        // The headers may hold a secret, which is for this server alone.
        self.target.lock().0 = endpoint.ok().filter(|url| url.origin() == base.origin())?;
        let deliver = move |line| {
            let http = self.clone();
            async move { http.deliver(line).await }.boxed()
        };
        let messages = events.map_ok(|event| event.data);
        Some(Duplex::new(Arc::new(deliver), messages))
    }

    /// A successful response. A redirect with 307 or 308 says that the request was not acted on,
    /// so it is followed within the server's origin.
    async fn send(
        &self,
        method: Method,
        body: Option<String>,
        extra: HeaderMap,
    ) -> Result<Response, Failure> {
        let (body, mut redirects) = (body.map(Bytes::from), 0);
        loop {
            let (url, headers) = self.target.lock().clone();
            let mut request =
                self.client.request(method.clone(), url).headers(headers).headers(extra.clone());
            if let Some(token) = Some(self.token.lock().clone()).filter(|it| !it.is_empty()) {
                request = request.bearer_auth(token);
            }
            if let Some(body) = &body {
                request = request.header(CONTENT_TYPE, "application/json").body(body.clone());
            }
            let response =
                request.send().await.map_err(|error| Failure::Lost(client::unanswered(&error)))?;
            keep_cookies(&mut self.target.lock().1, &response);
            let (status, pause) = (response.status(), client::pause_asked(&response));
            let challenge = client::challenge(&response).map(|it| it.header);
            let words = match location(&response) {
                None if status.is_success() => return Ok(response),
                None => message::quote(&self::body(response).await.unwrap_or_default()),
                Some(next)
                    if matches!(status.as_u16(), 307 | 308)
                        && next.origin() == response.url().origin()
                        && redirects < MAX_REDIRECTS =>
                {
                    self.target.lock().0 = next;
                    redirects += 1;
                    continue;
                }
                Some(next) => format!(
                    "if {} is the server, make that its `url`",
                    &next[..url::Position::AfterPath]
                ),
            };
            return Err(Failure::Status {
                status: status.as_u16(),
                words: format!("HTTP {status}: {words}"),
                pause,
                challenge,
            });
        }
    }
}

/// A load balancer may use a cookie to keep a session on one node. These stay with this session.
fn keep_cookies(headers: &mut HeaderMap, response: &Response) {
    for cookie in response.headers().get_all(SET_COOKIE).iter().filter_map(|it| it.to_str().ok()) {
        let pair = cookie.split(';').next().unwrap_or_default().trim();
        let name = pair.split('=').next();
        let held = headers
            .get(COOKIE)
            .and_then(|it| it.to_str().ok())
            .into_iter()
            .flat_map(|it| it.split("; "));
        let all =
            Vec::from_iter(held.filter(|it| it.split('=').next() != name).chain([pair])).join("; ");
        if let (..=MAX_COOKIE_BYTES, Ok(all)) = (all.len(), HeaderValue::try_from(all)) {
            headers.insert(COOKIE, all);
        }
    }
}

async fn body(response: Response) -> Result<Vec<u8>, Failure> {
    let (mut chunks, mut body) = (response.bytes_stream(), Vec::new());
    while let Some(chunk) =
        chunks.try_next().await.map_err(|error| Failure::Lost(client::unanswered(&error)))?
    {
        body.extend_from_slice(&chunk);
        if body.len() > MAX_MESSAGE_BYTES {
            return Err(Failure::too_large());
        }
    }
    Ok(body)
}
