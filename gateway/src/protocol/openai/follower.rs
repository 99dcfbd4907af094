//! Reads a run into a response, through any restarts of the runtime.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::{FutureExt, StreamExt};
use prost::Message;
use reins_mesh::error;
use reins_mesh::retry::Backoff;
use reins_proto::v1::watch_run_response::Update;
use reins_proto::v1::{ClaimCallRequest, ClaimCallResponse, WatchRunRequest, WatchRunResponse};
use tonic::{Code, Status};

use super::client::Client;
use super::output::Output;
use crate::message::unreadable;
use crate::pipeline::Messages;
use crate::protocol::observed::BATCH;

/// A function's call is claimed when a response hands it out, and every reader of that shares the claim.
pub(super) const CLAIM_ID: &str = "openai";
/// How long the runtime may be away. These clients cannot resume by themselves.
const PATIENCE: Duration = Duration::from_secs(30);

pub(super) struct Follower {
    client: Arc<Client>,
    pub output: Output,
    updates: Option<Messages>,
}

impl Follower {
    pub fn new(client: Arc<Client>, output: Output) -> Self {
        Self { client, output, updates: None }
    }

    /// Follows a run that `updates` streams from its start, and returns once its id is known.
    pub async fn of_new_run(
        client: Arc<Client>,
        output: Output,
        mut updates: Messages,
    ) -> Result<Self, Status> {
        let mut follower = Self::new(client, output);
        follower.take(updates.next().await)?;
        Ok(Self { updates: Some(updates), ..follower })
    }

    /// Reads as much of the response as the journal has.
    pub async fn catch_up(mut self) -> Result<Self, Status> {
        let client = self.client.clone();
        let mut pages = client.event_pages(self.output.id.run_id.clone());
        while self.output.outcome.is_none()
            && let Some(events) = pages.next().await
        {
            events?.into_iter().for_each(|event| self.output.take(Update::Event(event)));
        }
        if self.output.has_begun() {
            Ok(self)
        } else {
            Err(Status::not_found("the run has no such pause"))
        }
    }

    /// Waits until the response has changes to tell of, or has ended.
    pub async fn advance(&mut self) -> Result<(), Status> {
        let (mut backoff, mut failing_since) = (None, None);
        while self.output.changes.is_empty() && self.output.outcome.is_none() {
            match self.read().await {
                Ok(()) => failing_since = None,
                Err(status)
                    if may_resume(&status)
                        && failing_since.get_or_insert_with(Instant::now).elapsed() < PATIENCE =>
                {
                    backoff.get_or_insert_with(Backoff::default).wait().await;
                }
                Err(status) => {
                    let message =
                        format!("{}; the response {} goes on", status.message(), self.output.id);
                    return Err(Status::with_details(
                        status.code(),
                        message,
                        status.details().to_vec().into(),
                    ));
                }
            }
        }
        self.claim().await
    }

    pub async fn finish(mut self) -> Result<Output, Status> {
        loop {
            self.output.changes.clear();
            self.advance().await?;
            if self.output.outcome.is_some() {
                return Ok(self.output);
            }
        }
    }

    /// Claims the writes that the response hands out. One that is past that needs no claim.
    pub async fn claim(&mut self) -> Result<(), Status> {
        for call in self.output.waiting.iter_mut().filter(|call| call.needs_claim) {
            let (run_id, call_id) = (call.run_id.clone(), call.call_id.clone());
            let claim = ClaimCallRequest {
                run_id,
                call_id,
                claim_id: CLAIM_ID.into(),
                on_behalf_of: self.client.on_behalf_of(),
            };
            match self.client.call::<ClaimCallResponse>(&claim).await {
                Err(status)
                    if !matches!(
                        error::reason(&status).as_deref(),
                        Some("ALREADY_DECIDED" | "NOT_PENDING")
                    ) =>
                {
                    return Err(status);
                }
                _ => call.needs_claim = false,
            }
        }
        Ok(())
    }

    /// Takes the next update, and those that are ready with it.
    async fn read(&mut self) -> Result<(), Status> {
        let mut updates = match self.updates.take() {
            Some(updates) => updates,
            None => {
                self.output.rewind();
                let (run_id, after_sequence) = (self.output.id.run_id.clone(), self.output.cursor);
                let on_behalf_of = self.client.on_behalf_of();
                self.client
                    .stream(&WatchRunRequest { run_id, after_sequence, on_behalf_of })
                    .await?
            }
        };
        self.take(updates.next().await)?;
        for _ in 1..BATCH {
            let ready =
                if self.output.outcome.is_none() { updates.next().now_or_never() } else { None };
            let Some(message) = ready else { break };
            self.take(message)?;
        }
        self.updates = Some(updates);
        Ok(())
    }

    /// `StreamRunResponse` has the fields of `WatchRunResponse`.
    fn take(&mut self, message: Option<Result<Bytes, Status>>) -> Result<(), Status> {
        let message =
            message.ok_or_else(|| Status::unavailable("the run's stream ended early"))??;
        if let Some(update) = WatchRunResponse::decode(message).map_err(unreadable)?.update {
            self.output.take(update);
        }
        Ok(())
    }
}

/// A gateway that stops cannot wait, and a journal that was rewound no longer has what was sent.
fn may_resume(status: &Status) -> bool {
    status.code() == Code::Unavailable
        && !matches!(error::reason(status).as_deref(), Some("SHUTTING_DOWN" | "JOURNAL_REWOUND"))
}
