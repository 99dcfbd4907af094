//! The gateway's settings.

use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::path::PathBuf;

use anyhow::Context;
use http::HeaderValue;
use reins_address::WebhookArgs;
use reins_mesh::Node;

/// The gateway's own flags.
#[derive(Clone, Debug, clap::Args)]
pub struct Config {
    /// A file with the first API key: user `admin` of tenant `default`, with every built-in role
    #[arg(long, env = "REINS_ADMIN_KEY_FILE", value_name = "FILE")]
    pub admin_key_file: Option<PathBuf>,
    /// The key that signs the audit log, the same for all replicas. Created if it is missing
    /// [default: audit.key, beside the admin key or else the SQLite file]
    #[arg(long, env = "REINS_AUDIT_KEY_FILE", value_name = "FILE")]
    pub audit_key_file: Option<PathBuf>,
    /// While the audit key is being replaced: the key that comes next, or the one that it follows
    #[arg(long, env = "REINS_OTHER_AUDIT_KEY_FILE", value_name = "FILE")]
    pub other_audit_key_file: Option<PathBuf>,
    /// How long audit entries are kept; 0s keeps them for ever
    #[arg(long, env = "REINS_AUDIT_RETENTION", default_value = "0s", value_name = "DURATION")]
    pub audit_retention: humantime::Duration,
    /// A folder with a tls.crt and a tls.key to show to clients in place of the mesh's certificate
    #[arg(long, env = "REINS_PUBLIC_TLS_DIR", value_name = "DIR")]
    pub public_tls_dir: Option<PathBuf>,
    /// Also serve the console and the HTTP routes without TLS, on this loopback address
    #[arg(long, env = "REINS_CONSOLE_LISTEN", value_name = "ADDR")]
    #[arg(value_parser = parse_loopback_address)]
    pub console_listen: Option<SocketAddr>,
    /// The origins whose pages may call the API from a browser, such as https://app.example.com
    #[arg(long, env = "REINS_ALLOWED_ORIGINS", value_name = "ORIGIN", value_delimiter = ',', value_parser = parse_origin)]
    pub allowed_origins: Vec<HeaderValue>,
    /// The longest that a call may take, unless it waits for a run or streams
    #[arg(long, env = "REINS_CALL_TIMEOUT", default_value = "5m", value_name = "DURATION")]
    pub call_timeout: humantime::Duration,
    #[command(flatten)]
    pub webhooks: WebhookArgs,
    #[command(flatten)]
    pub limits: LimitsConfig,
    #[command(flatten)]
    pub oidc: OidcConfig,
}

/// What one replica admits.
#[derive(Clone, Copy, Debug, clap::Args)]
#[command(next_help_heading = "Limits, for each replica")]
pub struct LimitsConfig {
    /// Calls per second for each tenant, in bursts of up to ten seconds' worth
    #[arg(long, env = "REINS_TENANT_RATE", default_value = "2000", value_name = "N")]
    pub tenant_rate: NonZeroU32,
    /// Calls and streams that a tenant may have open
    #[arg(long, env = "REINS_TENANT_OPEN_CALLS", default_value = "12000", value_name = "N")]
    pub tenant_open_calls: NonZeroU32,
    /// Calls and streams that all tenants together may have open
    #[arg(long, env = "REINS_OPEN_CALLS", default_value = "24000", value_name = "N")]
    pub open_calls: NonZeroU32,
    /// The largest request, in bytes
    #[arg(long, env = "REINS_MAX_REQUEST_BYTES", default_value = "16777216", value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u32).range(1024..=reins_mesh::MAX_MESSAGE as i64))]
    pub max_request_bytes: u32,
}

/// The identity provider whose tokens are accepted.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "OpenID Connect")]
pub struct OidcConfig {
    /// Accept JWTs from this issuer
    #[arg(long, env = "REINS_OIDC_ISSUER", value_name = "URL", requires = "oidc_audience")]
    pub oidc_issuer: Option<String>,
    /// The audience that a JWT must name
    #[arg(long, env = "REINS_OIDC_AUDIENCE", value_name = "NAME", requires = "oidc_issuer")]
    pub oidc_audience: Option<String>,
    /// Where the issuer's keys are [default: from its discovery document]
    #[arg(long, env = "REINS_OIDC_JWKS_URL", value_name = "URL")]
    pub oidc_jwks_url: Option<String>,
    /// The claim that names the user
    #[arg(long, env = "REINS_OIDC_USER_CLAIM", default_value = "sub", value_name = "CLAIM")]
    pub oidc_user_claim: String,
    /// The claim that lists the user's roles, such as `realm_access.roles`
    #[arg(long, env = "REINS_OIDC_ROLES_CLAIM", default_value = "roles", value_name = "CLAIM")]
    pub oidc_roles_claim: String,
    /// The issuer's roles or groups that count, as THEIRS=OURS. With any, the others are dropped
    #[arg(long, env = "REINS_OIDC_ROLE_MAP", value_name = "THEIRS=OURS", value_delimiter = ',', value_parser = parse_role_pair)]
    pub oidc_role_map: Vec<(String, String)>,
    /// The claim that holds the audience, such as `client_id` for Cognito's access tokens
    #[arg(long, env = "REINS_OIDC_AUDIENCE_CLAIM", default_value = "aud", value_name = "CLAIM")]
    pub oidc_audience_claim: String,
    /// The claim that names the tenant
    #[arg(long, env = "REINS_OIDC_TENANT_CLAIM", default_value = "tenant", value_name = "CLAIM")]
    pub oidc_tenant_claim: String,
    /// The tenant of a JWT without that claim, which is otherwise refused
    #[arg(long, env = "REINS_OIDC_DEFAULT_TENANT", value_name = "NAME")]
    pub oidc_default_tenant: Option<String>,
    /// The client as which the console signs people in. Its redirect URL is https://HOST/console/
    #[arg(long, env = "REINS_OIDC_CLIENT_ID", value_name = "ID", requires = "oidc_issuer")]
    pub oidc_client_id: Option<String>,
    /// That client's secret, unless it is a public client
    #[arg(
        long,
        env = "REINS_OIDC_CLIENT_SECRET",
        value_name = "SECRET",
        hide_env_values = true,
        requires = "oidc_client_id"
    )]
    pub oidc_client_secret: Option<String>,
    /// The scopes that the console asks for
    #[arg(long, env = "REINS_OIDC_SCOPES", default_value = "openid", value_name = "WORDS")]
    pub oidc_scopes: String,
}

impl Config {
    pub(crate) fn audit_key_path(&self, node: &Node) -> anyhow::Result<PathBuf> {
        let sqlite = node.args().database.as_deref().filter(|url| !reins_store::is_postgres(url));
        let sqlite = sqlite.map(|url| PathBuf::from(url.trim_start_matches("sqlite:")));
        let beside = self.admin_key_file.clone().or(sqlite);
        (self.audit_key_file.clone())
            .or(beside.map(|file| file.with_file_name("audit.key")))
            .context("set --audit-key-file to a secret file that all replicas share")
    }
}

fn parse_role_pair(text: &str) -> Result<(String, String), String> {
    let (theirs, ours) =
        text.rsplit_once('=').ok_or("expected THEIRS=OURS, as in support=approver")?;
    let (theirs, ours) = (theirs.trim(), ours.trim());
    crate::identity::names::check_name("the role", ours)
        .map_err(|status| status.message().to_owned())?;
    if ours == reins_proto::role::OPERATOR {
        return Err("a JWT cannot make an operator".into());
    }
    Ok((theirs.into(), ours.into()))
}

/// An origin as a browser writes it.
fn parse_origin(text: &str) -> Result<HeaderValue, &'static str> {
    let is_origin = |url: &reqwest::Url| {
        url.origin().is_tuple() && url.path() == "/" && !url.as_str().contains(['*', '?', '#', '@'])
    };
    let url = text.trim().parse().ok().filter(is_origin);
    let origin = url.and_then(|url| url.origin().ascii_serialization().parse().ok());
    origin.ok_or("expected a scheme and a host, as in https://app.example.com, with no path or `*`")
}

fn parse_loopback_address(text: &str) -> Result<SocketAddr, &'static str> {
    let address: SocketAddr = text.parse().or(Err("expected IP:PORT, as in 127.0.0.1:7444"))?;
    address.ip().is_loopback().then_some(address).ok_or(
        "plain HTTP is for loopback addresses only; other machines find the console on the \
         gateway's TLS port",
    )
}

#[test]
fn an_origin_is_written_as_a_browser_sends_it() {
    assert_eq!(parse_origin(" HTTPS://App.example.com:443/").unwrap(), "https://app.example.com");
    for wrong in
        ["*", "null", "app.example.com", "https://*.example.com", "https://example.com/app"]
    {
        assert!(parse_origin(wrong).is_err(), "{wrong}");
    }
}

#[test]
fn plain_http_is_refused_beyond_loopback() {
    assert!(
        parse_loopback_address("127.0.0.1:0").is_ok()
            && parse_loopback_address("[::1]:7444").is_ok()
    );
    assert!(
        parse_loopback_address("0.0.0.0:7444").unwrap_err().contains("loopback addresses only")
    );
}
