//! Turns a credential into a [`Caller`].

mod claims;
pub(crate) mod keyring;
pub(crate) mod names;
mod oidc;
pub(crate) mod provider;

use std::sync::Arc;
use std::time::Duration;

use reins_mesh::error;
use reins_proto::v1::{Caller, OnBehalfOf};
use reins_proto::{role, time};
use reins_store::Db;
use tokio_util::sync::CancellationToken;
use tonic::{Code, Status};

use self::keyring::Keyring;
pub(crate) use self::keyring::TABLES;
pub use self::keyring::generate_key;
use self::names::check_user;
use self::oidc::Issuer;
use self::provider::Provider;
use crate::audit;
use crate::config::Config;

/// Among the first key's grantable roles, stands for all of them, a tenant's own included.
const ANY_ROLE: &str = "*";

/// The holder of a credential.
pub struct Principal {
    pub(crate) caller: Caller,
    grantable_roles: Vec<String>,
    expire_time: Option<i64>,
    revoked: CancellationToken,
}

impl Principal {
    /// One of a tenant's resources, whose author was allowed to act as `caller`.
    pub(crate) fn of_resource(caller: Caller) -> Self {
        Self {
            caller,
            grantable_roles: Vec::new(),
            expire_time: None,
            revoked: CancellationToken::new(),
        }
    }

    /// Who the holder is, when they act for themselves.
    pub fn caller(&self) -> &Caller {
        &self.caller
    }

    fn check(&self) -> Result<(), Status> {
        if self.revoked.is_cancelled() {
            Err(revoked())
        } else if self.expire_time.is_some_and(|end| end <= time::now()) {
            Err(expired())
        } else {
            Ok(())
        }
    }

    /// Waits until the credential is revoked or expires.
    pub(crate) async fn lapsed(&self) -> Status {
        let left = self.expire_time.map_or(Duration::MAX, |end| {
            Duration::from_millis(end.saturating_sub(time::now()).try_into().unwrap_or(0))
        });
        tokio::time::timeout(left, self.revoked.cancelled())
            .await
            .map_or_else(|_| expired(), |()| revoked())
    }

    /// Awaits `work`, and gives it up if the credential is revoked first.
    pub(crate) async fn unless_revoked<T>(
        &self,
        work: impl Future<Output = T>,
    ) -> Result<T, Status> {
        self.revoked.run_until_cancelled(work).await.ok_or_else(revoked)
    }

    /// The caller of a request that may name an end user.
    pub(crate) fn act_for(&self, end_user: Option<OnBehalfOf>) -> Result<Caller, Status> {
        let Some(OnBehalfOf { user, mut roles }) = end_user else { return Ok(self.caller.clone()) };
        // An empty name is refused. If it meant the credential's own user, all guests would share
        // one memory.
        check_user("on_behalf_of.user", &user)?;
        let is_delegate = self.caller.has_role(role::DELEGATE);
        // An end user who has a delegate's own name must not get its roles.
        if !is_delegate && roles.is_empty() && user == self.caller.user {
            return Ok(self.caller.clone());
        }
        let denied = |message| error::status(Code::PermissionDenied, "DELEGATION_REFUSED", message);
        if !is_delegate {
            return Err(denied("only a credential with the role delegate may name a user".into()));
        }
        names::check_roles("on_behalf_of.roles", &mut roles)?;
        let may_grant =
            |role| self.grantable_roles.iter().any(|own| own == role || own == ANY_ROLE);
        if let Some(role) = roles.iter().find(|role| !may_grant(*role)) {
            let grantable = self.grantable_roles.join(", ");
            return Err(denied(format!("this credential may grant {grantable}, and not {role}")));
        }
        Ok(Caller { user, roles, delegate: self.caller.user.clone(), ..self.caller.clone() })
    }
}

pub(crate) struct Identities {
    keyring: Keyring,
    issuer: Option<Arc<Issuer>>,
    /// Set if the console signs people in through the issuer.
    pub provider: Option<Provider>,
}

impl Identities {
    pub async fn open(db: Db, config: &Config, audit: &audit::Log) -> anyhow::Result<Self> {
        let keyring = Keyring::new(db);
        if let Some(file) = &config.admin_key_file {
            keyring.register_admin_key(file, audit).await?;
        }
        let issuer = Issuer::new(&config.oidc)?.map(Arc::new);
        let provider = issuer.clone().and_then(|issuer| Provider::new(issuer, &config.oidc));
        Ok(Self { keyring, issuer, provider })
    }

    /// The holder of a credential, which may have lapsed since.
    pub async fn recognise(&self, token: Option<&str>) -> Result<Arc<Principal>, Status> {
        let token = token.ok_or_else(|| {
            refused("NO_CREDENTIAL", "send an API key or a JWT as `authorization: Bearer TOKEN`")
        })?;
        match &self.issuer {
            Some(issuer) if is_jwt(token) => issuer.verify(token).await.map(Arc::new),
            None if is_jwt(token) => {
                Err(refused("INVALID_TOKEN", "no issuer of JWTs is set; use an API key"))
            }
            _ => self.keyring.find(token).await,
        }
    }

    pub async fn check(&self, principal: &Principal) -> Result<(), Status> {
        self.keyring.ensure_fresh().await?;
        principal.check()
    }

    /// Makes this replica see a revocation at once.
    pub async fn read_revocations(&self) -> reins_store::Result<()> {
        self.keyring.poll().await
    }

    pub async fn follow_revocations(&self) {
        self.keyring.follow_revocations().await;
    }
}

fn is_jwt(token: &str) -> bool {
    token.starts_with("eyJ") && token.matches('.').count() == 2
}

fn refused(reason: &str, message: impl Into<String>) -> Status {
    error::status(Code::Unauthenticated, reason, message)
}

fn revoked() -> Status {
    refused("CREDENTIAL_REVOKED", "the API key was revoked; ask an admin for a new one")
}

fn expired() -> Status {
    refused("CREDENTIAL_EXPIRED", "the credential has expired; get a new one")
}
