//! Setting, listing and deleting secrets.
//!
//! A change to a secret takes a revision too. That orders it with applies on other replicas, so
//! no resource comes to name a secret just as it is deleted.

use reins_mesh::{error, page};
use reins_proto::v1::set_secret_request::Source;
use reins_proto::v1::{
    Caller, DeleteSecretRequest, DeleteSecretResponse, ListSecretsRequest, ListSecretsResponse,
    Secret, SetSecretRequest, SetSecretResponse,
};
use reins_proto::{role, time};
use reins_store::{Value, params};
use tonic::{Code, Status};

use super::{Bindings, Secrets, context, hosts, source};
use crate::resources::check_unused;
use crate::tables::Revision;
use crate::{Catalog, Compiler, names};

const MAX_SECRETS: usize = 1000;
const MAX_HOSTS: usize = 32;

impl<C: Compiler> Catalog<C> {
    pub(crate) async fn define_secret(
        &self,
        caller: &Caller,
        request: SetSecretRequest,
    ) -> Result<SetSecretResponse, Status> {
        let (secret, value) = &checked(self.secrets(), caller, request).await?;
        let (tenant, secrets) = (caller.tenant.as_str(), self.secrets());
        self.change(tenant, |now| async move {
            let secret = completed(secret.clone(), secrets.bindings(tenant).await?)?;
            let sealed = match value {
                Some(value) => secrets.seal(value, &context(tenant, &secret))?,
                None => Vec::new(),
            };
            let mut revision = Revision::after(tenant, now.revision());
            revision.batch.execute(
                "INSERT INTO secrets VALUES ($1, $2, $3, $4)
                 ON CONFLICT (tenant, name) DO UPDATE SET secret = $3, sealed = $4",
                params![tenant, &secret.name, Value::message(&secret), sealed],
            );
            self.db().commit(revision.batch).await?;
            secrets.forget(tenant, &secret.name);
            Ok(SetSecretResponse { secret: Some(secret) })
        })
        .await
    }

    pub(crate) async fn remove_secret(
        &self,
        tenant: &str,
        request: &DeleteSecretRequest,
    ) -> Result<DeleteSecretResponse, Status> {
        let name = request.name.as_str();
        self.change(tenant, |now| async move {
            let defined = self.secrets().bindings(tenant).await?;
            if !defined.0.contains_key(name) {
                let message = defined.missing(name, "`reins secrets list` shows them all");
                return Err(error::status(Code::NotFound, "SECRET_NOT_FOUND", message));
            }
            let entries = now.entries().iter();
            let users = entries.filter(|entry| entry.needs.secrets.iter().any(|s| s.name == name));
            check_unused(
                &format!("the secret `{name}`"),
                users.map(|user| user.title()).collect(),
            )?;
            if !request.validate_only {
                let mut revision = Revision::after(tenant, now.revision());
                let sql = "DELETE FROM secrets WHERE tenant = $1 AND name = $2";
                revision.batch.execute(sql, params![tenant, name]);
                self.db().commit(revision.batch).await?;
                self.secrets().forget(tenant, name);
            }
            Ok(DeleteSecretResponse {})
        })
        .await
    }
}

impl Secrets {
    pub(crate) async fn list(
        &self,
        tenant: &str,
        request: &ListSecretsRequest,
    ) -> Result<ListSecretsResponse, Status> {
        let size = page::size(request.page_size)?;
        let after: String = page::after(&request.page_token)?.unwrap_or_default();
        let sql =
            "SELECT secret FROM secrets WHERE tenant = $1 AND name > $2 ORDER BY name LIMIT $3";
        let rows = self.db.query(sql, params![tenant, after, size as i64 + 1]).await?;
        let mut secrets =
            rows.iter().map(|row| row.message(0)).collect::<Result<Vec<Secret>, _>>()?;
        let next_page_token = page::finish(&mut secrets, size, |last| last.name.clone());
        Ok(ListSecretsResponse { secrets, next_page_token })
    }
}

/// The secret that a request describes, and its value if that is to be stored.
async fn checked(
    secrets: &Secrets,
    caller: &Caller,
    request: SetSecretRequest,
) -> Result<(Secret, Option<String>), Status> {
    let SetSecretRequest { name, hosts, source } = request;
    names::check(&name).map_err(|problem| error::invalid("name", problem))?;
    if hosts.len() > MAX_HOSTS {
        return Err(error::invalid(
            "hosts",
            format!("give at most {MAX_HOSTS}, or use `*.domain`"),
        ));
    }
    let hosts = hosts.iter().map(|host| hosts::normalise(host)).collect::<Result<_, _>>();
    let hosts = hosts.map_err(|problem| error::invalid("hosts", problem))?;
    let mut secret = Secret { name, hosts, ..Default::default() };
    match source {
        Some(Source::Value(value)) => {
            source::check(&value).map_err(|problem| error::invalid("value", problem))?;
            return Ok((secret, Some(value)));
        }
        // The services' files and variables hold every tenant's keys, and the mesh's own.
        Some(_) if !caller.has_role(role::OPERATOR) => {
            let message = "only an operator may name a file or a variable; give the value itself";
            return Err(error::status(Code::PermissionDenied, "ROLE_REQUIRED", message));
        }
        Some(Source::File(path)) => secret.file = path,
        Some(Source::Env(variable)) => secret.env = variable,
        None => {}
    }
    if secrets.withholds(&secret) {
        return Ok((secret, None));
    }
    match source::read(&secret).await {
        Some(Ok(_)) => Ok((secret, None)),
        Some(Err(problem)) => Err(error::invalid("source", problem)),
        None => Err(error::invalid("source", "give a value, a file or a variable")),
    }
}

/// Adds what depends on the secrets that are already defined.
fn completed(mut secret: Secret, Bindings(mut defined): Bindings) -> Result<Secret, Status> {
    let previous_hosts = defined.remove(&secret.name);
    if defined.len() >= MAX_SECRETS {
        let message = format!("a tenant may have {MAX_SECRETS} secrets; delete one first");
        return Err(error::status(Code::ResourceExhausted, "TOO_MANY_SECRETS", message));
    }
    if secret.hosts.is_empty() {
        let problem = "a new secret needs a host that it may be sent to, or `sandbox`";
        secret.hosts = previous_hosts.ok_or_else(|| error::invalid("hosts", problem))?;
    }
    secret.update_time = Some(time::timestamp(time::now()));
    Ok(secret)
}
