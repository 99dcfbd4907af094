//! What a release needs from more than one service: the runtime keeps it, the evaluator knows
//! whether it has passed its gates, and the registry keeps its tools.

use reins_mesh::{Channel, MAX_MESSAGE, error};
use reins_proto::v1::evaluation_service_client::EvaluationServiceClient;
use reins_proto::v1::release_service_client::ReleaseServiceClient;
use reins_proto::v1::{
    CheckGateRequest, CreateReleaseRequest, CreateReleaseResponse, GatePass, ListReleasesRequest,
    Release, ResourceKind,
};
use tonic::{Code, Status};

use crate::handlers::Call;

fn runtime(call: &Call) -> ReleaseServiceClient<Channel> {
    let client = ReleaseServiceClient::new(call.gateway.backends.runtime.clone());
    client.max_decoding_message_size(MAX_MESSAGE)
}

/// The runtime checks that each pass is for the versions that it commits, so a draft that is
/// applied between the two calls cannot slip through.
pub(super) async fn create(
    call: &mut Call,
    mut request: CreateReleaseRequest,
) -> Result<CreateReleaseResponse, Status> {
    request.gate_passes.clear();
    let plan = CreateReleaseRequest { validate_only: true, ..request.clone() };
    let plan = runtime(call).create_release(call.request(plan)).await?.into_inner();
    let pins = plan.release.and_then(|release| release.pins);
    let mut evaluator = EvaluationServiceClient::new(call.gateway.backends.evaluator.clone());
    for gate in plan.gates.into_iter().map(Some) {
        let check = CheckGateRequest { agent: request.agent.clone(), pins, gate: gate.clone() };
        let experiment_id = match evaluator.check_gate(call.request(check)).await {
            Err(status) if status.code() == Code::Unimplemented => {
                let message =
                    "the evaluator does not serve CheckGate, which an agent's `gate` needs";
                return Err(Status::unimplemented(message));
            }
            checked => checked?.into_inner().experiment_id,
        };
        request.gate_passes.push(GatePass { gate, pins, experiment_id });
    }
    Ok(runtime(call).create_release(call.request(request)).await?.into_inner())
}

/// The tenant's releases that users get now.
pub(super) async fn in_force(call: &Call) -> Result<Vec<Release>, Status> {
    let (mut all, mut page_token) = (Vec::new(), String::new());
    loop {
        let request = ListReleasesRequest { page_size: 1000, page_token, ..Default::default() };
        let page = match runtime(call).list_releases(call.request(request)).await {
            // Such a runtime has no releases.
            Err(status)
                if matches!(status.code(), Code::Unimplemented | Code::PermissionDenied) =>
            {
                return Ok(all);
            }
            page => page?.into_inner(),
        };
        all.extend(page.releases);
        page_token = page.next_page_token;
        if page_token.is_empty() {
            return Ok(all);
        }
    }
}

/// Refuses to delete what users get through a release. Deleting an agent ends its own releases.
pub(super) async fn check_unpinned(
    call: &Call,
    kind: ResourceKind,
    name: &str,
) -> Result<(), Status> {
    if !kind.can_be_pinned() {
        return Ok(());
    }
    let is_own = |release: &Release| kind == ResourceKind::Agent && release.agent == name;
    let releases = in_force(call).await?;
    match releases.iter().find(|it| !is_own(it) && it.version_of(kind, name).is_some()) {
        None => Ok(()),
        Some(Release { agent, number, .. }) => {
            let message = format!(
                "{kind} `{name}` is needed by release {number} of `{agent}`; release that agent without it first"
            );
            Err(error::status(Code::FailedPrecondition, "IN_USE", message))
        }
    }
}
