//! The end of a consent: the registry stores the grant, and the runtime lets the runs go on.

use reins_proto::v1::grant_service_client::GrantServiceClient;
use reins_proto::v1::runtime_service_client::RuntimeServiceClient;
use reins_proto::v1::{CompleteConsentRequest, FinishConsentRequest, FinishConsentResponse};
use tonic::{Code, Status};

use super::Call;
use crate::backend::explain_break;

/// Both steps are idempotent, so a client that gets an error can send the request again.
pub(super) async fn finish_consent(
    call: &Call,
    request: FinishConsentRequest,
) -> Result<FinishConsentResponse, Status> {
    let backends = &call.gateway.backends;
    let finished = GrantServiceClient::new(backends.registry.clone())
        .finish_consent(call.request(request))
        .await;
    let finished = finished.map_err(explain_break)?.into_inner();
    let completion = CompleteConsentRequest {
        grant_id: finished.grant_id.clone(),
        granted: finished.grant.is_some(),
    };
    match RuntimeServiceClient::new(backends.runtime.clone())
        .complete_consent(call.request(completion))
        .await
    {
        Err(status) if status.code() != Code::Unimplemented => Err(explain_break(status)),
        _ => Ok(finished),
    }
}
