//! The console as a client of the identity provider: an authorisation code with PKCE, and refresh tokens.

use std::sync::Arc;

use anyhow::Context;
use http::StatusCode;
use reins_mesh::error;
use serde::Deserialize;
use tokio::sync::{OnceCell, Semaphore};
use tonic::{Code, Status};
use url::{Url, form_urlencoded};

use super::oidc::{Issuer, read_json, secure_url};
use super::refused;
use crate::config::OidcConfig;

/// Anyone can make the gateway ask the provider, so only this many requests are under way at once.
const MAX_REQUESTS: usize = 16;

pub(crate) struct Provider {
    issuer: Arc<Issuer>,
    client_id: String,
    config: OidcConfig,
    endpoints: OnceCell<Endpoints>,
    requests: Semaphore,
}

#[derive(Deserialize)]
struct Endpoints {
    authorization_endpoint: String,
    token_endpoint: String,
}

/// What the browser has brought back from the provider.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct AuthorizationCode {
    code: String,
    verifier: String,
    redirect_url: String,
}

pub(crate) struct Tokens {
    /// A JWT that the gateway accepts, or an error if it cannot be checked just now.
    pub jwt: Result<String, Status>,
    pub refresh_token: Option<String>,
}

impl Provider {
    pub(super) fn new(issuer: Arc<Issuer>, config: &OidcConfig) -> Option<Self> {
        Some(Self {
            issuer,
            client_id: config.oidc_client_id.clone()?,
            config: config.clone(),
            endpoints: OnceCell::new(),
            requests: Semaphore::new(MAX_REQUESTS),
        })
    }

    /// The provider's page. The browser adds its redirect URL, its state and its challenge.
    pub async fn authorization_url(&self) -> Result<Url, Status> {
        let _permit = self.requests.try_acquire().map_err(unavailable)?;
        let mut url =
            secure_url(&self.endpoints().await?.authorization_endpoint).map_err(unavailable)?;
        // Some providers issue a JWT as the access token only for an audience that is named.
        let audience = self.config.oidc_audience.as_ref().filter(|it| **it != self.client_id);
        url.query_pairs_mut()
            .append_pair("response_type", "code")
            .append_pair("client_id", &self.client_id)
            .append_pair("scope", &self.config.oidc_scopes)
            .extend_pairs(audience.map(|audience| ("audience", audience)));
        Ok(url)
    }

    pub async fn redeem(&self, code: &AuthorizationCode) -> Result<Tokens, Status> {
        self.ask_for_tokens(&[
            ("grant_type", "authorization_code"),
            ("code", &code.code),
            ("code_verifier", &code.verifier),
            ("redirect_uri", &code.redirect_url),
        ])
        .await
    }

    pub async fn refresh(&self, refresh_token: &str) -> Result<Tokens, Status> {
        let grant = [("grant_type", "refresh_token"), ("refresh_token", refresh_token)];
        let mut tokens = self.ask_for_tokens(&grant).await?;
        tokens.refresh_token.get_or_insert_with(|| refresh_token.to_owned());
        Ok(tokens)
    }

    async fn ask_for_tokens(&self, grant: &[(&str, &str)]) -> Result<Tokens, Status> {
        let _permit = self.requests.try_acquire().map_err(unavailable)?;
        let answer =
            self.post(&self.endpoints().await?.token_endpoint, grant).await.map_err(unavailable)?;
        if answer["error"] == "temporarily_unavailable" {
            return Err(unavailable(anyhow::anyhow!("it is temporarily unavailable")));
        }
        if let Some(why) = answer["error"].as_str() {
            let message =
                format!("the identity provider has refused with `{why:.80}`; sign in again");
            return Err(refused("PROVIDER_REFUSED", message));
        }
        // The audience says which of the two is meant for Reins. An access token need not be a JWT.
        let mut cause = "it gave no JWT".to_owned();
        let refresh_token = answer["refresh_token"].as_str().map(String::from);
        let tokens =
            ["access_token", "id_token"].into_iter().filter_map(|name| answer[name].as_str());
        for jwt in tokens.filter(|token| super::is_jwt(token)) {
            match self.issuer.verify(jwt).await {
                Ok(_) => return Ok(Tokens { jwt: Ok(jwt.to_owned()), refresh_token }),
                Err(status) if error::is_transient(&status) => {
                    return Ok(Tokens { jwt: Err(status), refresh_token });
                }
                Err(status) => cause = status.message().to_owned(),
            }
        }
        Err(refused(
            "INVALID_TOKEN",
            format!("the identity provider gave no token that fits REINS_OIDC_*: {cause}"),
        ))
    }

    async fn post(
        &self,
        endpoint: &str,
        grant: &[(&str, &str)],
    ) -> anyhow::Result<serde_json::Value> {
        let url = secure_url(endpoint)?;
        let mut request = self.issuer.http.reaching(&url)?.post(url.clone());
        let mut fields = grant.to_vec();
        match &self.config.oidc_client_secret {
            Some(secret) => {
                let encode = |text: &str| {
                    String::from_iter(form_urlencoded::byte_serialize(text.as_bytes()))
                };
                request = request.basic_auth(encode(&self.client_id), Some(encode(secret)));
            }
            None => fields.push(("client_id", &self.client_id)),
        }
        let form = form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
        let response = request
            .header("content-type", "application/x-www-form-urlencoded")
            .body(form)
            .send()
            .await?;
        anyhow::ensure!(
            !response.status().is_server_error()
                && response.status() != StatusCode::TOO_MANY_REQUESTS,
            "{url} answered with {}",
            response.status()
        );
        read_json(response).await
    }

    async fn endpoints(&self) -> Result<&Endpoints, Status> {
        let discover = async || {
            serde_json::from_value(self.issuer.discover().await?)
                .context("discovery lacks an endpoint")
        };
        self.endpoints.get_or_try_init(discover).await.map_err(unavailable)
    }
}

fn unavailable(cause: impl Into<anyhow::Error>) -> Status {
    tracing::warn!(error = format!("{:#}", cause.into()), "cannot ask the identity provider");
    let message = "the identity provider cannot be asked; the gateway's log has the cause";
    error::status(Code::Unavailable, "ISSUER_UNAVAILABLE", message)
}
