//! Requests to an authorisation server. Executors send them, so that they keep to the tools' address
//! rules and network policies.

use std::collections::HashMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use reins_catalog::destination;
use reins_mesh::error;
use reins_proto::v1::{HttpRequest, SendRequestRequest};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tonic::{Code, Status};
use url::{Url, form_urlencoded};

use super::Tokens;
use super::client::{Client, is_secure};
use crate::template;

/// A URL, with what an executor needs to reach it.
#[derive(Clone, Deserialize, Serialize)]
pub struct Endpoint {
    pub url: String,
    pool: String,
    has_operators_consent: bool,
}

/// A client as an authorisation server knows it. A grant keeps this, so that it can be refreshed and
/// revoked whatever becomes of the definition.
#[derive(Clone, Deserialize, Serialize)]
pub struct Registration {
    pub token_endpoint: Endpoint,
    pub revocation_endpoint: Option<Endpoint>,
    pub credentials: Credentials,
    /// The RFC 8707 indicator of the server that the tokens are for.
    pub resource: Option<String>,
}

#[derive(Clone, Deserialize, Serialize)]
pub struct Credentials {
    pub id: String,
    pub secret: String,
    pub secret_in_form: bool,
    /// If the server issued them, the name that they are stored under. Otherwise they are a
    /// definition's, and may name secrets.
    pub issued_as: Option<String>,
}

/// What a token endpoint gives.
pub struct Issued {
    pub access_token: String,
    pub refresh_token: Option<String>,
    pub lifetime_seconds: Option<i64>,
    pub scopes: Option<Vec<String>>,
}

/// OAuth's code for why a request was refused, such as `invalid_grant`.
pub struct Refusal(pub String);

impl Refusal {
    pub fn status(&self) -> Status {
        failed(format!("the authorisation server refused the request with `{:.80}`", self.0))
    }
}

pub fn failed(message: impl Into<String>) -> Status {
    error::status(Code::FailedPrecondition, "OAUTH_FAILED", message)
}

pub fn words(text: &str) -> Vec<String> {
    text.split_whitespace().map(String::from).collect()
}

/// A URL that a server has named, if credentials may go there.
pub fn secure_url(url: &str) -> Result<Url, Status> {
    Url::parse(url)
        .ok()
        .filter(is_secure)
        .ok_or_else(|| failed(format!("the server names {url:.200}, which is no URL with https")))
}

impl Endpoint {
    pub fn new(client: &Client, url: &str) -> Result<Self, Status> {
        let has_operators_consent = client.has_consent_for(&secure_url(url)?);
        Ok(Self { url: url.to_owned(), pool: client.pool.clone(), has_operators_consent })
    }
}

impl Tokens {
    /// The status of the response, and its body if that is JSON.
    pub(super) async fn send(
        &self,
        tenant: &str,
        to: &Endpoint,
        mut headers: HashMap<String, String>,
        body: Option<String>,
    ) -> Result<(i32, Value), Status> {
        headers.insert("accept".into(), "application/json".into());
        let method = if body.is_some() { "POST" } else { "GET" }.into();
        let request = HttpRequest {
            method,
            url: to.url.clone(),
            headers,
            body: body.map(Into::into),
            ..Default::default()
        };
        let request = SendRequestRequest {
            request: Some(request),
            applied_by_operator: to.has_operators_consent,
            tenant: tenant.into(),
        };
        match self.pools.send_request(&to.pool, request).await? {
            response if response.status >= 500 || response.status == 429 => {
                Err(Status::unavailable(format!(
                    "the authorisation server answered HTTP {}",
                    response.status
                )))
            }
            response => {
                Ok((response.status, serde_json::from_slice(&response.body).unwrap_or_default()))
            }
        }
    }

    /// A client's id or secret, to be sent to `to`.
    pub(super) async fn reveal(
        &self,
        tenant: &str,
        credentials: &Credentials,
        text: &str,
        to: &Endpoint,
    ) -> Result<String, Status> {
        if credentials.issued_as.is_some() {
            return Ok(text.to_owned());
        }
        let mut values = HashMap::new();
        for name in template::secrets(text) {
            let host = destination(&secure_url(&to.url)?);
            values.insert(name, self.store.catalog.secrets().reveal(tenant, name, &host).await?);
        }
        Ok(template::fill(text, |name| values[name].expose()))
    }

    /// Posts a form in the client's name.
    pub(super) async fn post(
        &self,
        tenant: &str,
        to: &Endpoint,
        credentials: &Credentials,
        fields: &[(&str, &str)],
    ) -> Result<Result<Value, Refusal>, Status> {
        let id = self.reveal(tenant, credentials, &credentials.id, to).await?;
        let secret = self.reveal(tenant, credentials, &credentials.secret, to).await?;
        let mut headers = HashMap::from([(
            "content-type".to_owned(),
            "application/x-www-form-urlencoded".to_owned(),
        )]);
        let mut fields = fields.to_vec();
        if secret.is_empty() || credentials.secret_in_form {
            fields.push(("client_id", &id));
            fields.extend((!secret.is_empty()).then_some(("client_secret", &*secret)));
        } else {
            let pair = format!("{}:{}", template::escape(&id), template::escape(&secret));
            headers
                .insert("authorization".into(), format!("Basic {}", BASE64_STANDARD.encode(pair)));
        }
        let form = form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
        // GitHub and Slack refuse with the status 200.
        Ok(match self.send(tenant, to, headers, Some(form)).await? {
            (_, ref body) if let Some(code) = body["error"].as_str() => {
                Err(Refusal(code.replace(|c: char| !c.is_ascii_graphic(), " ")))
            }
            (200..300, body) => Ok(body),
            (status, _) => Err(Refusal(format!("HTTP {status}"))),
        })
    }

    pub(super) async fn request_token(
        &self,
        tenant: &str,
        registration: &Registration,
        fields: &[(&str, &str)],
    ) -> Result<Result<Issued, Refusal>, Status> {
        let resource = registration.resource.as_deref().map(|resource| ("resource", resource));
        let fields = Vec::from_iter(fields.iter().copied().chain(resource));
        let body = match self
            .post(tenant, &registration.token_endpoint, &registration.credentials, &fields)
            .await?
        {
            Ok(body) => body,
            Err(refusal) => return Ok(Err(refusal)),
        };
        let text = |key: &str| body[key].as_str().filter(|text| !text.is_empty()).map(String::from);
        let access_token = text("access_token")
            .ok_or_else(|| failed("the token endpoint answered without a token"))?;
        // Microsoft's first endpoint gives the lifetime as a string.
        let lifetime_seconds = body["expires_in"]
            .as_i64()
            .or_else(|| text("expires_in")?.parse().ok())
            .filter(|seconds| *seconds > 0);
        Ok(Ok(Issued {
            access_token,
            refresh_token: text("refresh_token"),
            lifetime_seconds,
            scopes: text("scope").as_deref().map(words),
        }))
    }
}
