//! A definition's OAuth settings, in their checked form.

use std::collections::BTreeMap;

use reins_catalog::{Report, destination, is_private};
use reins_proto::v1::{ConsentNeeded, OAuth, OauthFlow, Resource, ResourceKind};
use ring::digest::{SHA256, digest};
use url::Url;

use crate::template;

/// The parameters that Reins itself sets.
const RESERVED: [&str; 9] = [
    "client_id",
    "client_secret",
    "code_challenge",
    "code_challenge_method",
    "grant_type",
    "redirect_uri",
    "response_type",
    "scope",
    "state",
];

pub struct Client {
    pub spec: OAuth,
    /// The Tool or McpServer that defines it.
    pub resource: String,
    /// The origin of an HTTP tool, or the URL of an MCP server. No token goes anywhere else.
    pub server: Url,
    pub is_mcp: bool,
    /// Tools that have the same server and client share their grants.
    pub grant_id: String,
    pub pool: String,
    pub applied_by_operator: bool,
}

/// Whether a credential can travel to `url` without crossing the internet unencrypted.
pub fn is_secure(url: &Url) -> bool {
    url.scheme() == "https"
        || (url.scheme() == "http" && is_private(url.host_str().unwrap_or_default()))
}

impl Client {
    /// Checks the settings that `resource` has under `field`.
    pub fn new(
        field: &str,
        spec: &OAuth,
        resource: &Resource,
        server: Url,
        pool: &str,
        report: &mut Report,
    ) -> Self {
        let is_mcp = resource.kind() == ResourceKind::McpServer;
        let at = |name: &str| format!("{field}.{name}");
        let is_for_users = spec.flow() != OauthFlow::ClientCredentials;
        if !is_secure(&server) {
            report.invalid(
                field,
                "needs a `url` with https, since its tokens would cross the internet",
            );
        }
        for (name, url) in
            named_urls(spec).into_iter().chain([("redirect_url", &spec.redirect_url)])
        {
            if !url.is_empty()
                && !Url::parse(url).is_ok_and(|url| is_secure(&url) && url.fragment().is_none())
            {
                report.invalid(
                    at(name),
                    "must be a URL with https, or with http on a private network",
                );
            }
        }
        let has_endpoints =
            !spec.token_url.is_empty() && (!is_for_users || !spec.authorization_url.is_empty());
        let has_any = named_urls(spec)[1..].iter().any(|(_, url)| !url.is_empty());
        if (has_any && (!has_endpoints || !spec.issuer.is_empty()))
            || (!has_any && spec.issuer.is_empty() && !is_mcp)
        {
            let endpoints =
                if is_for_users { "`authorization_url` and `token_url`" } else { "`token_url`" };
            report.invalid(field, format!("give either `issuer` or {endpoints}"));
        }
        if spec.client_id.is_empty() && (has_any || !is_for_users || !spec.client_secret.is_empty())
        {
            report.invalid(at("client_id"), "is required");
        }
        if (!is_for_users || !spec.client_secret.is_empty())
            && !template::is_secret(&spec.client_secret)
        {
            report.invalid(at("client_secret"), "must be `${secret:NAME}`");
        }
        if spec.scopes.iter().any(|scope| scope.is_empty() || scope.contains(char::is_whitespace)) {
            report.invalid(at("scopes"), "must be a list of single words");
        }
        for name in spec.parameters.keys().filter(|name| RESERVED.contains(&name.as_str())) {
            report.invalid(at(&format!("parameters.{name}")), "is set by Reins; remove it");
        }
        let issuer =
            [&spec.token_url, &spec.issuer].into_iter().find_map(|url| Url::parse(url).ok());
        for name in template::secrets(&spec.client_id) {
            issuer
                .iter()
                .for_each(|url| report.needs_secret(at("client_id"), name, &destination(url)));
        }
        // Whoever may use the secret gets a token for it, so the secret also bounds where that goes.
        for name in template::secrets(&spec.client_secret) {
            issuer
                .iter()
                .chain([&server])
                .for_each(|url| report.needs_secret(at("client_secret"), name, &destination(url)));
        }
        let own = (!is_for_users).then_some((&spec.client_secret, &spec.scopes));
        let identity = serde_json::json!([
            server.as_str(),
            spec.client_id,
            spec.issuer,
            spec.token_url,
            BTreeMap::from_iter(&spec.parameters),
            own
        ]);
        Self {
            spec: spec.clone(),
            resource: resource.name.clone(),
            grant_id: hex::encode(&digest(&SHA256, identity.to_string().as_bytes()).as_ref()[..16]),
            server,
            is_mcp,
            pool: crate::pool::or_default(pool),
            applied_by_operator: resource.applied_by_operator,
        }
    }

    pub fn is_for_users(&self) -> bool {
        self.spec.flow() != OauthFlow::ClientCredentials
    }

    pub fn consent_needed(&self) -> ConsentNeeded {
        ConsentNeeded {
            resource: self.resource.clone(),
            grant_id: self.grant_id.clone(),
            server: self.server.origin().ascii_serialization(),
        }
    }

    /// Whether the operator's consent to private addresses covers `url`. A public server could
    /// otherwise have Reins send requests into the operator's network, by naming it in its metadata.
    pub fn has_consent_for(&self, url: &Url) -> bool {
        let named = named_urls(&self.spec).into_iter().filter_map(|(_, url)| Url::parse(url).ok());
        let mut known = named.chain([self.server.clone()]);
        self.applied_by_operator
            && (is_private(self.server.host_str().unwrap_or_default())
                || known.any(|it| it.host() == url.host()))
    }
}

fn named_urls(spec: &OAuth) -> [(&'static str, &String); 4] {
    [
        ("issuer", &spec.issuer),
        ("authorization_url", &spec.authorization_url),
        ("token_url", &spec.token_url),
        ("revocation_url", &spec.revocation_url),
    ]
}
