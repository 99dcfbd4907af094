//! The outside world: an HTTP server of tools that records what reaches it. With it a check sees
//! whether a call was really made, and how often, whatever the service says.

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::Json;
use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::any;
use parking_lot::Mutex;
use serde_json::{Map, Value, json};
use tokio::net::{TcpListener, TcpSocket};
use tokio::task::JoinHandle;

use crate::answer::Answer;
use crate::session::unique;

/// A stock gRPC server tires of the pings that the mesh sends during a call after about 15 s.
pub const SLOW: Duration = Duration::from_secs(20);

/// What a tool does with a request.
#[derive(Clone, Copy, Debug)]
pub enum Tool {
    /// Answers with the request's body.
    Echo,
    /// Does the same after [`SLOW`].
    Slow,
    /// Answers 100 KB of Chinese.
    Long,
    /// Answers 400.
    Refuse,
    /// Answers 500.
    Crash,
    /// Never answers.
    Hang,
    /// Hangs up in place of an answer.
    Break,
    /// An MCP server with the tool `echo`.
    Mcp,
}

impl Tool {
    const ALL: [Self; 8] = [
        Self::Echo,
        Self::Slow,
        Self::Long,
        Self::Refuse,
        Self::Crash,
        Self::Hang,
        Self::Break,
        Self::Mcp,
    ];
}

/// The requests that each check's tools have had.
type Log = Arc<Mutex<HashMap<String, Vec<Value>>>>;

pub struct Witness {
    address: SocketAddr,
    /// Refuses connections, for as long as the socket holds the port without listening.
    closed: (SocketAddr, TcpSocket),
    log: Log,
    server: JoinHandle<io::Result<()>>,
}

impl Witness {
    pub async fn start(address: SocketAddr) -> Result<Self> {
        let listener = TcpListener::bind(address).await;
        let listener = listener.with_context(|| format!("cannot serve tools at {address}"))?;
        let closed = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        closed.bind((address.ip(), 0).into())?;
        let log = Log::default();
        let routes = axum::Router::new().route("/{check}/{tool}", any(act)).with_state(log.clone());
        Ok(Self {
            address: listener.local_addr()?,
            closed: (closed.local_addr()?, closed),
            log,
            server: tokio::spawn(axum::serve(listener, routes).into_future()),
        })
    }

    pub fn tools(&self) -> Tools {
        let (check, log) = (unique(), self.log.clone());
        log.lock().insert(check.clone(), Vec::new());
        Tools { address: self.address, closed: self.closed.0, check, log }
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        self.server.abort();
    }
}

/// One check's view of the witness.
#[derive(Clone)]
pub struct Tools {
    pub address: SocketAddr,
    closed: SocketAddr,
    check: String,
    log: Log,
}

impl Tools {
    pub fn url(&self, tool: Tool) -> String {
        format!("http://{}/{}/{tool:?}", self.address, self.check)
    }

    /// A URL at which nothing listens.
    pub fn dead_url(&self) -> String {
        format!("http://{}/", self.closed)
    }

    /// A list of `{method, headers, body, open}`, where `open` says that the client still waits.
    pub fn requests(&self) -> Answer {
        Answer::new("what the tool received", json!(self.log.lock()[&self.check]))
    }
}

async fn act(
    State(log): State<Log>,
    Path((check, name)): Path<(String, String)>,
    method: Method,
    headers: HeaderMap,
    body: String,
) -> Response {
    let tool = Tool::ALL.into_iter().find(|tool| format!("{tool:?}") == name);
    let is_known = log.lock().contains_key(&check);
    let (Some(tool), true) = (tool, is_known) else {
        return StatusCode::NOT_FOUND.into_response();
    };
    let headers: Map<_, _> = headers
        .iter()
        .map(|(name, value)| (name.to_string(), json!(value.to_str().ok())))
        .collect();
    let request =
        json!({"method": method.as_str(), "headers": headers, "body": body, "open": true});
    let _visit = Visit::record(log, check, request);
    match tool {
        Tool::Echo => body.into_response(),
        Tool::Slow => {
            tokio::time::sleep(SLOW).await;
            body.into_response()
        }
        Tool::Long => "缰".repeat(33_334).into_response(),
        Tool::Refuse => (StatusCode::BAD_REQUEST, "no such order").into_response(),
        Tool::Crash => (StatusCode::INTERNAL_SERVER_ERROR, "the receipt failed").into_response(),
        Tool::Hang => std::future::pending().await,
        Tool::Break => {
            let broken = [Err::<String, _>(io::Error::other("hanging up"))];
            Body::from_stream(futures::stream::iter(broken)).into_response()
        }
        Tool::Mcp => mcp(&serde_json::from_str(&body).unwrap_or_default()),
    }
}

/// Speaks Streamable HTTP without sessions, in the revision of 2025-03-26.
fn mcp(message: &Value) -> Response {
    let (key, value) = match message["method"].as_str() {
        None => return StatusCode::METHOD_NOT_ALLOWED.into_response(),
        Some(_) if message["id"].is_null() => return StatusCode::ACCEPTED.into_response(),
        Some("initialize") => (
            "result",
            json!({
                "protocolVersion": "2025-03-26",
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "witness", "version": "1"},
            }),
        ),
        Some("tools/list") => {
            let echo =
                json!({"name": "echo", "description": "Echoes", "inputSchema": {"type": "object"}});
            ("result", json!({"tools": [echo]}))
        }
        Some("tools/call") => {
            let arguments = &message["params"]["arguments"];
            let content = json!([{"type": "text", "text": arguments.to_string()}]);
            ("result", json!({"content": content, "isError": arguments["fail"] == true}))
        }
        Some(_) => ("error", json!({"code": -32601, "message": "there is no such method"})),
    };
    Json(json!({"jsonrpc": "2.0", "id": message["id"], key: value})).into_response()
}

/// Marks a request as no longer open once it is answered, or its client has gone.
struct Visit {
    log: Log,
    check: String,
    index: usize,
}

impl Visit {
    fn record(log: Log, check: String, request: Value) -> Self {
        let mut all = log.lock();
        let requests = all.entry(check.clone()).or_default();
        requests.push(request);
        let index = requests.len() - 1;
        drop(all);
        Self { log, check, index }
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        if let Some(requests) = self.log.lock().get_mut(&self.check) {
            requests[self.index]["open"] = json!(false);
        }
    }
}
