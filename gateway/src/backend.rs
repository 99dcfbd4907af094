//! The services behind the gateway, and calls to them whose messages stay encoded.

use std::time::Duration;

use bytes::Bytes;
use http::uri::PathAndQuery;
use reins_mesh::{Channel, Encoded, MAX_MESSAGE, Node, Service, error};
use reins_proto::role;
use reins_proto::v1::run_service_client::RunServiceClient;
use reins_proto::v1::{Caller, GetRunRequest, Run};
use tonic::client::Grpc;
use tonic::{Code, Request, Status, Streaming};

const OWN_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub(crate) struct Backends {
    pub runtime: Channel,
    pub registry: Channel,
    pub memory: Channel,
    pub evaluator: Channel,
    /// Only ever asked for its health, so its address is optional.
    pub executor: Option<Channel>,
}

impl Backends {
    pub fn new(node: &Node) -> anyhow::Result<Self> {
        Ok(Self {
            runtime: node.channel(Service::Runtime)?,
            registry: node.channel(Service::ToolRegistry)?,
            memory: node.channel(Service::Memory)?,
            evaluator: node.channel(Service::Evaluator)?,
            executor: node.channel(Service::ToolExecutor).ok(),
        })
    }

    /// The channel to a service that serves public methods.
    pub fn of(&self, service: Service) -> &Channel {
        match service {
            Service::Runtime => &self.runtime,
            Service::ToolRegistry => &self.registry,
            Service::Memory => &self.memory,
            Service::Evaluator => &self.evaluator,
            Service::Gateway | Service::ToolExecutor => unreachable!("the {service} is no backend"),
        }
    }

    /// Any run of a tenant, unless `id` is empty or the run has been deleted.
    pub async fn run(&self, tenant: &str, id: &str) -> Result<Option<Run>, Status> {
        if id.is_empty() {
            return Ok(None);
        }
        let request = own_request(tenant, GetRunRequest { run_id: id.into(), on_behalf_of: None });
        let mut runs =
            RunServiceClient::new(self.runtime.clone()).max_decoding_message_size(MAX_MESSAGE);
        match runs.get_run(request).await {
            Err(status) if status.code() == Code::NotFound => Ok(None),
            found => Ok(found?.into_inner().run),
        }
    }
}

/// A request that the gateway makes by itself, in the course of a tenant's schedules and webhooks.
pub(crate) fn own_request<T>(tenant: &str, message: T) -> Request<T> {
    let roles = vec![role::ADMIN.into()];
    let caller =
        Caller { tenant: tenant.into(), user: "gateway".into(), roles, ..Caller::default() };
    let mut request = reins_mesh::request(&caller, message);
    request.set_timeout(OWN_TIMEOUT);
    request
}

pub(crate) async fn unary(
    channel: &Channel,
    path: &PathAndQuery,
    request: Request<Bytes>,
) -> Result<Bytes, Status> {
    let response = client(channel).unary(request, path.clone(), Encoded).await;
    Ok(response.map_err(explain_break)?.into_inner())
}

pub(crate) async fn stream(
    channel: &Channel,
    path: &PathAndQuery,
    request: Request<Bytes>,
) -> Result<Streaming<Bytes>, Status> {
    let response = client(channel).server_streaming(request, path.clone(), Encoded).await;
    Ok(response.map_err(explain_break)?.into_inner())
}

/// A connection that breaks in mid-call is known only by the error's source, which no client gets.
pub(crate) fn explain_break(status: Status) -> Status {
    if matches!(status.code(), Code::Unknown | Code::Internal) && error::is_transient(&status) {
        let message = "a service behind the gateway stopped during the call; runs go on, and a \
                       stream can be resumed from its cursor";
        return error::status(Code::Unavailable, "CONNECTION_LOST", message);
    }
    status
}

/// A mesh channel is always ready, so its callers need not ask.
fn client(channel: &Channel) -> Grpc<Channel> {
    Grpc::new(channel.clone()).max_decoding_message_size(MAX_MESSAGE)
}
