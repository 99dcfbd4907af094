//! The gateway: identity, boundaries, filters, the audit log, limits and erasure.

mod audit;
mod boundaries;
mod certificates;
mod end_users;
mod erasure;
mod filters;
mod identity;
mod limits;

use std::net::TcpListener;

use reins::client::Context;
use reins_proto::v1::audit_service_client::AuditServiceClient;
use reins_proto::v1::status_service_client::StatusServiceClient;
use reins_proto::v1::{AuditEntry, Caller, GetStatusRequest, ListAuditEntriesRequest, RunSpec};
use tonic::Status;

use crate::support::*;

/// Has the shape of a model provider's key.
const LEAKED_KEY: &str = "sk-test-0123456789abcdefghijKLMN";

fn spec(agent: &str, input: &str) -> Option<RunSpec> {
    Some(RunSpec { agent: agent.into(), input: input.into(), ..Default::default() })
}

/// Who the gateway takes the connection's credential to be.
async fn whoami(connection: Connection) -> Result<Caller, Status> {
    let status = StatusServiceClient::new(connection).get_status(GetStatusRequest {}).await?;
    Ok(status.into_inner().caller.unwrap())
}

/// The default tenant's entries with this action, or all of them, oldest first.
async fn audit_entries(mesh: &Mesh, action: &str) -> Vec<AuditEntry> {
    let action = action.into();
    let request = ListAuditEntriesRequest {
        action,
        page_size: 1000,
        oldest_first: true,
        ..Default::default()
    };
    let mut audit = AuditServiceClient::new(mesh.connect().await);
    audit.list_audit_entries(request).await.unwrap().into_inner().entries
}

/// A second gateway on the mesh's database.
struct Replica {
    process: Process,
    context: Context,
}

impl Replica {
    fn start(mesh: &Mesh, env: &[(&str, &str)]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Some(listener.local_addr().unwrap().to_string());
        let context = Context { server, ca: Some(mesh.home.ca()), ..Default::default() };
        Self { process: mesh.replica("gateway", &listener, env), context }
    }

    async fn connect_as(&self, key: &str) -> Connection {
        let context = Context { api_key: Some(key.into()), ..self.context.clone() };
        eventually("the replica", async || context.connect().await.ok()).await
    }
}
