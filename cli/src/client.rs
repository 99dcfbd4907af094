//! The options that every client command shares, and the connection to the gateway.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs, io};

use anyhow::{Context as _, Result, anyhow, bail};
use backon::{ExponentialBuilder, Retryable};
use reins_mesh::error::is_transient;
use reins_proto::v1::OnBehalfOf;
use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint};
use tonic::{Request, Response, Status};
use tonic_types::StatusExt;

use crate::error::BadInput;
use crate::home::Home;

/// An authenticated channel to the gateway, as in `RunServiceClient::new(connection)`.
pub type Connection = InterceptedService<Channel, Bearer>;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

// What a command knows besides its own arguments.
#[derive(clap::Args, Debug, Clone, Default)]
#[command(next_help_heading = "Global options")]
pub struct Context {
    /// Print one JSON value, in the proto3 JSON mapping
    #[arg(long, global = true)]
    pub json: bool,
    /// Act for this end user, with a key that has the `delegate` role
    #[arg(long, global = true, value_name = "ID", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub user: Option<String>,
    /// A role for that user [default: user]
    #[arg(long, global = true, value_name = "ROLE")]
    pub user_role: Vec<String>,
    /// The folder of the local mesh [default: ~/.reins]
    #[arg(long, global = true, env = "REINS_HOME", value_name = "DIR")]
    pub home: Option<PathBuf>,
    /// A remote gateway, in place of the local mesh
    #[arg(long, global = true, env = "REINS_SERVER", value_name = "HOST:PORT")]
    pub server: Option<String>,
    /// An API key or a JWT [default: the local mesh's admin key]
    #[arg(long, global = true, env = "REINS_API_KEY", hide_env_values = true, value_name = "KEY")]
    pub api_key: Option<String>,
    /// The CA of the gateway's certificate [default: the local mesh's, or the system's with --server]
    #[arg(long, global = true, env = "REINS_CA", value_name = "FILE")]
    pub ca: Option<PathBuf>,
    /// The name to expect in the gateway's certificate, as through a tunnel [default: the host]
    #[arg(long, global = true, env = "REINS_SERVER_NAME", value_name = "NAME")]
    pub server_name: Option<String>,
}

impl Context {
    pub fn home(&self) -> Result<Home> {
        let root = self.home.clone().or_else(|| Some(env::home_dir()?.join(".reins")));
        let root = root.ok_or_else(|| BadInput("this user has no home; set REINS_HOME".into()))?;
        Ok(Home::new(std::path::absolute(root)?))
    }

    /// The value for a request's `on_behalf_of`.
    pub fn on_behalf_of(&self) -> Option<OnBehalfOf> {
        Some(OnBehalfOf { user: self.user.clone()?, roles: self.user_role.clone() })
    }

    /// Connects to the gateway. The connection is cheap to clone, and heals itself.
    pub async fn connect(&self) -> Result<Connection> {
        // clap cannot check this when the two flags stand on either side of a command's name.
        if self.user.is_none() && !self.user_role.is_empty() {
            bail!(BadInput("--user-role needs --user".into()));
        }
        let Target { address, key, ca } = self.target()?;
        let bearer = Bearer::new(&key)?;
        let endpoint = endpoint(&address, self.server_name.as_deref(), ca.as_deref())?;
        let remedy = match (&self.server, &self.ca) {
            (Some(_), _) => "check --server and --ca",
            (None, Some(_)) => "check --ca, and that `reins up` runs",
            (None, None) => "start it with `reins up`",
        };
        match tokio::time::timeout(CONNECT_TIMEOUT, endpoint.connect()).await {
            Ok(Ok(channel)) => Ok(InterceptedService::new(channel, bearer)),
            Ok(Err(error)) => {
                let error = anyhow!(error);
                bail!("cannot reach the gateway at {address}: {}; {remedy}", error.root_cause())
            }
            Err(_) => bail!("the gateway at {address} does not answer; {remedy}"),
        }
    }

    fn target(&self) -> Result<Target> {
        if let Some(server) = &self.server {
            // The local admin key is never sent to a server that the user names.
            let missing = || BadInput("--server needs --api-key or REINS_API_KEY".into());
            let key = self.api_key.clone().ok_or_else(missing)?;
            return Ok(Target { address: server.clone(), key, ca: self.ca.clone() });
        }
        let home = self.home()?;
        let read = |path: PathBuf| match fs::read_to_string(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => bail!(
                "no mesh runs in {}; start one with `reins up`, or name a gateway with --server",
                home.root().display()
            ),
            other => other.with_context(|| format!("cannot read {}", path.display())),
        };
        Ok(Target {
            address: read(home.address())?.trim().to_owned(),
            key: self.api_key.clone().map_or_else(|| read(home.admin_key()), Ok)?,
            ca: Some(self.ca.clone().unwrap_or_else(|| home.ca())),
        })
    }
}

struct Target {
    address: String,
    key: String,
    ca: Option<PathBuf>,
}

fn endpoint(address: &str, name: Option<&str>, ca: Option<&Path>) -> Result<Endpoint, BadInput> {
    let authority = address.strip_prefix("https://").unwrap_or(address);
    if authority.contains("://") {
        return Err(BadInput(format!("the gateway speaks only TLS; write {address} as HOST:PORT")));
    }
    let endpoint = Endpoint::from_shared(format!("https://{authority}"))
        .map_err(|_| BadInput(format!("`{address}` is not an address; write it as HOST:PORT")))?;
    // An IPv6 host has brackets in a URL, and none in a certificate.
    let host = endpoint.uri().host().unwrap_or_default().trim_matches(['[', ']']);
    let tls = ClientTlsConfig::new().domain_name(name.unwrap_or(host));
    let tls = match ca {
        None => tls.with_native_roots(),
        Some(path) => {
            let unreadable = |error| format!("cannot read the CA {}: {error}", path.display());
            let pem = fs::read(path).map_err(|error| BadInput(unreadable(error)))?;
            tls.ca_certificate(Certificate::from_pem(pem))
        }
    };
    let endpoint = endpoint.tls_config(tls).map_err(|error| {
        let error = anyhow!(error);
        BadInput(format!("cannot set up TLS: {}; check --server and --ca", error.root_cause()))
    })?;
    Ok(endpoint.connect_timeout(CONNECT_TIMEOUT).http2_keep_alive_interval(Duration::from_secs(30)))
}

/// Adds the credential to each request.
#[derive(Clone)]
pub struct Bearer(AsciiMetadataValue);

impl Bearer {
    fn new(key: &str) -> Result<Self, BadInput> {
        let mut value: AsciiMetadataValue = format!("Bearer {}", key.trim())
            .parse()
            .map_err(|_| BadInput("the API key has characters that no key has".into()))?;
        value.set_sensitive(true);
        Ok(Self(value))
    }
}

impl Interceptor for Bearer {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        request.metadata_mut().insert("authorization", self.0.clone());
        Ok(request)
    }
}

/// Gathers the pages of a list, up to `limit` items. `page` takes a page token, and returns the
/// items and the next token.
pub async fn pages<T>(
    limit: usize,
    mut page: impl AsyncFnMut(String) -> Result<(Vec<T>, String), Status>,
) -> Result<Vec<T>, Status> {
    let (mut all, mut token) = page(String::new()).await?;
    while !token.is_empty() && all.len() < limit {
        let (items, next) = page(token).await?;
        all.extend(items);
        token = next;
    }
    all.truncate(limit);
    Ok(all)
}

/// Makes a call that is safe to repeat, so that a rate limit or a restart need not end a long upload.
pub async fn repeating<T, F>(call: impl FnMut() -> F) -> Result<T, Status>
where
    F: Future<Output = Result<Response<T>, Status>>,
{
    let pauses = ExponentialBuilder::new().with_min_delay(Duration::from_millis(500));
    let as_asked = |status: &Status, pause: Option<Duration>| {
        let asked = status.get_details_retry_info().and_then(|info| info.retry_delay);
        Some(asked.unwrap_or_default().clamp(pause?, Duration::from_secs(60)))
    };
    let response = call.retry(pauses.with_max_times(4)).when(is_transient).adjust(as_asked).await;
    Ok(response?.into_inner())
}
