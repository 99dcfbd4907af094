//! Who a verified JWT says that its bearer is. Each issuer shapes its claims in its own way.

use reins_mesh::error::invalid;
use reins_proto::role;
use serde_json::Value;
use tonic::Status;

use super::names::{check_name, check_user};
use crate::config::OidcConfig;

/// Entra lists up to 200 groups. A user's roles go to tools in one header, which servers limit to 8 KiB.
const MAX_ROLES_BYTES: usize = 8000;

/// A claim by its name, which may hold dots, or else by a path with dots.
fn claim<'a>(claims: &'a Value, name: &str) -> &'a Value {
    claims.get(name).unwrap_or_else(|| name.split('.').fold(claims, |value, key| &value[key]))
}

/// The names in a claim that is one name, a list of names, or a map from names.
pub(super) fn entries<'a>(claims: &'a Value, name: &str) -> Vec<&'a str> {
    match claim(claims, name) {
        Value::Array(items) => items.iter().filter_map(Value::as_str).collect(),
        Value::Object(members) => members.keys().map(String::as_str).collect(),
        other => other.as_str().into_iter().collect(),
    }
}

pub(super) fn user<'a>(config: &OidcConfig, claims: &'a Value) -> Result<&'a str, Status> {
    let user = claim(claims, &config.oidc_user_claim).as_str().unwrap_or_default();
    check_user(&config.oidc_user_claim, user).map(|()| user)
}

pub(super) fn tenant<'a>(config: &'a OidcConfig, claims: &'a Value) -> Result<&'a str, Status> {
    let name = &config.oidc_tenant_claim;
    match (&entries(claims, name)[..], &config.oidc_default_tenant) {
        ([tenant], _) => check_name(name, tenant).map(|()| *tenant),
        (_, Some(default)) if claim(claims, name).is_null() => {
            check_name(name, default).map(|()| &**default)
        }
        ([], _) => Err(invalid(name, "must name a tenant")),
        _ => Err(invalid(name, "names several tenants; ask the issuer for a token for one")),
    }
}

pub(super) fn roles(config: &OidcConfig, claims: &Value) -> Result<Vec<String>, Status> {
    let (name, map) = (&config.oidc_roles_claim, &config.oidc_role_map);
    let listed = match claim(claims, name) {
        Value::String(words) => words.split_whitespace().collect(),
        _ => entries(claims, name),
    };
    let mut roles: Vec<&str> = if map.is_empty() {
        // Tenants may manage their own roles at the issuer, so it cannot make an operator.
        let is_usable = |it: &&str| {
            *it != role::OPERATOR && check_name("", it).is_ok() && !is_keycloaks_own(it)
        };
        listed.into_iter().filter(is_usable).collect()
    } else {
        map.iter()
            .filter(|(theirs, _)| listed.contains(&&**theirs))
            .map(|(_, ours)| &**ours)
            .collect()
    };
    // Group ids alone say nothing of what their member may do in Reins.
    if roles.iter().all(|it| uuid::Uuid::try_parse(it).is_ok()) {
        roles.push(role::USER);
    }
    roles.sort_unstable();
    roles.dedup();
    if roles.iter().map(|it| it.len() + 1).sum::<usize>() > MAX_ROLES_BYTES {
        return Err(invalid(name, "has too many entries; choose some with REINS_OIDC_ROLE_MAP"));
    }
    Ok(roles.into_iter().map(String::from).collect())
}

/// Keycloak gives these to every user.
fn is_keycloaks_own(role: &str) -> bool {
    matches!(role, "offline_access" | "uma_authorization") || role.starts_with("default-roles-")
}

#[cfg(test)]
mod tests {
    use clap::Parser;
    use serde_json::json;

    use super::*;

    fn config(flags: &[&str]) -> OidcConfig {
        #[derive(Parser)]
        struct Flags {
            #[command(flatten)]
            oidc: OidcConfig,
        }
        Flags::parse_from(["gateway"].iter().chain(flags)).oidc
    }

    #[test]
    fn a_plain_user_of_keycloak_or_entra_is_a_user() {
        let keycloak =
            json!({"roles": ["offline_access", "uma_authorization", "default-roles-acme"]});
        assert_eq!(roles(&config(&[]), &keycloak).unwrap(), ["user"]);
        let groups =
            Vec::from_iter((0..200).map(|number| uuid::Uuid::from_u128(number).to_string()));
        let held = roles(&config(&[]), &json!({"roles": groups})).unwrap();
        assert!(held.len() == 201 && held.contains(&"user".into()));
    }

    #[test]
    fn with_a_map_only_its_roles_count() {
        let config = config(&["--oidc-role-map", "/Help Desk=approver,/Help Desk=user,ops=admin"]);
        assert_eq!(
            roles(&config, &json!({"roles": ["/Help Desk", "admin"]})).unwrap(),
            ["approver", "user"]
        );
    }

    #[test]
    fn the_tenant_may_be_the_one_entry_of_a_list_or_a_map() {
        let config = config(&["--oidc-default-tenant", "other"]);
        for named in [json!("acme"), json!(["acme"]), json!({"acme": {"id": "1"}})] {
            assert_eq!(tenant(&config, &json!({"tenant": named})).unwrap(), "acme");
        }
        for named in [json!(["acme", "beta"]), json!([]), json!(7)] {
            assert!(tenant(&config, &json!({"tenant": named})).is_err());
        }
    }
}
