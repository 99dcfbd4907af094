//! Attempts at deliveries, and when a failed one is tried again.

use std::sync::Arc;
use std::time::Duration;

use futures::stream::{FuturesUnordered, StreamExt};
use http::StatusCode;
use http::header::CONTENT_TYPE;
use reins_address::{retry_after, root_cause};
use reins_proto::v1::{Delivery, DeliveryState};
use reins_proto::word;
use reins_telemetry::metrics::Counter;
use tokio::time::sleep;
use tonic::Status;

use super::Webhooks;
use super::payload::Post;
use super::table::{self, QUEUE};

pub(super) const TIMEOUT: Duration = Duration::from_secs(10);
/// After this long, an attempt is taken to have died with its replica.
const LEASE: Duration = Duration::from_secs(15);
const RECEIVERS_AT_ONCE: usize = 256;
const ATTEMPTS_AT_ONCE: usize = 16;
/// How often a receiver with attempts under way is given more.
const TOP_UP: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_hours(1);
const GIVE_UP_AFTER: Duration = Duration::from_hours(3 * 24);

static ATTEMPTS: Counter<1> = Counter::new(
    "reins_webhook_attempts_total",
    "Attempts to deliver an event, by the state that they left the delivery in.",
    ["state"],
);

struct Failure {
    cause: String,
    /// The least pause before another attempt, if there is to be one.
    pause: Option<Duration>,
}

impl From<String> for Failure {
    fn from(cause: String) -> Self {
        Self { cause, pause: Some(Duration::ZERO) }
    }
}

impl Webhooks {
    pub(super) async fn send_for_ever(self: &Arc<Self>) {
        ATTEMPTS.add([&word(DeliveryState::Failed)], 0.0);
        let perform = |id| self.clone().serve_receiver(id);
        QUEUE.drain(&self.db, &self.wake, RECEIVERS_AT_ONCE, perform).await;
    }

    async fn serve_receiver(self: Arc<Self>, id: String) -> Result<(), Status> {
        let (tenant, receiver) = id.split_once('/').unwrap_or_default();
        let mut attempts = FuturesUnordered::new();
        loop {
            let due =
                table::claim(&self.db, tenant, receiver, ATTEMPTS_AT_ONCE - attempts.len(), LEASE)
                    .await?;
            attempts
                .extend(due.into_iter().map(|(delivery, age)| self.attempt(tenant, delivery, age)));
            // A slow attempt must not keep newer events waiting.
            let mut ended = attempts.by_ref().take_until(Box::pin(sleep(TOP_UP)));
            while let Some(stored) = ended.next().await {
                stored?;
            }
            if attempts.is_empty() {
                return Ok(table::requeue(&self.db, tenant, receiver).await?);
            }
        }
    }

    async fn attempt(
        &self,
        tenant: &str,
        mut delivery: Delivery,
        age: Duration,
    ) -> reins_store::Result<()> {
        let outcome = match self.compose(tenant, &mut delivery).await {
            Ok(Some(post)) => self.post(post).await,
            Ok(None) => return table::discard(&self.db, &delivery.id).await,
            Err(status) => Err(status.message().to_owned().into()),
        };
        let failure = outcome.err();
        let pause = match &failure {
            Some(failure) if age < GIVE_UP_AFTER => failure.pause,
            _ => None,
        };
        match (&failure, pause) {
            (None, _) => delivery.set_state(DeliveryState::Delivered),
            (Some(_), None) => delivery.set_state(DeliveryState::Failed),
            (Some(_), Some(_)) => {}
        }
        if let (Some(Failure { cause, .. }), None) = (&failure, pause) {
            tracing::warn!(tenant, receiver = delivery.receiver, cause, "gave a delivery up");
        }
        ATTEMPTS.inc([&word(delivery.state().max(DeliveryState::Pending))]);
        delivery.error = failure.map(|it| it.cause).unwrap_or_default();
        let pause = pause.map(|least| backoff(delivery.attempts).max(least).min(LONGEST_PAUSE));
        table::conclude(&self.db, &delivery, pause).await
    }

    async fn post(&self, Post { url, consent, headers, body }: Post) -> Result<(), Failure> {
        let client = self.clients.reaching(&url, consent).await;
        let client = client.map_err(|why| format!("the webhook is refused: {why}"))?;
        let request = client.post(url).header(CONTENT_TYPE, "application/json").body(body);
        let request =
            headers.into_iter().fold(request, |request, (name, value)| request.header(name, value));
        // The URL of a chat's webhook is its secret.
        let response = request.send().await.map_err(|error| root_cause(&error.without_url()))?;
        let status = response.status();
        if status.is_success() {
            return Ok(());
        }
        let pause = (status != StatusCode::GONE)
            .then(|| retry_after(response.headers()).unwrap_or_default());
        Err(Failure { cause: format!("it answered {status}"), pause })
    }
}

/// Doubles from a second. The jitter spreads out what failed together.
fn backoff(attempts: i32) -> Duration {
    Duration::from_secs(1 << (attempts - 1).clamp(0, 12)).mul_f64(1.0 + fastrand::f64() / 5.0)
}
