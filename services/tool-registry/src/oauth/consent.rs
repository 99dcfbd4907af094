//! How a user gives a grant, and takes it back.
//!
//! The browser does not come back to Reins, but to a page or a program that knows who its user is. A
//! consent is stored under that user, so nobody can be led to finish one that someone else began.

use std::collections::HashMap;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use futures::future::join_all;
use reins_mesh::error::{self, invalid};
use reins_proto::time;
use reins_proto::v1::{self, Caller, FinishConsentResponse};
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};
use tonic::{Code, Status};
use url::{Host, Url};

use super::discovery::{Discovered, challenge_parameter, lists};
use super::endpoint::{Registration, failed, secure_url, words};
use super::store::{Key, NEVER, Record, Store};
use super::{Client, Demand, Grant, Tokens, key_of};
use crate::random::random_token;

/// How long a user has to finish a consent, in milliseconds.
const LIFETIME: i64 = 15 * 60_000;
/// How many consents one user may begin in that time.
const MAX_CONSENTS: usize = 100;
const OFFLINE: &str = "offline_access";

/// A consent that has begun. It is stored under a digest of its `state`.
#[derive(Clone, Deserialize, Serialize)]
struct Consent {
    grant_id: String,
    server: String,
    registration: Registration,
    redirect_url: String,
    verifier: String,
    scopes: Vec<String>,
    issuer: Option<String>,
    /// Whether the server has said that its answers name it.
    names_issuer: bool,
    /// Once it is finished, whether the user gave it.
    granted: Option<bool>,
}

impl Record for Consent {
    const KIND: &str = "consent";
}

fn sha256(text: &str) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA256, text.as_bytes()))
}

fn is_loopback(url: &Url) -> bool {
    let is_here = match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    };
    is_here && url.scheme() == "http"
}

/// What the definition and the server ask for, with what the user has granted before.
fn scopes(
    client: &Client,
    found: &Discovered,
    challenge: &str,
    earlier: Option<Grant>,
) -> Vec<String> {
    let mut wanted = client.spec.scopes.clone();
    wanted.extend(words(challenge_parameter(challenge, "scope").unwrap_or_default()));
    if wanted.is_empty() {
        let supported = found.resource["scopes_supported"].as_array().into_iter().flatten();
        wanted.extend(supported.filter_map(|scope| scope.as_str().map(String::from)));
    }
    // An OpenID provider gives no refresh token without it.
    wanted.extend(lists(&found.metadata["scopes_supported"], OFFLINE).then(|| OFFLINE.to_owned()));
    let all = earlier.into_iter().flat_map(|grant| grant.requested).chain(wanted);
    indexmap::IndexSet::<String>::from_iter(all).into_iter().collect()
}

impl Grant {
    fn public(self, id: String) -> v1::Grant {
        v1::Grant {
            id,
            server: self.server,
            scopes: self.scopes,
            create_time: Some(time::timestamp(self.created_at)),
        }
    }
}

impl Tokens {
    /// Returns the page on which the user gives consent. `challenge` is how the server refuses to list
    /// its tools, if it does.
    pub async fn begin_consent(
        &self,
        client: &Client,
        caller: &Caller,
        loopback_url: &str,
        challenge: &str,
    ) -> Result<String, Status> {
        let redirect_url = match (loopback_url, client.spec.redirect_url.as_str()) {
            ("", "") => {
                return Err(invalid(
                    "loopback_url",
                    format!("is required, since `{}` has no `oauth.redirect_url`", client.resource),
                ));
            }
            ("", own) => own,
            (given, _)
                if given.len() <= 256 && Url::parse(given).is_ok_and(|url| is_loopback(&url)) =>
            {
                given
            }
            _ => {
                return Err(invalid(
                    "loopback_url",
                    "must be a URL with http on 127.0.0.1, [::1] or localhost",
                ));
            }
        };
        let key = key_of(client, caller);
        if self.store.list::<Consent>(key.tenant, key.user).await?.len() >= MAX_CONSENTS {
            let message = format!(
                "the user has begun {MAX_CONSENTS} consents in 15 minutes, which is the limit"
            );
            return Err(error::exhausted(
                "TOO_MANY_CONSENTS",
                message,
                std::time::Duration::from_secs(60),
            ));
        }
        let demand = self.store.get::<Demand>(key).await?;
        let challenge = demand.as_ref().map_or(challenge, |it| &it.record.0);
        let found = self.discover(key.tenant, client, challenge).await?;
        let registration = self.registration(key.tenant, client, &found, redirect_url).await?;
        let mut page =
            secure_url(found.metadata["authorization_endpoint"].as_str().unwrap_or_default())?;
        let Registration { credentials, token_endpoint, .. } = &registration;
        let client_id =
            self.reveal(key.tenant, credentials, &credentials.id, token_endpoint).await?;
        let earlier = self
            .store
            .get::<Grant>(key)
            .await?
            .map(|it| it.record)
            .filter(|it| it.registration.token_endpoint.url == token_endpoint.url);
        let state = random_token();
        let verifier = random_token();
        let scopes = scopes(client, &found, challenge, earlier);
        let mut parameters = indexmap::IndexMap::from([
            ("response_type", "code".to_owned()),
            ("client_id", client_id),
            ("redirect_uri", redirect_url.to_owned()),
            ("state", state.clone()),
            ("code_challenge", sha256(&verifier)),
            ("code_challenge_method", "S256".to_owned()),
        ]);
        parameters.extend((!scopes.is_empty()).then(|| ("scope", scopes.join(" "))));
        parameters.extend(
            scopes.iter().any(|it| it == OFFLINE).then(|| ("prompt", "consent".to_owned())),
        );
        parameters.extend(registration.resource.clone().map(|resource| ("resource", resource)));
        parameters.extend(
            client.spec.parameters.iter().map(|(name, value)| (name.as_str(), value.clone())),
        );
        page.query_pairs_mut().extend_pairs(parameters);
        let consent = Consent {
            grant_id: client.grant_id.clone(),
            server: client.consent_needed().server,
            registration,
            redirect_url: redirect_url.to_owned(),
            verifier,
            scopes,
            issuer: found.metadata["issuer"].as_str().map(String::from),
            names_issuer: found.metadata["authorization_response_iss_parameter_supported"] == true,
            granted: None,
        };
        let name = sha256(&state);
        let batch = self.store.put(Key { name: &name, ..key }, &consent, time::now() + LIFETIME)?;
        self.store.commit(batch).await?;
        Ok(page.into())
    }

    pub async fn finish_consent(
        &self,
        caller: &Caller,
        redirect_url: &str,
    ) -> Result<FinishConsentResponse, Status> {
        let url = Url::parse(redirect_url.trim())
            .map_err(|error| invalid("redirect_url", format!("is not a URL: {error}")))?;
        let answer: HashMap<String, String> = url.query_pairs().into_owned().collect();
        let name = sha256(
            answer
                .get("state")
                .ok_or_else(|| invalid("redirect_url", "has no `state`; give the whole URL"))?,
        );
        // A server that is sent one code twice revokes what it gave for it, and a page may be loaded twice.
        let busy = "the consent is being finished; try again";
        let lease = self.lease(&caller.tenant, format!("consent\0{name}"), busy).await?;
        let finished = self
            .redeem(Key { tenant: &caller.tenant, user: &caller.user, name: &name }, &answer)
            .await;
        lease.release().await;
        finished
    }

    async fn redeem(
        &self,
        key: Key<'_>,
        answer: &HashMap<String, String>,
    ) -> Result<FinishConsentResponse, Status> {
        let stored = self.store.get::<Consent>(key).await?.ok_or_else(|| {
            error::status(
                Code::NotFound,
                "CONSENT_NOT_FOUND",
                "this user has begun no such consent, or it has expired; begin again",
            )
        })?;
        let (consent, grant_key) = (&stored.record, Key { name: &stored.record.grant_id, ..key });
        let respond = |grant: Option<Grant>| FinishConsentResponse {
            grant_id: consent.grant_id.clone(),
            grant: grant.map(|grant| grant.public(consent.grant_id.clone())),
        };
        if let Some(granted) = consent.granted {
            let grant = self.store.get(grant_key).await?.map(|it| it.record);
            return Ok(respond(if granted { grant } else { None }));
        }
        let is_own = match (answer.get("iss"), &consent.issuer) {
            (Some(named), Some(issuer)) => named == issuer,
            (named, _) => named.is_some() || !consent.names_issuer,
        };
        if !is_own {
            return Err(failed("the answer does not name the authorisation server that was asked"));
        }
        let grant = match (answer.get("error"), answer.get("code")) {
            (Some(error), _) if error == "access_denied" => None,
            (Some(error), _) => {
                return Err(failed(format!(
                    "the authorisation server answered {:.80}",
                    format!("{error:?}")
                )));
            }
            (None, None) => return Err(invalid("redirect_url", "has neither `code` nor `error`")),
            (None, Some(code)) => {
                let fields = [
                    ("grant_type", "authorization_code"),
                    ("code", code),
                    ("redirect_uri", &consent.redirect_url),
                    ("code_verifier", &consent.verifier),
                ];
                let issued = self
                    .request_token(key.tenant, &consent.registration, &fields)
                    .await?
                    .map_err(|it| it.status())?;
                Some(Grant::new(
                    consent.server.clone(),
                    consent.registration.clone(),
                    consent.scopes.clone(),
                    issued,
                ))
            }
        };
        // This conflicts if the user has been erased meanwhile.
        let mut batch = self.store.replace(
            key,
            &stored,
            &Consent { granted: Some(grant.is_some()), ..consent.clone() },
        )?;
        if let Some(grant) = &grant {
            batch
                .append(self.store.put(grant_key, grant, NEVER)?)
                .append(Store::delete::<Demand>(grant_key, None));
        }
        self.store.commit(batch).await?;
        Ok(respond(grant))
    }

    pub async fn grants(&self, tenant: &str, user: &str) -> Result<Vec<v1::Grant>, Status> {
        Ok(self
            .store
            .list::<Grant>(tenant, user)
            .await?
            .into_iter()
            .map(|(id, grant)| grant.public(id))
            .collect())
    }

    /// Deletes a grant. It returns a warning if the server still honours it.
    pub async fn revoke(&self, caller: &Caller, id: &str) -> Result<Option<String>, Status> {
        let key = Key { tenant: &caller.tenant, user: &caller.user, name: id };
        let grant = self.store.get::<Grant>(key).await?.ok_or_else(|| {
            error::status(
                Code::NotFound,
                "GRANT_NOT_FOUND",
                format!("the user has no grant {:.80}; see `reins grants list`", format!("{id:?}")),
            )
        })?;
        self.store.commit(Store::delete::<Grant>(key, None)).await?;
        let outcome = self.revoke_at_server(key.tenant, &grant.record).await;
        Ok(outcome.err().map(|status| {
            format!(
                "Reins has deleted its tokens, but they may still be valid: {}",
                status.message()
            )
        }))
    }

    /// Deletes all that is held for a user. A server that is down does not hold that up.
    pub async fn erase(&self, tenant: &str, user: &str) -> Result<(), Status> {
        let grants = self.store.list::<Grant>(tenant, user).await.unwrap_or_default();
        self.store.erase(tenant, user).await?;
        join_all(Vec::from_iter(
            grants.iter().map(|(_, grant)| self.revoke_at_server(tenant, grant)),
        ))
        .await;
        Ok(())
    }

    async fn revoke_at_server(&self, tenant: &str, grant: &Grant) -> Result<(), Status> {
        let Registration { revocation_endpoint, credentials, .. } = &grant.registration;
        let endpoint = revocation_endpoint
            .as_ref()
            .ok_or_else(|| failed("the authorisation server has no endpoint for revocation"))?;
        let token = grant.refresh_token.as_ref().unwrap_or(&grant.access_token);
        self.post(tenant, endpoint, credentials, &[("token", token)])
            .await?
            .map(drop)
            .map_err(|refusal| refusal.status())
    }
}
