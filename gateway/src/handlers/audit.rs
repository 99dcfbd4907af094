//! `AuditService`.

use reins_proto::v1::{
    GetAuditCheckpointResponse, ListAuditEntriesRequest, ListAuditEntriesResponse,
};
use tonic::Status;

use super::Call;

pub(super) async fn list(
    call: &mut Call,
    request: ListAuditEntriesRequest,
) -> Result<ListAuditEntriesResponse, Status> {
    if request.page_token.is_empty() {
        call.gateway.audit.catch_up(&call.gateway.backends.runtime).await?;
    }
    call.gateway.audit.list(&call.caller.tenant, request).await
}

pub(super) async fn checkpoint(call: &mut Call) -> Result<GetAuditCheckpointResponse, Status> {
    call.gateway.audit.catch_up(&call.gateway.backends.runtime).await?;
    let checkpoint = call.gateway.audit.checkpoint(&call.caller.tenant).await?;
    Ok(GetAuditCheckpointResponse { checkpoint: Some(checkpoint) })
}
