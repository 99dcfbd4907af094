//! A user who starts one run and follows it, trying the other gateway whenever one fails.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use reins_proto::v1::run_event::Kind;
use reins_proto::v1::run_service_client::RunServiceClient;
use reins_proto::v1::watch_run_response::Update;
use reins_proto::v1::*;
use tokio::time::{sleep, timeout};
use tonic::{Code, Status};

use super::outside::{Outside, TOOLS};
use crate::support::*;

const GIVE_UP_AFTER: Duration = Duration::from_secs(300);
const RETRY_AFTER: Duration = Duration::from_millis(300);

type Client = RunServiceClient<Connection>;

/// What a person does when asked for approval.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Habit {
    Approves,
    Denies,
    WalksAway,
}

impl Habit {
    pub fn pick(rng: &mut Rng) -> Self {
        match rng.u8(..10) {
            0 => Self::Denies,
            1 => Self::WalksAway,
            _ => Self::Approves,
        }
    }
}

/// What a person saw.
#[derive(Debug)]
pub struct Account {
    pub number: usize,
    pub input: String,
    pub habit: Habit,
    pub run_id: String,
    pub events: Vec<RunEvent>,
    pub retries: usize,
}

pub struct Person {
    account: Account,
    gateways: [Connection; 2],
    outside: Arc<Outside>,
}

impl Person {
    pub fn new(
        number: usize,
        habit: Habit,
        mut gateways: [Connection; 2],
        outside: Arc<Outside>,
    ) -> Self {
        gateways.rotate_left(Rng::with_seed(number as u64).usize(..2));
        let (input, (run_id, events, retries)) = (format!("order-{number}"), Default::default());
        Self {
            account: Account { number, input, habit, run_id, events, retries },
            gateways,
            outside,
        }
    }

    pub async fn sees_a_run_through(mut self) -> Account {
        let outcome = timeout(GIVE_UP_AFTER, async {
            while let Err(status) = self.carry_on().await {
                // A status with a source is the client library's own, for a broken connection.
                let is_passing = status.source().is_some()
                    || matches!(
                        status.code(),
                        Code::Unavailable | Code::DeadlineExceeded | Code::ResourceExhausted
                    );
                assert!(is_passing, "{status:?} after {:#?}", self.account);
                self.account.retries += 1;
                self.gateways.rotate_left(1);
                sleep(RETRY_AFTER).await;
            }
        });
        assert!(outcome.await.is_ok(), "a run is stuck: {:#?}", self.account);
        self.account
    }

    /// Picks up where the last attempt broke off.
    async fn carry_on(&mut self) -> Result<(), Status> {
        let mut client = Client::new(self.gateways[0].clone());
        if self.account.run_id.is_empty() {
            let input = self.account.input.clone();
            let request = CreateRunRequest {
                request_id: input.clone(),
                spec: Some(RunSpec { agent: "assistant".into(), input, ..RunSpec::default() }),
                ..Default::default()
            };
            self.account.run_id = client.create_run(request).await?.into_inner().run.unwrap().id;
        }

        let request = WatchRunRequest {
            run_id: self.account.run_id.clone(),
            after_sequence: self.account.events.last().map_or(0, |event| event.sequence),
            ..Default::default()
        };
        let mut updates = client.watch_run(request).await?.into_inner();
        while let Some(response) = updates.message().await? {
            let Some(Update::Event(event)) = response.update else { continue };
            // An event counts as seen once it has been acted on.
            let is_last = self.act_on(&mut client, event.kind.as_ref().unwrap()).await?;
            self.account.events.push(event);
            if is_last {
                return Ok(());
            }
        }
        panic!("a stream ended before its run, and without an error: {:#?}", self.account)
    }

    /// Returns whether there is nothing more to wait for.
    async fn act_on(&self, client: &mut Client, event: &Kind) -> Result<bool, Status> {
        let walks_away = self.account.habit == Habit::WalksAway;
        match event {
            Kind::ApprovalRequested(asked) if !walks_away => {
                self.decide(client, asked.pending.clone().unwrap()).await?;
            }
            Kind::OutcomeLost(lost) => self.resolve(client, lost.pending.clone().unwrap()).await?,
            Kind::RunPaused(paused) => {
                return Ok(walks_away && paused.pending_calls[0].kind() == PendingKind::Approval);
            }
            Kind::RunEnded(_) => return Ok(true),
            _ => {}
        }
        Ok(false)
    }

    async fn decide(&self, client: &mut Client, call: PendingCall) -> Result<(), Status> {
        let approves = self.account.habit == Habit::Approves;
        let request = DecideCallRequest {
            run_id: call.run_id,
            call_id: call.call_id,
            decision: if approves { Decision::Approve } else { Decision::Deny }.into(),
            ..Default::default()
        };
        client.decide_call(request).await.map(drop)
    }

    /// Asks the tool what happened, once the write can no longer arrive.
    async fn resolve(&self, client: &mut Client, call: PendingCall) -> Result<(), Status> {
        let deadline = reins_proto::time::millis(&call.resolve_after_time.unwrap());
        sleep(Duration::from_millis((deadline - reins_proto::time::now()).max(0) as u64 + 10))
            .await;

        let (tool, ..) = TOOLS.into_iter().find(|(tool, ..)| *tool == call.tool).unwrap();
        let arrived = !self.outside.keys(&self.account.input, tool).is_empty();
        let request = ResolveCallRequest {
            run_id: call.run_id,
            call_id: call.call_id,
            resolution: if arrived { Resolution::Succeeded } else { Resolution::Failed }.into(),
            ..Default::default()
        };
        match client.resolve_call(request).await {
            // An earlier attempt got through, though its answer did not.
            Err(status) if status.code() == Code::FailedPrecondition => Ok(()),
            other => other.map(drop),
        }
    }
}
