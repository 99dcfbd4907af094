//! What tenants, users and roles may be called.

use reins_mesh::error::invalid;
use reins_proto::role;
use tonic::Status;

const MAX_USER_BYTES: usize = 256;
const MAX_NAME_BYTES: usize = 64;
const MAX_ROLES: usize = 64;
/// The runtime keeps the memories of experiments under such ids.
const RESERVED_USERS: &str = "scratch:";

pub(crate) fn check_user(field: &str, user: &str) -> Result<(), Status> {
    let problem = if user.is_empty() || user.len() > MAX_USER_BYTES {
        format!("name a user in 1 to {MAX_USER_BYTES} bytes")
    } else if user.contains(char::is_control) || user.trim() != user {
        "remove control characters and outer spaces".to_owned()
    } else if user.starts_with(RESERVED_USERS) {
        format!("ids that start with `{RESERVED_USERS}` are reserved; choose another")
    } else {
        return Ok(());
    };
    Err(invalid(field, problem))
}

/// For a tenant or a role.
pub(crate) fn check_name(field: &str, name: &str) -> Result<(), Status> {
    let plain = |character: char| character.is_alphanumeric() || "-_.:".contains(character);
    if name.starts_with(char::is_alphanumeric)
        && name.len() <= MAX_NAME_BYTES
        && name.chars().all(plain)
    {
        return Ok(());
    }
    let rule = "start with a letter or a digit, and go on with those or `-_.:`";
    Err(invalid(field, format!("{rule}, in up to {MAX_NAME_BYTES} bytes")))
}

/// Checks a list of roles and puts it in order. An empty one becomes `user`.
pub(crate) fn check_roles(field: &str, roles: &mut Vec<String>) -> Result<(), Status> {
    if roles.len() > MAX_ROLES {
        return Err(invalid(field, format!("give at most {MAX_ROLES} roles")));
    }
    if roles.is_empty() {
        roles.push(role::USER.to_owned());
    }
    roles.sort();
    roles.dedup();
    roles.iter().try_for_each(|role| check_name(field, role))
}
