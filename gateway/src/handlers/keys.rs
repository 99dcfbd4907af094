//! `KeyService`.

use reins_mesh::error::{self, invalid};
use reins_mesh::page;
use reins_proto::v1::{
    Caller, CreateKeyRequest, CreateKeyResponse, Key, ListKeysRequest, ListKeysResponse,
    RevokeKeyRequest, RevokeKeyResponse,
};
use reins_proto::{role, time};
use reins_store::params;
use tonic::{Code, Status};

use crate::handlers::Call;
use crate::identity::keyring::{self, read_key};
use crate::identity::names::{check_name, check_roles, check_user};

const MAX_DESCRIPTION_BYTES: usize = 1024;
const MAX_TTL_MILLIS: u128 = 100 * 365 * 24 * 3600 * 1000;

pub(super) async fn create(
    call: &mut Call,
    request: CreateKeyRequest,
) -> Result<CreateKeyResponse, Status> {
    let CreateKeyRequest { tenant, user, mut roles, mut grantable_roles, description, ttl } =
        request;
    let tenant = managed_tenant(&call.caller, tenant)?;
    let user = if user.is_empty() { call.caller.user.clone() } else { user };
    check_user("user", &user)?;
    check_roles("roles", &mut roles)?;
    if roles.iter().any(|role| role == role::DELEGATE) {
        check_roles("grantable_roles", &mut grantable_roles)?;
    } else if !grantable_roles.is_empty() {
        return Err(invalid("grantable_roles", "only a key with the role delegate grants roles"));
    }
    if description.len() > MAX_DESCRIPTION_BYTES {
        return Err(invalid("description", format!("shorten it to {MAX_DESCRIPTION_BYTES} bytes")));
    }
    let expire_time = match (ttl, time::duration(ttl).map(|ttl| ttl.as_millis())) {
        (None, _) => None,
        (_, Some(ttl @ 1..=MAX_TTL_MILLIS)) => Some(time::timestamp(time::now() + ttl as i64)),
        _ => return Err(invalid("ttl", "must be more than zero and at most 100 years")),
    };

    let mut key = Key {
        tenant,
        user,
        roles,
        grantable_roles,
        description,
        expire_time,
        ..Default::default()
    };
    check_rank(&call.caller, &key)?;
    let secret = keyring::generate_key();
    call.gateway.db.commit(keyring::insert(&mut key, &secret, false)).await?;
    record(call, &key);
    Ok(CreateKeyResponse { key: Some(key), secret })
}

pub(super) async fn list(
    call: &mut Call,
    request: ListKeysRequest,
) -> Result<ListKeysResponse, Status> {
    let tenant = managed_tenant(&call.caller, request.tenant)?;
    let size = page::size(request.page_size)?;
    let after = page::after::<String>(&request.page_token)?.unwrap_or_default();
    let sql =
        "SELECT body, revoke_time FROM api_keys WHERE tenant = $1 AND id > $2 ORDER BY id LIMIT $3";
    let rows = call.gateway.db.query(sql, params![tenant, after, size as i64 + 1]).await?;
    let mut keys = rows.iter().map(read_key).collect::<Result<Vec<_>, _>>()?;
    let next_page_token = page::finish(&mut keys, size, |key| key.id.clone());
    Ok(ListKeysResponse { keys, next_page_token })
}

pub(super) async fn revoke(
    call: &mut Call,
    request: RevokeKeyRequest,
) -> Result<RevokeKeyResponse, Status> {
    let (db, caller) = (&call.gateway.db, &call.caller);
    let sql = "SELECT body, revoke_time FROM api_keys WHERE id = $1";
    let key = db.first(sql, params![&request.id]).await?.as_ref().map(read_key).transpose()?;
    let key = key.filter(|key| key.tenant == caller.tenant || caller.has_role(role::OPERATOR));
    let key = key.ok_or_else(|| {
        error::status(Code::NotFound, "KEY_NOT_FOUND", "no key has that id; see `reins keys list`")
    })?;
    check_rank(caller, &key)?;
    let sql = "UPDATE api_keys SET revoke_time = COALESCE(revoke_time, {now}) WHERE id = $1
               RETURNING body, revoke_time";
    let revoked = db.execute(sql, params![&key.id]).await?.first().map(read_key).transpose()?;
    call.gateway.identities.read_revocations().await?;
    record(call, &key);
    Ok(RevokeKeyResponse { key: revoked })
}

/// The tenant that a request names, if the caller may manage its keys.
fn managed_tenant(caller: &Caller, tenant: String) -> Result<String, Status> {
    if tenant.is_empty() || tenant == caller.tenant {
        return Ok(caller.tenant.clone());
    }
    require_operator(caller, "another tenant's keys")?;
    check_name("tenant", &tenant)?;
    Ok(tenant)
}

/// An admin can neither become an operator nor lock one out.
fn check_rank(caller: &Caller, key: &Key) -> Result<(), Status> {
    if key.roles.iter().chain(&key.grantable_roles).any(|role| role == role::OPERATOR) {
        require_operator(caller, "keys with the role operator")?;
    }
    Ok(())
}

fn require_operator(caller: &Caller, what: &str) -> Result<(), Status> {
    if caller.has_role(role::OPERATOR) {
        return Ok(());
    }
    Err(error::status(
        Code::PermissionDenied,
        "ROLE_REQUIRED",
        format!("only an operator manages {what}"),
    ))
}

/// A tenant's own log shows what an operator from elsewhere did to its keys.
fn record(call: &mut Call, key: &Key) {
    call.record.set_resource(&key.id);
    if key.tenant != call.caller.tenant {
        call.record.add(|entry| entry.tenant.clone_from(&key.tenant));
    }
}
