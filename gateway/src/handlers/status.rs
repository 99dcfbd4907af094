//! `StatusService`.

use std::time::Duration;

use futures::future::join_all;
use reins_mesh::{Channel, Service};
use reins_proto::role;
use reins_proto::v1::long_term_memory_service_client::LongTermMemoryServiceClient;
use reins_proto::v1::{GetSearchStatusRequest, GetStatusResponse, ServiceStatus};
use tonic::{Request, Status};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

use crate::handlers::Call;

const PROBE_TIMEOUT: Duration = Duration::from_secs(3);
const NOT_READY: &str = "it is starting, stopping, or waiting for its database or a service";

pub(super) async fn get(call: &mut Call) -> Result<GetStatusResponse, Status> {
    let backends = &call.gateway.backends;
    let peers = [
        (Service::Runtime, Some(&backends.runtime)),
        (Service::ToolRegistry, Some(&backends.registry)),
        (Service::ToolExecutor, backends.executor.as_ref()),
        (Service::Memory, Some(&backends.memory)),
        (Service::Evaluator, Some(&backends.evaluator)),
    ];
    let mut probes = Vec::new();
    for (service, channel) in peers {
        probes.extend(channel.map(|channel| probe(call, service, channel)));
    }
    let (name, ready) = (Service::Gateway.to_string(), call.gateway.node.is_ready());
    let detail = if ready { "" } else { NOT_READY }.to_owned();
    let mut services = vec![ServiceStatus { name, ready, detail, ..Default::default() }];
    services.extend(join_all(probes).await);
    Ok(GetStatusResponse {
        ready: services.iter().all(|service| service.ready),
        services,
        version: env!("CARGO_PKG_VERSION").to_owned(),
        caller: Some(call.caller.clone()),
    })
}

async fn probe(call: &Call, service: Service, channel: &Channel) -> ServiceStatus {
    let is_operator = call.caller.has_role(role::OPERATOR);
    let health = HealthClient::new(channel.clone())
        .check(brief(Request::new(HealthCheckRequest::default())))
        .await;
    let (ready, detail) = match health.map(|health| health.get_ref().status()) {
        Ok(ServingStatus::Serving) if service == Service::Memory => {
            (true, search_detail(call).await)
        }
        Ok(ServingStatus::Serving) => (true, String::new()),
        Ok(_) => (false, NOT_READY.to_owned()),
        Err(status) if is_operator => (false, status.message().to_owned()),
        Err(_) => (false, "it does not answer".to_owned()),
    };
    let address = if is_operator { channel.target().to_owned() } else { String::new() };
    ServiceStatus { name: service.to_string(), ready, detail, address, ..Default::default() }
}

/// Says so if memory has to search without its embedding model.
async fn search_detail(call: &Call) -> String {
    let mut memory = LongTermMemoryServiceClient::new(call.gateway.backends.memory.clone());
    let status =
        memory.get_search_status(brief(call.request(GetSearchStatusRequest::default()))).await;
    status.map(|status| status.into_inner().detail).unwrap_or_default()
}

fn brief<T>(mut request: Request<T>) -> Request<T> {
    request.set_timeout(PROBE_TIMEOUT);
    request
}
