//! Runs that a resource starts. They take the same way through the pipeline as a client's.

mod timer;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::StreamExt;
use prost::Message;
use reins_mesh::error;
use reins_proto::v1::{CreateRunRequest, CreateRunResponse, RunSpec};
use tonic::Status;

pub(crate) use self::timer::keep_time;
use crate::definitions::RunTemplate;
use crate::gateway::Gateway;
use crate::message::unreadable;
use crate::methods;
use crate::pipeline::Identified;

const TIMEOUT: Duration = Duration::from_secs(15);

/// Starts the one run of an `occasion`, and returns its id. There is none if the occasion has already
/// started a run with another input.
pub(crate) async fn start_run(
    gateway: &Arc<Gateway>,
    tenant: &str,
    template: &RunTemplate,
    spec: RunSpec,
    occasion: &str,
) -> Result<Option<String>, Status> {
    let method = methods::find("/reins.v1.RunService/CreateRun");
    let request = CreateRunRequest {
        spec: Some(spec),
        request_id: template.request_id(occasion),
        on_behalf_of: None,
    };
    let call = Identified::for_resource(gateway.clone(), template.caller(tenant))?;
    let response =
        match call.call(method, Bytes::from(request.encode_to_vec()), Some(TIMEOUT)).await {
            Err(status) if error::reason(&status).as_deref() == Some("REQUEST_ID_REUSED") => {
                return Ok(None);
            }
            messages => messages?.next().await.transpose()?.unwrap_or_default(),
        };
    Ok(CreateRunResponse::decode(response).map_err(unreadable)?.run.map(|run| run.id))
}
