//! Finds a client's authorisation server, in the order that MCP prescribes, and registers with it.

use std::collections::HashMap;
use std::sync::LazyLock;

use regex::Regex;
use reins_catalog::destination;
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};
use tonic::Status;
use url::Url;

use super::Tokens;
use super::client::Client;
use super::endpoint::{Credentials, Endpoint, Registration, failed, secure_url};
use super::store::{Key, NEVER, Record};
use crate::template;

/// What is known of an authorisation server.
pub struct Discovered {
    /// As in RFC 8414.
    pub metadata: Value,
    /// What the MCP server says of itself, as in RFC 9728.
    pub resource: Value,
}

impl Record for Credentials {
    const KIND: &str = "client";
}

/// A parameter of a `WWW-Authenticate` header.
pub fn challenge_parameter<'a>(header: &'a str, name: &str) -> Option<&'a str> {
    static PARAMETER: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"([\w-]+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|([^\s,"]+))"#).expect("a valid pattern")
    });
    let found =
        PARAMETER.captures_iter(header).find(|found| found[1].eq_ignore_ascii_case(name))?;
    Some(found.get(2).or(found.get(3))?.as_str())
}

pub fn lists(list: &Value, word: &str) -> bool {
    list.as_array().is_some_and(|all| all.iter().any(|it| it == word))
}

/// The origin of a URL, and its path without a last slash.
fn split(url: &Url) -> (String, &str) {
    (url.origin().ascii_serialization(), url.path().trim_end_matches('/'))
}

impl Tokens {
    /// `challenge` is the `WWW-Authenticate` header with which the server last refused.
    pub(super) async fn discover(
        &self,
        tenant: &str,
        client: &Client,
        challenge: &str,
    ) -> Result<Discovered, Status> {
        let spec = &client.spec;
        if !spec.token_url.is_empty() {
            let revocation = Some(&spec.revocation_url).filter(|url| !url.is_empty());
            let metadata = json!({"authorization_endpoint": spec.authorization_url, "token_endpoint": spec.token_url, "revocation_endpoint": revocation});
            return Ok(Discovered { metadata, resource: Value::Null });
        }
        let resource = if client.is_mcp {
            self.resource_metadata(tenant, client, challenge).await?
        } else {
            Value::Null
        };
        let (origin, _) = split(&client.server);
        let named = Some(spec.issuer.as_str())
            .filter(|it| !it.is_empty())
            .or(resource["authorization_servers"][0].as_str());
        let issuer = named.unwrap_or(&origin);
        let url = secure_url(issuer)?;
        let (host, path) = split(&url);
        let mut places = vec![
            format!("{host}/.well-known/oauth-authorization-server{path}"),
            format!("{host}/.well-known/openid-configuration{path}"),
            format!("{host}{path}/.well-known/openid-configuration"),
        ];
        places.dedup();
        let Some(metadata) = self.first_document(tenant, client, places).await? else {
            if named.is_some() {
                return Err(failed(format!(
                    "the authorisation server {issuer:.200} publishes no metadata"
                )));
            }
            // MCP's revision 2025-03-26 fixes these paths for a server that describes nothing.
            let [authorize, token, register] =
                ["authorize", "token", "register"].map(|path| format!("{origin}/{path}"));
            let metadata = json!({"authorization_endpoint": authorize, "token_endpoint": token, "registration_endpoint": register});
            return Ok(Discovered { metadata, resource });
        };
        let claimed = metadata["issuer"].as_str().unwrap_or_default();
        let is_same = match named {
            Some(issuer) => claimed.trim_end_matches('/') == issuer.trim_end_matches('/'),
            None => Url::parse(claimed).is_ok_and(|it| it.origin() == url.origin()),
        };
        if !is_same {
            return Err(failed(format!("the metadata of {issuer:.200} is that of another issuer")));
        }
        if client.is_mcp
            && client.is_for_users()
            && !lists(&metadata["code_challenge_methods_supported"], "S256")
        {
            return Err(failed(format!("{issuer:.200} does not say that it supports PKCE")));
        }
        Ok(Discovered { metadata, resource })
    }

    async fn resource_metadata(
        &self,
        tenant: &str,
        client: &Client,
        challenge: &str,
    ) -> Result<Value, Status> {
        let (origin, path) = split(&client.server);
        let mut places =
            Vec::from_iter(challenge_parameter(challenge, "resource_metadata").map(String::from));
        places.extend(
            [path, ""].map(|path| format!("{origin}/.well-known/oauth-protected-resource{path}")),
        );
        places.dedup();
        let Some(metadata) = self.first_document(tenant, client, places).await? else {
            return Ok(Value::Null);
        };
        // A server could otherwise get a token that is meant for another.
        let described = metadata["resource"].as_str().and_then(|it| Url::parse(it).ok());
        let covers = |it: &Url| {
            it.origin() == client.server.origin()
                && format!("{path}/").starts_with(&format!("{}/", split(it).1))
        };
        if !described.as_ref().is_some_and(covers) {
            return Err(failed(
                "the MCP server's metadata describes another resource than its `url`",
            ));
        }
        Ok(metadata)
    }

    async fn first_document(
        &self,
        tenant: &str,
        client: &Client,
        places: Vec<String>,
    ) -> Result<Option<Value>, Status> {
        for place in places {
            if let (200, document @ Value::Object(_)) =
                self.send(tenant, &Endpoint::new(client, &place)?, HashMap::new(), None).await?
            {
                return Ok(Some(document));
            }
        }
        Ok(None)
    }

    /// The client as the server knows it: that of the definition, or else one that Reins registers.
    pub(super) async fn registration(
        &self,
        tenant: &str,
        client: &Client,
        found: &Discovered,
        redirect_url: &str,
    ) -> Result<Registration, Status> {
        let (spec, metadata) = (&client.spec, &found.metadata);
        let endpoint =
            |key: &str| metadata[key].as_str().map(|url| Endpoint::new(client, url)).transpose();
        let token_endpoint = endpoint("token_endpoint")?
            .ok_or_else(|| failed("the authorisation server names no token endpoint"))?;
        let methods = &metadata["token_endpoint_auth_methods_supported"];
        let secret_in_form = spec.secret_in_form
            || (lists(methods, "client_secret_post") && !lists(methods, "client_secret_basic"));
        let credentials = if spec.client_id.is_empty() {
            let unknown = || {
                failed(
                    "the authorisation server does not let clients register; set `oauth.client_id`",
                )
            };
            self.register(
                tenant,
                &endpoint("registration_endpoint")?.ok_or_else(unknown)?,
                metadata,
                redirect_url,
            )
            .await?
        } else {
            for name in template::secrets(&spec.client_secret) {
                self.store
                    .catalog
                    .secrets()
                    .reveal(tenant, name, &destination(&client.server))
                    .await?;
            }
            Credentials {
                id: spec.client_id.clone(),
                secret: spec.client_secret.clone(),
                secret_in_form,
                issued_as: None,
            }
        };
        let own = || client.server.as_str().trim_end_matches('/');
        let resource = client
            .is_mcp
            .then(|| found.resource["resource"].as_str().unwrap_or_else(own).to_owned());
        let resource = spec.parameters.get("resource").cloned().or(resource);
        Ok(Registration {
            token_endpoint,
            revocation_endpoint: endpoint("revocation_endpoint")?,
            credentials,
            resource,
        })
    }

    /// Dynamic registration, once for each server and redirect URL.
    async fn register(
        &self,
        tenant: &str,
        endpoint: &Endpoint,
        metadata: &Value,
        redirect_url: &str,
    ) -> Result<Credentials, Status> {
        let identity =
            json!([metadata["issuer"], metadata["token_endpoint"], endpoint.url, redirect_url]);
        let name = hex::encode(digest(&SHA256, identity.to_string().as_bytes()));
        let key = Key { tenant, user: "", name: &name };
        if let Some(known) = self.store.get(key).await? {
            return Ok(known.record);
        }
        let supported = &metadata["token_endpoint_auth_methods_supported"];
        let method = ["client_secret_basic", "client_secret_post", "none"]
            .into_iter()
            .find(|it| supported.is_null() || lists(supported, it));
        let refreshes = metadata["grant_types_supported"].is_null()
            || lists(&metadata["grant_types_supported"], "refresh_token");
        let description = json!({
            "client_name": "Reins",
            "application_type": if redirect_url.starts_with("https:") { "web" } else { "native" },
            "redirect_uris": [redirect_url],
            "response_types": ["code"],
            "grant_types": &["authorization_code", "refresh_token"][..1 + usize::from(refreshes)],
            "token_endpoint_auth_method": method.unwrap_or("none"),
        });
        let headers = HashMap::from([("content-type".into(), "application/json".into())]);
        let (status, issued) =
            self.send(tenant, endpoint, headers, Some(description.to_string())).await?;
        let id = issued["client_id"].as_str().ok_or_else(|| {
            failed(format!("the authorisation server did not register Reins (HTTP {status}); set `oauth.client_id`"))
        })?;
        let method = issued["token_endpoint_auth_method"].as_str().or(method);
        let credentials = Credentials {
            id: id.to_owned(),
            secret: match method {
                Some("none") => String::new(),
                _ => issued["client_secret"].as_str().unwrap_or_default().to_owned(),
            },
            secret_in_form: method == Some("client_secret_post"),
            issued_as: Some(name.clone()),
        };
        let expiry = issued["client_secret_expires_at"].as_i64().filter(|seconds| *seconds > 0);
        let expire_time = expiry.map_or(NEVER, |seconds| seconds.saturating_mul(1000));
        self.store.commit(self.store.put(key, &credentials, expire_time)?).await?;
        Ok(credentials)
    }
}

#[test]
fn a_challenges_parameters_are_read_with_or_without_quotes() {
    let header =
        r#"Bearer error_description="no scope=\"x\"", Scope="a b", error=insufficient_scope"#;
    assert_eq!(
        ["scope", "error", "realm"].map(|name| challenge_parameter(header, name)),
        [Some("a b"), Some("insufficient_scope"), None]
    );
}
