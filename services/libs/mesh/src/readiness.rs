//! Whether a replica should get calls, and the checks that decide it.

use std::time::Duration;

use reins_store::Db;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tonic::Request;
use tonic_health::ServingStatus;
use tonic_health::pb::health_client::HealthClient;
use tonic_health::pb::health_server::{Health, HealthServer};
use tonic_health::pb::{HealthCheckRequest, health_check_response};

use crate::{Channel, Service};

const DATABASE_CHECK: Duration = Duration::from_millis(500);
const PEER_TIMEOUT: Duration = Duration::from_secs(3);
/// Services that start together wait a moment for each other, which is not worth a warning.
const FIRST_WARNING: Duration = Duration::from_secs(2);
const WARN_EVERY: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub(crate) struct Readiness {
    state: watch::Sender<State>,
    shutdown: CancellationToken,
}

#[derive(Clone, Copy, Default)]
struct State {
    started: bool,
    database_down: bool,
}

impl Readiness {
    pub fn new(shutdown: CancellationToken) -> Self {
        Self { state: watch::Sender::default(), shutdown }
    }

    pub fn is_ready(&self) -> bool {
        let State { started, database_down } = *self.state.borrow();
        started && !database_down && !self.shutdown.is_cancelled()
    }

    /// Ends the start, once each of `peers` has been seen serving. They are never asked again, or
    /// one service's outage would take its callers out of DNS, and then theirs.
    pub async fn start_after(self, peers: Vec<(Service, Channel)>) {
        for (peer, channel) in peers {
            if self.shutdown.run_until_cancelled(wait_for(peer, channel)).await.is_none() {
                return;
            }
        }
        self.state.send_modify(|state| state.started = true);
    }

    pub async fn follow_database(self, db: Db) {
        while !self.shutdown.is_cancelled() {
            sleep(DATABASE_CHECK).await;
            let down = !db.is_available();
            self.state.send_if_modified(|state| {
                std::mem::replace(&mut state.database_down, down) != down
            });
        }
    }

    /// The standard health service, following [`Self::is_ready`].
    pub async fn health(self) -> HealthServer<impl Health + use<>> {
        let (reporter, service) = tonic_health::server::health_reporter();
        let mut changes = self.state.subscribe();
        // A new reporter says that it is serving.
        reporter.set_service_status("", self.status()).await;
        tokio::spawn(async move {
            while self.shutdown.run_until_cancelled(changes.changed()).await.is_some() {
                reporter.set_service_status("", self.status()).await;
            }
            reporter.set_service_status("", ServingStatus::NotServing).await;
        });
        service
    }

    fn status(&self) -> ServingStatus {
        if self.is_ready() { ServingStatus::Serving } else { ServingStatus::NotServing }
    }
}

/// Asks often at first, when the peer is most likely starting too, and then once a second.
async fn wait_for(peer: Service, channel: Channel) {
    let (start, mut next_warning) = (Instant::now(), FIRST_WARNING);
    while let Err(cause) = check(channel.clone()).await {
        let waited = start.elapsed();
        if waited >= next_warning {
            tracing::warn!(cause, "waiting for the {peer}");
            next_warning = waited + WARN_EVERY;
        }
        sleep((waited / 8).clamp(Duration::from_millis(10), Duration::from_secs(1))).await;
    }
}

async fn check(channel: Channel) -> Result<(), String> {
    let mut request = Request::new(HealthCheckRequest::default());
    request.set_timeout(PEER_TIMEOUT);
    match HealthClient::new(channel).check(request).await.map(|it| it.get_ref().status()) {
        Ok(health_check_response::ServingStatus::Serving) => Ok(()),
        Ok(_) => Err("it is not ready; see its log".into()),
        Err(status) => Err(format!("{:?}: {}", status.code(), status.message())),
    }
}
