//! OAuth tokens for tools and MCP servers: the client's own, and those that each user has granted.
//!
//! Tokens are stored encrypted, and are read anew for each call, so a revocation holds at once on every
//! replica. A refresh token may be good for one use only, so one replica at a time refreshes a grant.

mod client;
mod consent;
mod discovery;
mod endpoint;
mod store;

use std::sync::Arc;
use std::time::Duration;

use reins_catalog::Catalog;
use reins_proto::time;
use reins_proto::v1::{Caller, Challenge};
use reins_store::{Db, Error};
use serde::{Deserialize, Serialize};
use tonic::Status;

pub use self::client::{Client, is_secure};
pub use self::discovery::challenge_parameter;
use self::endpoint::{Credentials, Issued, Registration, words};
use self::store::{Key, NEVER, Record, Store, Stored};
use crate::decision::Held;
use crate::definition::Definitions;
use crate::lease::{Lease, Leases};
use crate::pool::Pools;
use crate::random::random_token;

/// How long a refresh keeps others from refreshing, if its replica dies. No refresh takes as long.
const REFRESH_LEASE: Duration = Duration::from_secs(30);
/// How long before a token expires it is refreshed, unless it is short-lived, in milliseconds.
const EARLY: i64 = 60_000;
/// How long a server's demand for more scopes is remembered, in milliseconds.
const DEMAND_LIFETIME: i64 = 24 * 3_600_000;

#[derive(Clone)]
pub struct Tokens {
    store: Store,
    leases: Leases,
    pools: Arc<Pools>,
}

#[derive(Clone, Deserialize, Serialize)]
struct Grant {
    server: String,
    registration: Registration,
    /// The scopes that were asked for, and those that the server says it gave.
    requested: Vec<String>,
    scopes: Vec<String>,
    created_at: i64,
    access_token: String,
    refresh_token: Option<String>,
    refresh_at: i64,
}

impl Record for Grant {
    const KIND: &str = "grant";
}

/// The `WWW-Authenticate` header of a refusal that only a new consent can cure.
#[derive(Deserialize, Serialize)]
struct Demand(String);

impl Record for Demand {
    const KIND: &str = "demand";
}

impl Grant {
    fn new(
        server: String,
        registration: Registration,
        requested: Vec<String>,
        issued: Issued,
    ) -> Self {
        let (scopes, created_at) = (requested.clone(), time::now());
        Self {
            server,
            registration,
            requested,
            scopes,
            created_at,
            access_token: String::new(),
            refresh_token: None,
            refresh_at: 0,
        }
        .renewed(issued)
    }

    fn renewed(self, issued: Issued) -> Self {
        let lifetime = issued.lifetime_seconds.map(|seconds| seconds.saturating_mul(1000));
        Self {
            access_token: issued.access_token,
            refresh_token: issued.refresh_token.or(self.refresh_token),
            refresh_at: lifetime
                .map_or(NEVER, |it| time::now().saturating_add(it - EARLY.min(it / 4))),
            scopes: issued.scopes.unwrap_or(self.scopes),
            ..self
        }
    }

    fn covers(&self, scopes: &[String]) -> bool {
        scopes.iter().all(|scope| self.requested.contains(scope) || self.scopes.contains(scope))
    }
}

fn key_of<'a>(client: &'a Client, caller: &'a Caller) -> Key<'a> {
    Key {
        tenant: &caller.tenant,
        user: if client.is_for_users() { &caller.user } else { "" },
        name: &client.grant_id,
    }
}

impl Tokens {
    pub async fn open(
        db: Db,
        catalog: Catalog<Definitions>,
        pools: Arc<Pools>,
    ) -> reins_store::Result<Self> {
        let store = Store { db: db.clone(), catalog };
        store.move_to_first_key().await?;
        Ok(Self { store, leases: Leases(db), pools })
    }

    /// Asks for consent if the user has given none that covers the client's scopes.
    pub async fn check_grant(&self, client: &Client, caller: &Caller) -> Result<(), Held> {
        if client.is_for_users() {
            self.usable(client, caller).await?;
        }
        Ok(())
    }

    /// The grant. Only the client's own can be missing, since Reins can get that by itself.
    async fn usable(
        &self,
        client: &Client,
        caller: &Caller,
    ) -> Result<Option<Stored<Grant>>, Held> {
        match self
            .store
            .get::<Grant>(key_of(client, caller))
            .await?
            .filter(|it| it.record.covers(&client.spec.scopes))
        {
            None if client.is_for_users() => Err(Held::NeedsConsent(client.consent_needed())),
            grant => Ok(grant),
        }
    }

    /// A token that has not expired, and is not the one that was `refused`.
    pub async fn get(
        &self,
        client: &Arc<Client>,
        caller: &Caller,
        refused: Option<&str>,
    ) -> Result<String, Held> {
        let held = self.usable(client, caller).await?.map(|it| it.record);
        if let Some(grant) = held
            .as_ref()
            .filter(|it| time::now() < it.refresh_at && Some(&*it.access_token) != refused)
        {
            return Ok(grant.access_token.clone());
        }
        // In a task of its own: a call that is cancelled must not lose the only refresh token that works.
        let (tokens, client, caller) = (self.clone(), client.clone(), caller.clone());
        let renewal = tokio::spawn(async move {
            let key = key_of(&client, &caller);
            let subject = format!("refresh\0{}\0{}", key.user, key.name);
            let lease = tokens
                .lease(key.tenant, subject, "another replica is refreshing the token")
                .await?;
            let token = tokens.renew(&client, &caller, held).await;
            lease.release().await;
            token
        });
        renewal.await.map_err(|error| Status::internal(error.to_string()))?
    }

    /// Waits for the sole right to ask an authorisation server about `subject`, or fails with `busy`.
    async fn lease(&self, tenant: &str, subject: String, busy: &str) -> Result<Lease, Status> {
        let (holder, until) = (random_token(), time::now() + 2 * REFRESH_LEASE.as_millis() as i64);
        let lease = self.leases.take(tenant, vec![subject], &holder, until, REFRESH_LEASE).await?;
        lease.ok_or_else(|| Status::unavailable(busy))
    }

    async fn renew(
        &self,
        client: &Client,
        caller: &Caller,
        stale: Option<Grant>,
    ) -> Result<String, Held> {
        let (key, held) = (key_of(client, caller), self.usable(client, caller).await?);
        let is_stale = |grant: &Grant| {
            stale.as_ref().is_some_and(|it| {
                (&it.access_token, it.refresh_at) == (&grant.access_token, grant.refresh_at)
            })
        };
        let held = match held {
            Some(newer) if !is_stale(&newer.record) => return Ok(newer.record.access_token),
            Some(held) if client.is_for_users() => held,
            _ => return Ok(self.get_own(client, key).await?),
        };
        let (grant, consent) = (&held.record, || Held::NeedsConsent(client.consent_needed()));
        let fields = [
            ("grant_type", "refresh_token"),
            ("refresh_token", grant.refresh_token.as_deref().ok_or_else(consent)?),
        ];
        let issued_as = &grant.registration.credentials.issued_as;
        match self.request_token(key.tenant, &grant.registration, &fields).await? {
            Ok(issued) => {
                let renewed = grant.clone().renewed(issued);
                match self.store.db.commit(self.store.replace(key, &held, &renewed)?).await {
                    Ok(_) => Ok(renewed.access_token),
                    // The user has revoked the grant meanwhile, or has given a new one.
                    Err(Error::Conflict) => Ok(self
                        .usable(client, caller)
                        .await?
                        .ok_or_else(consent)?
                        .record
                        .access_token),
                    Err(error) => Err(Status::from(error).into()),
                }
            }
            Err(refusal) if refusal.0 == "invalid_client" && issued_as.is_none() => {
                Err(refusal.status().into())
            }
            Err(refusal) => {
                let mut batch = Store::delete(key, Some(&held));
                if refusal.0 == "invalid_client"
                    && let Some(name) = &issued_as
                {
                    batch.append(Store::delete::<Credentials>(Key { user: "", name, ..key }, None));
                }
                self.store.commit(batch).await?;
                Err(consent())
            }
        }
    }

    /// Gets and stores the client's own token.
    async fn get_own(&self, client: &Client, key: Key<'_>) -> Result<String, Status> {
        let found = self.discover(key.tenant, client, "").await?;
        let (registration, scope) = (
            self.registration(key.tenant, client, &found, "").await?,
            client.spec.scopes.join(" "),
        );
        let mut fields = vec![("grant_type", "client_credentials")];
        fields.extend((!scope.is_empty()).then_some(("scope", &*scope)));
        fields.extend(
            client
                .spec
                .parameters
                .iter()
                .filter(|it| it.0 != "resource")
                .map(|(name, value)| (&**name, &**value)),
        );
        let issued = self
            .request_token(key.tenant, &registration, &fields)
            .await?
            .map_err(|refusal| refusal.status())?;
        let grant = Grant::new(
            client.consent_needed().server,
            registration,
            client.spec.scopes.clone(),
            issued,
        );
        self.store
            .commit(self.store.put(
                key,
                &grant,
                grant.refresh_at.min(time::now() + DEMAND_LIFETIME),
            )?)
            .await?;
        Ok(grant.access_token)
    }

    /// Another token in place of one that the server has refused, unless no other would help.
    pub async fn replace(
        &self,
        client: &Arc<Client>,
        caller: &Caller,
        refused: &str,
        challenge: &Challenge,
        is_second_try: bool,
    ) -> Result<Option<String>, Held> {
        let key = key_of(client, caller);
        let lacks_scope =
            challenge_parameter(&challenge.header, "error") == Some("insufficient_scope");
        let replaced = match challenge.status {
            _ if lacks_scope && client.is_for_users() => {
                let wanted =
                    words(challenge_parameter(&challenge.header, "scope").unwrap_or_default());
                match self.usable(client, caller).await?.is_some_and(|it| {
                    wanted.iter().all(|scope| it.record.requested.contains(scope))
                }) {
                    true => Ok(None),
                    false => Err(Held::NeedsConsent(client.consent_needed())),
                }
            }
            401 if !is_second_try => self.get(client, caller, Some(refused)).await.map(Some),
            // An MCP server may have moved to another authorisation server.
            401 if client.is_mcp && client.is_for_users() => {
                Err(Held::NeedsConsent(client.consent_needed()))
            }
            _ => Ok(None),
        };
        if let Err(Held::NeedsConsent(_)) = replaced {
            self.store
                .commit(self.store.put(
                    key,
                    &Demand(challenge.header.clone()),
                    time::now() + DEMAND_LIFETIME,
                )?)
                .await?;
        }
        replaced
    }
}
