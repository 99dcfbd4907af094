//! `UserService`.

use reins_mesh::{MAX_MESSAGE, Service, error};
use reins_proto::v1::erasure_service_client::ErasureServiceClient;
use reins_proto::v1::{
    Caller, ExportUserRequest, ExportUserResponse, ForgetUserRequest, ForgetUserResponse,
    GetErasureRequest, GetErasureResponse, ReadUserRequest, ReadUserResponse,
};
use tonic::{Code, Status};

use super::Call;
use crate::backend::explain_break;
use crate::identity::names::check_user;

/// The services that hold something about a user.
const HOLDERS: [Service; 4] =
    [Service::Runtime, Service::ToolRegistry, Service::Memory, Service::Evaluator];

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

/// A page token is the position of a service, a dot, and that service's own token.
pub(super) async fn export(
    call: &Call,
    request: ExportUserRequest,
) -> Result<ExportUserResponse, Status> {
    check_subject(&call.caller, &request.user)?;
    let (position, page_token) = match request.page_token.split_once('.') {
        Some((position, token)) => (position.parse().unwrap_or(usize::MAX), token.to_owned()),
        None => (if request.page_token.is_empty() { 0 } else { usize::MAX }, String::new()),
    };
    let service = HOLDERS
        .get(position)
        .ok_or_else(|| error::invalid("page_token", "is not the token of a previous page"))?;
    let client = ErasureServiceClient::new(call.gateway.backends.of(*service).clone());
    let asked = call.request(ReadUserRequest { user: request.user, page_token });
    let ReadUserResponse { records, next_page_token } = match client
        .max_decoding_message_size(MAX_MESSAGE)
        .read_user(asked)
        .await
    {
        // A registry that does not serve it has no grants.
        Err(status)
            if status.code() == Code::Unimplemented && *service == Service::ToolRegistry =>
        {
            Default::default()
        }
        Err(status) if status.code() == Code::Unimplemented => {
            let message = format!(
                "the {service} does not serve ErasureService.ReadUser, so an export would be incomplete"
            );
            return Err(error::status(Code::Unimplemented, "EXPORT_UNSUPPORTED", message));
        }
        page => page.map_err(explain_break)?.into_inner(),
    };
    let next_page_token = match next_page_token.as_str() {
        "" if position + 1 == HOLDERS.len() => String::new(),
        "" => format!("{}.", position + 1),
        token => format!("{position}.{token}"),
    };
    Ok(ExportUserResponse { records, next_page_token })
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
