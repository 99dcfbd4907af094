//! One open session with an MCP server.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use reins_mesh::retry::Backoff;
use reins_proto::v1::ExecuteToolRequest;
use reins_proto::v1::execute_tool_response::Outcome;
use reins_telemetry::trace;
use serde_json::value::RawValue;
use serde_json::{Map, Value};
use tokio::time::timeout;

use super::content::CallResult;
use super::failure;
use super::listing::Listing;
use super::message::{Failure, compact};
use super::peer::{Params, Peer};
use crate::http::REFUSALS;
use crate::output::{self, Answer, Output, Verdict};

const LIST_TIMEOUT: Duration = Duration::from_secs(20);

pub struct Session {
    peer: Peer,
    /// The server's `no_effect_errors`.
    refusals: Vec<String>,
    listing: Mutex<Arc<Listing>>,
    /// Each call in flight holds a clone.
    calls: Arc<()>,
    broken: AtomicBool,
}

impl Session {
    pub fn new(peer: Peer, refusals: Vec<String>) -> Self {
        let (listing, calls, broken) = Default::default();
        Self { peer, refusals, listing, calls, broken }
    }

    pub fn is_alive(&self) -> bool {
        !self.broken.load(Ordering::Relaxed) && self.peer.is_open()
    }

    /// Every page of the server's tools. A session that cannot list them is given up.
    pub async fn tools(&self) -> Result<Arc<Listing>, Outcome> {
        let cause = match timeout(LIST_TIMEOUT, Listing::fetch(&self.peer)).await {
            Ok(Ok(listing)) => {
                let listing = Arc::new(listing);
                *self.listing.lock() = listing.clone();
                return Ok(listing);
            }
            Ok(Err(failure)) if let Some(refused) = failure.unauthorized() => return Err(refused),
            Ok(Err(failure)) => failure.into_words(),
            // Many servers do one thing at a time, so one that is at work on a call is alive.
            Err(_) if Arc::strong_count(&self.calls) > 1 => return Ok(self.listing.lock().clone()),
            Err(_) => format!("no answer in {LIST_TIMEOUT:?}"),
        };
        self.broken.store(true, Ordering::Relaxed);
        Err(Outcome::NotStarted(format!("the MCP server did not list its tools: {cause}")))
    }

    /// Makes a call once. Dropping the future tells the server to cancel it.
    pub async fn call(&self, call: &ExecuteToolRequest) -> Answer {
        let arguments = RawValue::from_string(compact(&call.arguments).into_owned())
            .map_err(|error| Outcome::Error(format!("the arguments are no JSON: {error}")))?;
        let mirrored = self.listing.lock().mirrored(&call.name, &arguments);
        let (mut request_state, mut backoff) = (None, Backoff::default());
        loop {
            let has_begun = request_state.is_some();
            let (name, arguments) = (Some(&*call.name), Some(&*arguments));
            let params = Params {
                name,
                arguments,
                request_state,
                meta: meta(call),
                mirrored: &mirrored,
                cursor: None,
            };
            let in_flight = self.calls.clone();
            let reply = self.peer.request("tools/call", params).await;
            drop(in_flight);
            let raw = match reply {
                Ok(raw) => raw,
                Err(failure) => return self.failed(call, failure, has_begun).await,
            };
            let result = CallResult::read(&raw);
            let asks_nothing = result.input_requests.as_object().is_none_or(Map::is_empty);
            match result.result_type.as_deref() {
                None | Some("complete") => return Ok(self.output(call, &result, &raw, has_begun)),
                // The server only wants its state back, to go on with the work.
                Some("input_required") if asks_nothing && result.request_state.is_some() => {
                    request_state = result.request_state;
                    backoff.wait().await;
                }
                Some("input_required") => {
                    // A server that has begun the work hands its progress over with the question.
                    let verdict =
                        Verdict::of_failure(call, result.request_state.is_none() && !has_begun);
                    return Ok(Output::whole(
                        verdict,
                        "the MCP server asks for input, which Reins does not give",
                    ));
                }
                Some(_) => {
                    return Err(Outcome::Unknown(
                        "the MCP server went on in the background".into(),
                    ));
                }
            }
        }
    }

    fn output(
        &self,
        call: &ExecuteToolRequest,
        result: &CallResult,
        raw: &RawValue,
        has_begun: bool,
    ) -> Output {
        let (mut text, attachments) =
            result.content(raw, |bytes| output::is_attachable(call, bytes));
        let verdict = match result.is_error() {
            true => Verdict::of_failure(
                call,
                !has_begun && failure::result_proves_no_effect(&text, &self.refusals),
            ),
            false => Verdict::Done,
        };
        let limit = output::limit(call);
        let truncated = text.len() > limit;
        text.truncate(text.floor_char_boundary(limit));
        Output { truncated, attachments, ..Output::whole(verdict, text) }
    }

    /// `has_begun` says that the server had taken an earlier round of this call.
    async fn failed(&self, call: &ExecuteToolRequest, failure: Failure, has_begun: bool) -> Answer {
        let proves_no_effect = !has_begun
            && match &failure {
                Failure::Error(error) => failure::error_proves_no_effect(error),
                Failure::Status { status, .. } => REFUSALS.contains(status),
                Failure::Unusable(_) | Failure::Lost(_) => false,
            };
        let verdict = Verdict::of_failure(call, proves_no_effect);
        match failure {
            _ if call.has_token
                && !has_begun
                && let Some(refused) = failure.unauthorized() =>
            {
                Err(refused)
            }
            Failure::Unusable(words) => Ok(Output::whole(verdict, words)),
            Failure::Status { words, pause: Some(pause), .. } => {
                Ok(Output::whole(verdict, words).after_pause(call, pause).await)
            }
            Failure::Lost(outcome) if !has_begun => {
                self.broken.store(true, Ordering::Relaxed);
                Err(outcome)
            }
            Failure::Lost(_) | Failure::Status { status: 500.., .. } => {
                self.broken.store(true, Ordering::Relaxed);
                Err(Outcome::Unknown(failure.into_words()))
            }
            // Some servers report a forgotten session as they do a tool's error.
            _ => match (self.tools().await, failure.into_words()) {
                (Ok(_), words) => Ok(Output::whole(verdict, words)),
                (Err(_), words) if proves_no_effect => {
                    Err(Outcome::NotStarted(format!("the session ended: {words}")))
                }
                (Err(_), words) => Err(Outcome::Unknown(format!("the session ended: {words}"))),
            },
        }
    }
}

fn meta(call: &ExecuteToolRequest) -> Map<String, Value> {
    let entries: [(&str, Value); 5] = [
        ("traceparent", trace::current().to_string().into()),
        ("reins/tenant", call.tenant.as_str().into()),
        ("reins/user", call.user.as_str().into()),
        ("reins/roles", call.roles.clone().into()),
        ("reins/idempotencyKey", call.idempotency_key.as_str().into()),
    ];
    entries.into_iter().map(|(key, value)| (key.into(), value)).collect()
}
