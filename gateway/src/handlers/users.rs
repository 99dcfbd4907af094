//! `UserService`.

use reins_mesh::error;
use reins_proto::v1::{
    Caller, ForgetUserRequest, ForgetUserResponse, GetErasureRequest, GetErasureResponse,
};
use tonic::{Code, Status};

use super::Call;
use crate::identity::names::check_user;

pub(super) async fn forget(
    call: &mut Call,
    request: ForgetUserRequest,
) -> Result<ForgetUserResponse, Status> {
    let (erasures, caller) = (&call.gateway.erasures, &call.caller);
    check_subject(caller, &request.user)?;
    erasures.start(caller, &request.user, call.record.trace_id()).await?;
    Ok(ForgetUserResponse { erasure: Some(erasures.get(&caller.tenant, request.user).await?) })
}

pub(super) async fn get_erasure(
    call: &mut Call,
    request: GetErasureRequest,
) -> Result<GetErasureResponse, Status> {
    check_subject(&call.caller, &request.user)?;
    let erasure = call.gateway.erasures.get(&call.caller.tenant, request.user).await?;
    Ok(GetErasureResponse { erasure: Some(erasure) })
}

fn check_subject(caller: &Caller, user: &str) -> Result<(), Status> {
    check_user("user", user)?;
    if caller.may_see(user) {
        return Ok(());
    }
    Err(error::status(
        Code::PermissionDenied,
        "ROLE_REQUIRED",
        "only an admin may name another user",
    ))
}
