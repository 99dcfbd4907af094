//! Pairs requests with their replies, where all replies share one stream: a local server's standard
//! output, or the event stream of the older transport over HTTP.

use std::collections::HashMap;
use std::sync::Arc;

use futures::future::BoxFuture;
use futures::{Stream, StreamExt};
use parking_lot::Mutex;
use reins_proto::v1::execute_tool_response::Outcome;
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
        // Careless servers print their logs among the messages, at times without a line break.
        let start = line.iter().position(|byte| *byte == b'{').unwrap_or_default();
        match message::read(&line).or_else(|_| message::read(&line[start..])) {
            Ok(messages) => {
                for message in messages {
                    match message {
                        Incoming::Response(id, reply)
                            if id.is_some() || is_meant_as_message(&line) =>
                        {
                            state.lock().take(id, reply)
                        }
                        Incoming::Request(answer) => drop(deliver(answer).await),
                        Incoming::Response(..) | Incoming::Notification => {}
                    }
                }
            }
            Err(failure) if is_meant_as_message(&line) => state.lock().fail_all(&failure),
            Err(_) => {}
        }
    };
    let mut state = state.lock();
    state.fail_all(&ending);
    state.ending = Some(ending);
}

fn is_meant_as_message(line: &[u8]) -> bool {
    let mark = br#""jsonrpc""#;
    line.windows(mark.len()).any(|window| window == mark)
}
