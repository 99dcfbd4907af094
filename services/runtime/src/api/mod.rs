//! The runtime's gRPC services. Any replica can answer for any run.

mod accept;
mod attachments;
mod backtest;
mod cases;
mod elsewhere;
mod feedback;
mod fork;
mod history;
mod internal;
mod messages;
mod pending;
mod prompt;
mod releases;
mod reply;
mod runs;
mod signing;
mod start;
mod steer;
mod step;
mod stream;
mod usage;

use std::sync::Arc;
use std::time::Duration;

use reins_mesh::{MAX_MESSAGE, error, retry};
use reins_proto::role;
use reins_proto::v1::erasure_service_server::ErasureServiceServer;
use reins_proto::v1::release_service_server::ReleaseServiceServer;
use reins_proto::v1::resource_service_server::ResourceServiceServer;
use reins_proto::v1::run_service_server::RunServiceServer;
use reins_proto::v1::runtime_service_server::RuntimeServiceServer;
use reins_proto::v1::secret_service_server::SecretServiceServer;
use reins_proto::v1::{Caller, Origin, Run};
use tonic::service::Routes;
use tonic::{Code, Status};

use crate::journal::Record;
use crate::metadata::RunMetadata;
use crate::runtime::Runtime;
use crate::worker::Worker;

/// How long a method whose change is committed waits to see its effect.
const EFFECT_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_COMMENT: usize = 16 << 10;

#[derive(Clone)]
struct Api {
    runtime: Arc<Runtime>,
    worker: Arc<Worker>,
}

pub fn routes(runtime: Arc<Runtime>, worker: Arc<Worker>) -> Routes {
    let (catalog, api) = (runtime.catalog.clone(), Api { runtime, worker });
    Routes::new(RunServiceServer::new(api.clone()).max_decoding_message_size(MAX_MESSAGE))
        .add_service(RuntimeServiceServer::new(api.clone()).max_decoding_message_size(MAX_MESSAGE))
        .add_service(ReleaseServiceServer::new(api.clone()))
        .add_service(ErasureServiceServer::new(api))
        .add_service(
            ResourceServiceServer::new(catalog.clone()).max_decoding_message_size(MAX_MESSAGE),
        )
        .add_service(SecretServiceServer::new(catalog))
}

impl Api {
    /// A run that `caller` may see. Someone else's is reported exactly as one that does not exist.
    async fn find(&self, caller: &Caller, id: &str) -> Result<Record, Status> {
        let record = self.runtime.journal.record(&caller.tenant, id).await?;
        record.filter(|record| may_see(caller, &record.metadata)).ok_or_else(|| no_such_run(id))
    }

    /// Waits until memory has a run's turn.
    async fn until_retired(&self, id: &str) -> Result<(), Status> {
        let mut backoff = retry::Backoff::default();
        while !self.runtime.journal.is_retired(id).await? {
            backoff.wait().await;
        }
        Ok(())
    }

    async fn describe(&self, record: Record) -> Result<Run, Status> {
        Ok(record.remarks.added_to(self.runtime.journal.describe(&record.metadata).await?))
    }
}

/// Rehearsals can hold a dataset's contents, so they are for admins, whomever they act for.
fn may_see(caller: &Caller, run: &RunMetadata) -> bool {
    caller.may_see(&run.caller.user)
        && (run.origin() == Origin::User || caller.has_role(role::ADMIN))
}

fn no_such_run(id: &str) -> Status {
    let id = &id[..id.floor_char_boundary(80)];
    error::status(
        Code::NotFound,
        "RUN_NOT_FOUND",
        format!("there is no run {id:?}; see `reins runs list`"),
    )
}

/// Refuses an end user's own credential, which must not set `what`.
fn require_application(caller: &Caller, what: &str) -> Result<(), Status> {
    if caller.is_application() {
        return Ok(());
    }
    let message = format!("{what} needs a credential with the role delegate or admin");
    Err(error::status(Code::PermissionDenied, "ROLE_REQUIRED", message))
}

/// Refuses text that is longer than `limit` bytes.
fn check_length(field: &str, text: &str, limit: usize) -> Result<(), Status> {
    if text.len() <= limit {
        return Ok(());
    }
    Err(error::invalid(field, format!("has {} bytes, and the limit is {limit}", text.len())))
}
