//! Requests to one server, over any transport and in either generation of the protocol.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures::FutureExt;
use futures::future::BoxFuture;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value, json};
use tokio::time::timeout;

use super::duplex::Duplex;
use super::http::Http;
use super::message::{Failure, Outgoing, Reply};

/// The revision without sessions, and the last one with them.
const STATELESS: &str = "2026-07-28";
const WITH_SESSIONS: &str = "2025-11-25";
/// How long a message that nobody waits for may take.
const FAREWELL_TIMEOUT: Duration = Duration::from_secs(5);

pub enum Transport {
    Duplex(Duplex),
    Http(Http),
}

pub struct Peer {
    transport: Transport,
    is_stateless: bool,
    last_id: AtomicU64,
}

/// The parameters of any request that Reins makes after the handshake.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Params<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arguments: Option<&'a RawValue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cursor: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request_state: Option<Value>,
    #[serde(rename = "_meta", skip_serializing_if = "Map::is_empty")]
    pub meta: Map<String, Value>,
    /// Arguments that the server also wants as `Mcp-Param-NAME` headers.
    #[serde(skip)]
    pub mirrored: &'a [(String, String)],
}

impl Peer {
    /// Begins with `initialize`, since older servers exit or fall silent on any other first request,
    /// and newer ones only refuse it.
    pub async fn greet(transport: Transport) -> Result<Self, Failure> {
        let mut peer = Self { transport, is_stateless: false, last_id: AtomicU64::new(0) };
        let refusal = match peer.initialize(WITH_SESSIONS).await {
            Ok(()) => return Ok(peer),
            Err(failure @ (Failure::Lost(_) | Failure::Status { status: 401 | 403, .. })) => {
                return Err(failure);
            }
            Err(refusal) => refusal,
        };
        if let Failure::Error(error) = &refusal {
            let supported = error.data["supported"].as_array().into_iter().flatten();
            if let Some(older) =
                supported.filter_map(Value::as_str).filter(|it| *it < WITH_SESSIONS).max()
            {
                return peer.initialize(older).await.map(|()| peer);
            }
        }
        peer.is_stateless = true;
        peer.set_version(STATELESS);
        match peer.request("server/discover", Params::default()).await {
            Ok(_) => Ok(peer),
            Err(failure) if failure.unauthorized().is_some() => Err(failure),
            Err(_) => Err(refusal),
        }
    }

    async fn initialize(&self, version: &str) -> Result<(), Failure> {
        let params = json!({"protocolVersion": version, "capabilities": {}, "clientInfo": about()});
        let result =
            self.exchange(self.next_id(), "initialize", &raw(&params), HeaderMap::new()).await?;
        let result: Value = serde_json::from_str(result.get()).unwrap_or_default();
        self.set_version(result["protocolVersion"].as_str().unwrap_or(version));
        // A server that refuses this is careless, and may still list its tools.
        let _ = self.notify("notifications/initialized", json!({})).await;
        Ok(())
    }

    pub fn is_open(&self) -> bool {
        !matches!(&self.transport, Transport::Duplex(duplex) if !duplex.is_open())
    }

    /// Dropping the future tells the server to cancel the request.
    pub async fn request(&self, method: &str, mut params: Params<'_>) -> Reply {
        let mut headers = HeaderMap::new();
        if self.is_stateless {
            let context = [
                ("protocolVersion", STATELESS.into()),
                ("clientInfo", about()),
                ("clientCapabilities", json!({})),
            ];
            params.meta.extend(
                context.map(|(key, value)| (format!("io.modelcontextprotocol/{key}"), value)),
            );
            headers.extend(header("method", method));
            headers.extend(params.name.and_then(|name| header("name", name)));
            headers.extend(
                params
                    .mirrored
                    .iter()
                    .filter_map(|(name, value)| header(&format!("param-{name}"), value)),
            );
        }
        let id = self.next_id();
        let mut unanswered = Unanswered(Some((self, id)));
        let reply = self.exchange(id, method, &raw(&params), headers).await;
        unanswered.0 = None;
        reply
    }

    async fn exchange(
        &self,
        id: u64,
        method: &str,
        params: &RawValue,
        headers: HeaderMap,
    ) -> Reply {
        let line = Outgoing { id: Some(id), method, params }.line();
        match &self.transport {
            Transport::Duplex(duplex) => duplex.request(id, line).await,
            Transport::Http(http) => http.request(id, line, headers).await,
        }
    }

    fn notify(&self, method: &str, params: Value) -> BoxFuture<'static, Result<(), Failure>> {
        let line = Outgoing { id: None, method, params: &raw(&params) }.line();
        match &self.transport {
            Transport::Duplex(duplex) => (duplex.deliver)(line),
            Transport::Http(http) => {
                let http = http.clone();
                async move { http.deliver(line).await }.boxed()
            }
        }
    }

    fn next_id(&self) -> u64 {
        self.last_id.fetch_add(1, Ordering::Relaxed) + 1
    }

    fn set_version(&self, version: &str) {
        if let Transport::Http(http) = &self.transport {
            http.set_version(version);
        }
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        if let Transport::Http(http) = &self.transport {
            tokio::spawn(timeout(FAREWELL_TIMEOUT, http.clone().close()));
        }
    }
}

/// Cancels a request when it is dropped.
struct Unanswered<'a>(Option<(&'a Peer, u64)>);

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        // Without a session, closing the response is what cancels a request over HTTP.
        if let Some((peer, id)) = self.0
            && !(peer.is_stateless && matches!(peer.transport, Transport::Http(_)))
        {
            let cancel = peer.notify("notifications/cancelled", json!({"requestId": id}));
            tokio::spawn(timeout(FAREWELL_TIMEOUT, cancel));
        }
    }
}

fn about() -> Value {
    json!({"name": "reins", "version": env!("CARGO_PKG_VERSION")})
}

fn raw(params: &impl Serialize) -> Box<RawValue> {
    to_raw_value(params).expect("parameters are JSON")
}

/// A header `Mcp-NAME`. The protocol wraps a value that a header cannot carry as it is.
fn header(name: &str, value: &str) -> Option<(HeaderName, HeaderValue)> {
    let is_plain = value.trim() == value
        && !value.starts_with("=?base64?")
        && value.bytes().all(|byte| matches!(byte, b' '..=b'~'));
    let value = if is_plain {
        value.to_owned()
    } else {
        format!("=?base64?{}?=", BASE64_STANDARD.encode(value))
    };
    Some((format!("mcp-{name}").try_into().ok()?, value.try_into().ok()?))
}
