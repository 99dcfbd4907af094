//! Pairs requests with their replies, where all replies share one stream: a local server's standard
//! output, or the event stream of the older transport over HTTP.

use std::collections::HashMap;
use std::sync::Arc;

use futures::future::BoxFuture;
use futures::{Stream, StreamExt};
use parking_lot::Mutex;
use reins_proto::v1::execute_tool_response::Outcome;
use serde_json::Value;
use tokio::sync::oneshot;
use tokio_util::task::AbortOnDropHandle;

use super::message::{self, Failure, Incoming, Reply};

/// Delivers one message to the server.
pub type Deliver = Arc<dyn Fn(String) -> BoxFuture<'static, Result<(), Failure>> + Send + Sync>;

pub struct Duplex {
    pub deliver: Deliver,
    state: Arc<Mutex<State>>,
    _reader: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct State {
    waiting: HashMap<u64, oneshot::Sender<Reply>>,
    /// Why no more replies will come.
    ending: Option<Failure>,
}

impl Duplex {
    /// `incoming` ends with the reason for its end.
    pub fn new(
        deliver: Deliver,
        incoming: impl Stream<Item = Result<Vec<u8>, Failure>> + Send + 'static,
    ) -> Self {
        let state = Arc::<Mutex<State>>::default();
        let reader = tokio::spawn(read(incoming, state.clone(), deliver.clone()));
        Self { deliver, state, _reader: AbortOnDropHandle::new(reader) }
    }

    pub fn is_open(&self) -> bool {
        self.state.lock().ending.is_none()
    }

    pub async fn request(&self, id: u64, line: String) -> Reply {
        let (sender, reply) = oneshot::channel();
        {
            let mut state = self.state.lock();
            if let Some(ending) = state.ending.clone() {
                return Err(Failure::Lost(Outcome::NotStarted(ending.into_words())));
            }
            state.waiting.retain(|_, waiter| !waiter.is_closed());
            state.waiting.insert(id, sender);
        }
        (self.deliver)(line).await?;
        reply.await.unwrap_or_else(|_| Err(Failure::lost("the session was closed")))
    }
}

impl State {
    fn fail_all(&mut self, failure: &Failure) {
        self.waiting.drain().for_each(|(_, waiter)| drop(waiter.send(Err(failure.clone()))));
    }

    fn take(&mut self, id: Option<u64>, reply: Reply) {
        match (id, reply) {
            (Some(id), reply) => drop(self.waiting.remove(&id).map(|waiter| waiter.send(reply))),
            // It may answer any request, so it proves nothing about any of them.
            (None, Err(failure @ Failure::Unusable(_))) => self.fail_all(&failure),
            (None, reply) => {
                let words = reply.map_or_else(Failure::into_words, |result| {
                    message::quote(result.get().as_bytes())
                });
                self.fail_all(&Failure::Unusable(format!(
                    "the MCP server sent a reply without an id: {words}"
                )));
            }
        }
    }
}

async fn read(
    incoming: impl Stream<Item = Result<Vec<u8>, Failure>>,
    state: Arc<Mutex<State>>,
    deliver: Deliver,
) {
    let mut incoming = std::pin::pin!(incoming);
    let ending = loop {
        let line = match incoming.next().await {
            Some(Ok(line)) => line,
            Some(Err(failure)) => break failure,
            None => break Failure::lost("the MCP server closed the connection"),
        };
        for message in messages_in(&line) {
            match message {
                Incoming::Response(id, reply) => state.lock().take(id, reply),
                Incoming::Request(answer) => drop(deliver(answer).await),
                Incoming::Notification => {}
            }
        }
    };
    let mut state = state.lock();
    state.fail_all(&ending);
    state.ending = Some(ending);
}

/// Careless servers print their logs among the messages, and log the messages themselves. A log that
/// was taken for a reply could report a write as failed, or give another service's answer.
fn messages_in(line: &[u8]) -> Vec<Incoming> {
    let text = String::from_utf8_lossy(line);
    let text = text.trim_start_matches('\u{feff}').trim();
    let is_marked = text.contains(r#""jsonrpc""#);
    if text.starts_with(['{', '"']) || text.starts_with("[{") {
        let is_message = |it: &Incoming| {
            is_marked || matches!(it, Incoming::Response(Some(_), Ok(_) | Err(Failure::Error(_))))
        };
        return match message::read(line) {
            Ok(messages) => messages.into_iter().filter(is_message).collect(),
            Err(failure) if is_marked && !text.contains(r#""method""#) => {
                vec![Incoming::Response(None, Err(failure))]
            }
            Err(_) => Vec::new(),
        };
    }
    // After a log without a line break, only a result in one of MCP's own shapes counts.
    let is_result = |it: &Incoming| {
        let Incoming::Response(Some(_), Ok(result)) = it else { return false };
        let result: Value = serde_json::from_str(result.get()).unwrap_or_default();
        result["content"].is_array()
            || result["tools"].is_array()
            || result["protocolVersion"].is_string()
    };
    let messages = text.find('{').and_then(|start| message::read(&text.as_bytes()[start..]).ok());
    messages.into_iter().flatten().filter(is_result).collect()
}

#[test]
fn a_log_is_never_taken_for_a_reply() {
    for (line, count) in [
        (r#"Received: {"jsonrpc":"2.0","id":3,"method":"tools/call"}"#, 0),
        (r#"Received: {"jsonrpc":"2.0","id":3,"error":{"code":-32601}}"#, 0),
        (r#"upstream said {"jsonrpc":"2.0","id":3,"result":"0x10"}"#, 0),
        (r#"{"level":30,"id":3,"msg":"handling"}"#, 0),
        (r#"{"jsonrpc":"2.0","id":3,"method":"tools/ca"#, 0),
        (r#"working... {"jsonrpc":"2.0","id":3,"result":{"content":[]}}"#, 1),
        (r#"{"id":3,"result":{}}"#, 1),
        (r#"{"jsonrpc":"2.0","id":3,"result":NaN}"#, 1),
    ] {
        assert_eq!(messages_in(line.as_bytes()).len(), count, "{line}");
    }
}
