//! `SecretService`. The runtime and the registry each keep a copy, and the gateway none.

use reins_catalog::check_unused;
use reins_mesh::{Channel, error};
use reins_proto::v1::secret_service_client::SecretServiceClient;
use reins_proto::v1::{
    DeleteSecretRequest, DeleteSecretResponse, ListSecretsRequest, ListSecretsResponse,
    SetSecretRequest, SetSecretResponse,
};
use tonic::{Code, Status};

use crate::handlers::Call;

/// The runtime's copy is the one that is listed, so it changes last.
fn owners(call: &Call) -> [SecretServiceClient<Channel>; 2] {
    let backends = &call.gateway.backends;
    [&backends.registry, &backends.runtime].map(|channel| SecretServiceClient::new(channel.clone()))
}

pub(super) async fn set(
    call: &mut Call,
    request: SetSecretRequest,
) -> Result<SetSecretResponse, Status> {
    let [mut registry, mut runtime] = owners(call);
    registry.set_secret(call.request(request.clone())).await?;
    let response = runtime.set_secret(call.request(request)).await.map_err(|status| {
        let message = format!(
            "{}; tools have the new value and models do not, so set it again",
            status.message()
        );
        error::status(status.code(), "PARTLY_APPLIED", message)
    })?;
    Ok(response.into_inner())
}

pub(super) async fn list(
    call: &mut Call,
    request: ListSecretsRequest,
) -> Result<ListSecretsResponse, Status> {
    let [_, mut runtime] = owners(call);
    Ok(runtime.list_secrets(call.request(request)).await?.into_inner())
}

/// Either copy may be missing after an earlier failure, and the other is still deleted.
pub(super) async fn delete(
    call: &mut Call,
    request: DeleteSecretRequest,
) -> Result<DeleteSecretResponse, Status> {
    let own = call.gateway.catalog.latest(&call.caller.tenant).await?;
    let users = own
        .entries()
        .iter()
        .filter(|it| it.compiled.signing_key().is_some_and(|key| key.secret == request.name));
    check_unused(
        &format!("the secret `{}`", request.name),
        users.map(|entry| entry.title()).collect(),
    )?;

    let check = DeleteSecretRequest { validate_only: true, ..request.clone() };
    let (mut holders, mut missing) = (Vec::new(), None);
    for mut owner in owners(call) {
        match owner.delete_secret(call.request(check.clone())).await {
            Ok(_) => holders.push(owner),
            Err(status) if status.code() == Code::NotFound => missing = Some(status),
            Err(status) => return Err(status),
        }
    }
    if let Some(status) = missing
        && holders.is_empty()
    {
        return Err(status);
    }
    for mut holder in holders {
        holder.delete_secret(call.request(request.clone())).await?;
    }
    Ok(DeleteSecretResponse {})
}
