//! JWTs of an OpenID Connect issuer, checked against the keys that it publishes.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::jwk::{AlgorithmParameters, Jwk, PublicKeyUse};
use jsonwebtoken::{DecodingKey, Validation};
use parking_lot::Mutex;
use reins_address::HttpClient;
use reins_mesh::error;
use reins_proto::role;
use reins_proto::v1::Caller;
use reqwest::Url;
use serde_json::Value;
use tokio_util::sync::CancellationToken;
use tonic::{Code, Status};

use super::{Principal, claims, expired, refused};
use crate::config::OidcConfig;

const CLOCK_SKEW_SECONDS: u64 = 5;
/// How soon a key that the issuer withdraws stops working.
const REFRESH: Duration = Duration::from_secs(300);
/// How long the last keys serve while the issuer is down.
const KEEP: Duration = Duration::from_secs(3600);
/// However many tokens name unknown keys, the issuer is asked no more often than this.
const COOL_DOWN: Duration = Duration::from_secs(2);
const FETCH_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_DOCUMENT_BYTES: usize = 1 << 20;

pub(super) struct Issuer {
    name: String,
    audience: String,
    config: OidcConfig,
    pub http: HttpClient,
    keys: Mutex<Option<Arc<KeySet>>>,
    /// When the last fetch ended. It is held during a fetch.
    fetching: Arc<tokio::sync::Mutex<Option<Instant>>>,
}

struct KeySet {
    fetched: Instant,
    keys: Vec<(Option<String>, DecodingKey)>,
}

impl KeySet {
    /// A token need not name its key if there is only one.
    fn find(&self, id: Option<&str>) -> Option<&DecodingKey> {
        let only = id.is_none() && self.keys.len() == 1;
        self.keys.iter().find(|(own, _)| only || own.as_deref() == id).map(|(_, key)| key)
    }
}

impl Issuer {
    pub fn new(config: &OidcConfig) -> anyhow::Result<Option<Self>> {
        let (Some(name), Some(audience)) = (&config.oidc_issuer, &config.oidc_audience) else {
            return Ok(None);
        };
        secure_url(config.oidc_jwks_url.as_ref().unwrap_or(name))?;
        Ok(Some(Self {
            name: name.clone(),
            audience: audience.clone(),
            config: config.clone(),
            http: HttpClient::new(|builder| builder.timeout(FETCH_TIMEOUT)),
            keys: Mutex::default(),
            fetching: Arc::default(),
        }))
    }

    pub async fn verify(self: &Arc<Self>, token: &str) -> Result<Principal, Status> {
        let header =
            jsonwebtoken::decode_header(token).map_err(|_| bad("its header is not valid, or its algorithm is one such as ES512 that is not supported"))?;
        let keys = self.keys_for(header.kid.as_deref()).await?;
        let key = keys.find(header.kid.as_deref());
        let key = key.ok_or_else(|| bad("the issuer does not publish its key"))?;

        // The token names its algorithm, but the library accepts only one of the key's own family.
        let mut validation = Validation::new(header.alg);
        validation.set_issuer(&[&self.name]);
        validation.validate_aud = false;
        validation.set_required_spec_claims(&["exp", "iss"]);
        validation.validate_nbf = true;
        validation.leeway = CLOCK_SKEW_SECONDS;
        let decoded = jsonwebtoken::decode::<Value>(token, key, &validation);
        let decoded = decoded.map_err(|error| match error.kind() {
            ErrorKind::ExpiredSignature => expired(),
            ErrorKind::ImmatureSignature => bad("it is not valid yet"),
            ErrorKind::InvalidIssuer => bad("it is from another issuer"),
            ErrorKind::MissingRequiredClaim(claim) => bad(&format!("it has no `{claim}`")),
            _ => bad("its signature does not hold"),
        })?;
        let name = &self.config.oidc_audience_claim;
        match claims::entries(&decoded.claims, name) {
            audiences if audiences.is_empty() => return Err(bad(&format!("it has no `{name}`"))),
            audiences if !audiences.contains(&&*self.audience) => {
                return Err(bad("it is for another audience"));
            }
            _ => {}
        }
        self.principal(&decoded.claims).map_err(|status| bad(status.message()))
    }

    fn principal(&self, claims: &Value) -> Result<Principal, Status> {
        let user = claims::user(&self.config, claims)?;
        let tenant = claims::tenant(&self.config, claims)?;
        let roles = claims::roles(&self.config, claims)?;
        let (tenant, user, credential) = (tenant.to_owned(), user.to_owned(), self.name.clone());
        let expiry = claims["exp"].as_f64().unwrap_or_default() + CLOCK_SKEW_SECONDS as f64;
        Ok(Principal {
            caller: Caller { tenant, user, roles, credential, ..Default::default() },
            grantable_roles: vec![role::USER.into()],
            expire_time: Some((expiry * 1000.0) as i64),
            revoked: CancellationToken::new(),
        })
    }

    /// The issuer's keys, fetched again if they are old or lack `id`, as after a rotation.
    async fn keys_for(self: &Arc<Self>, id: Option<&str>) -> Result<Arc<KeySet>, Status> {
        let within = |age| self.keys.lock().clone().filter(|keys| keys.fetched.elapsed() < age);
        let known = |age| within(age).filter(|keys| keys.find(id).is_some());
        if let Some(keys) = known(REFRESH) {
            return Ok(keys);
        }
        let mut attempted = match (self.fetching.clone().try_lock_owned(), known(KEEP)) {
            (Ok(attempted), _) => attempted,
            (Err(_), Some(keys)) => return Ok(keys),
            (Err(_), None) => self.fetching.clone().lock_owned().await,
        };
        if attempted.is_none_or(|time| time.elapsed() > COOL_DOWN) {
            // In a task of its own, or clients that hang up could keep every fetch from ending.
            let issuer = self.clone();
            let refresh = tokio::spawn(async move {
                issuer.refresh().await;
                *attempted = Some(Instant::now());
            });
            let _ = refresh.await;
        }
        within(KEEP).ok_or_else(|| {
            let message = "the issuer's keys cannot be fetched; the gateway's log has the cause";
            error::status(Code::Unavailable, "ISSUER_UNAVAILABLE", message)
        })
    }

    async fn refresh(&self) {
        match self.fetch().await {
            Ok(keys) => *self.keys.lock() = Some(Arc::new(keys)),
            Err(error) => {
                tracing::warn!(error = format!("{error:#}"), "cannot fetch the issuer's keys");
            }
        }
    }

    async fn fetch(&self) -> anyhow::Result<KeySet> {
        let url = match &self.config.oidc_jwks_url {
            Some(url) => url.clone(),
            None => {
                let document = self.discover().await?;
                document["jwks_uri"].as_str().context("discovery gave no `jwks_uri`")?.to_owned()
            }
        };
        let document = self.get(&url).await?;
        let listed = document["keys"].as_array().context("the key set has no `keys`")?;
        // Each is read by itself, so that one of an unknown kind does not spoil the rest.
        let keys = listed.iter().filter_map(|key| {
            let key: Jwk = serde_json::from_value(key.clone()).ok()?;
            let unfit = matches!(key.algorithm, AlgorithmParameters::OctetKey(_))
                || key.common.public_key_use == Some(PublicKeyUse::Encryption);
            let decoding = DecodingKey::from_jwk(&key).ok()?;
            (!unfit).then_some((key.common.key_id, decoding))
        });
        Ok(KeySet { fetched: Instant::now(), keys: keys.collect() })
    }

    pub async fn discover(&self) -> anyhow::Result<Value> {
        let base = self.name.trim_end_matches('/');
        self.get(&format!("{base}/.well-known/openid-configuration")).await
    }

    async fn get(&self, url: &str) -> anyhow::Result<Value> {
        let url = secure_url(url)?;
        read_json(self.http.reaching(&url)?.get(url.clone()).send().await?.error_for_status()?)
            .await
    }
}

pub(super) async fn read_json(mut response: reqwest::Response) -> anyhow::Result<Value> {
    let (url, mut body) = (response.url().clone(), Vec::new());
    while let Some(chunk) = response.chunk().await? {
        body.extend_from_slice(&chunk);
        ensure!(body.len() <= MAX_DOCUMENT_BYTES, "{url} is larger than 1 MiB");
    }
    serde_json::from_slice(&body).with_context(|| format!("{url} is not JSON"))
}

pub(super) fn secure_url(text: &str) -> anyhow::Result<Url> {
    let url = Url::parse(text).with_context(|| format!("`{text}` is not a URL"))?;
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    let loopback = host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    ensure!(url.scheme() == "https" || loopback, "an issuer's keys need https, and not {text}");
    Ok(url)
}

fn bad(why: &str) -> Status {
    refused("INVALID_TOKEN", format!("the JWT is refused: {why}"))
}
