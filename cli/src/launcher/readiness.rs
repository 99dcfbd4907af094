//! Waits until the gateway finds every service ready, and says what is in the way.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use reins_mesh::Service;
use reins_proto::v1::GetStatusRequest;
use reins_proto::v1::status_service_client::StatusServiceClient;

use crate::client::Context;
use crate::error;
use crate::output::{self, Style};

const READY_WITHIN: Duration = Duration::from_secs(120);

pub async fn wait(admin: &Context) -> Result<()> {
    let (start, mut next_note) = (Instant::now(), Duration::from_secs(5));
    loop {
        let Err(obstacle) = check(admin).await else { return Ok(()) };
        let refused =
            obstacle.downcast_ref().map(tonic::Status::code) == Some(tonic::Code::Unauthenticated);
        if refused {
            return Err(
                obstacle.context("the home's admin.key is refused; delete it to get a new one")
            );
        }
        let waited = start.elapsed();
        if waited > READY_WITHIN {
            return Err(obstacle.context("the mesh did not become ready"));
        }
        if waited > next_note {
            output::note(Style::Attention, &format!("waiting: {}", error::describe(&obstacle)));
            next_note *= 3;
        }
        tokio::time::sleep((waited / 8).clamp(Duration::from_millis(20), Duration::from_secs(1)))
            .await;
    }
}

async fn check(admin: &Context) -> Result<()> {
    let mut client = StatusServiceClient::new(admin.connect().await?);
    let status = client.get_status(GetStatusRequest {}).await?.into_inner();
    let unready = |service: &Service| {
        status.services.iter().find(|it| it.name == service.name() && !it.ready)
    };
    // A service that only waits for another service is not the obstacle.
    let waits = |service: &Service| service.needs().iter().any(|peer| unready(peer).is_some());
    match Service::ALL.iter().filter(|service| !waits(service)).find_map(unready) {
        Some(service) => bail!("the {} is not ready: {}", service.name, service.detail),
        None => Ok(()),
    }
}
