//! Opening a session, over either transport and in either generation of the protocol.

use std::sync::Arc;
use std::time::Duration;

use reins_address::Consent;
use reins_proto::v1::execute_tool_response::Outcome;
use reins_proto::v1::{McpServer, McpTarget};
use reins_sandbox::{Pipes, Sandbox};
use rmcp::RoleClient;
use rmcp::model::{ClientCapabilities, ClientConfig, Implementation, ProtocolVersion};
use rmcp::service::{
    ClientCacheConfig, ClientInitializeError, ClientLifecycleMode, ClientServiceExt,
};
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::transport::streamable_http_client::{
    StreamableHttpClientTransportConfig, StreamableHttpError,
};
use rmcp::transport::{DynamicTransportError, StreamableHttpClientTransport, Transport};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::http::{HttpClient, MAX_MESSAGE_BYTES};
use super::session::{self, Service, Session};
use super::strict::Strict;
use super::table::Key;
use crate::client::{self, Clients, Connection};
use crate::{command, output};

/// Long enough for a launcher such as `npx` to fetch the server first.
const START_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a server that broke off the handshake gets to exit and say why.
const LAST_WORDS: Duration = Duration::from_secs(2);
/// Its last words become a warning on every run that could have used it.
const QUOTED_LINES: usize = 12;
/// The executor's own limit on calls is the one that counts.
const MAX_REQUESTS: usize = 1024;

pub async fn open(
    sandbox: Arc<Sandbox>,
    clients: Arc<Clients>,
    key: Key,
    target: McpTarget,
) -> Result<Arc<Session>, Outcome> {
    let (server, by_operator) = (target.server.unwrap_or_default(), target.applied_by_operator);
    let opening = async {
        let session = match server.url.is_empty() {
            true => local(&sandbox, key, &server, by_operator).await?,
            false => remote(&clients, &server, Consent::of(by_operator)).await?,
        };
        // The transport learns from the list which arguments the server wants in headers too.
        session.tools().await?;
        Ok(Arc::new(session))
    };
    let late =
        |_| Outcome::NotStarted(format!("the MCP server did not start in {START_TIMEOUT:?}"));
    timeout(START_TIMEOUT, opening).await.map_err(late)?
}

async fn local(
    sandbox: &Sandbox,
    key: Key,
    server: &McpServer,
    by_operator: bool,
) -> Result<Session, Outcome> {
    let program =
        command::program(&server.command, &server.env, server.sandbox.as_ref(), by_operator);
    let (mut process, Pipes { stdin, stdout, stderr }) = sandbox
        .spawn(&reins_sandbox::Program {
            tenant: key.tenant,
            user: key.user.unwrap_or_default(),
            ..program
        })
        .map_err(command::refusal)?;
    // The task owns the process, so aborting it kills the server.
    let mut watcher = AbortOnDropHandle::new(tokio::spawn(async move {
        let (exit, diagnostics) = tokio::join!(process.wait(), output::diagnostics(stderr));
        let lines: Vec<_> = diagnostics.lines().collect();
        let diagnostics = lines[lines.len().saturating_sub(QUOTED_LINES)..].join("\n");
        format!("the MCP server {}: {diagnostics}", exit.map_or("ended".into(), |e| e.to_string()))
    }));
    let transport =
        AsyncRwTransport::new_client(stdout, stdin).with_max_line_length(MAX_MESSAGE_BYTES);
    match handshake(transport).await {
        Ok(service) => Ok(Session::new(service, Some(watcher), server.no_effect_errors.clone())),
        Err(error) => Err(match timeout(LAST_WORDS, &mut watcher).await {
            Ok(Ok(ending)) => Outcome::NotStarted(ending),
            _ => failure(&error),
        }),
    }
}

async fn remote(
    clients: &Clients,
    server: &McpServer,
    consent: Consent,
) -> Result<Session, Outcome> {
    let (client, url) = clients.reaching(&server.url, consent, Connection::Pooled).await?;
    let headers = client::headers(&server.headers)?;
    let headers = headers.iter().map(|(name, value)| (name.clone(), value.clone())).collect();
    let config = StreamableHttpClientTransportConfig::with_uri(url.as_str())
        .custom_headers(headers)
        .max_concurrent_requests(MAX_REQUESTS)
        // That would send the failed request again.
        .reinit_on_expired_session(false);
    let transport = StreamableHttpClientTransport::with_client(HttpClient(client.clone()), config);
    let service = handshake(Strict(transport)).await.map_err(|error| failure(&error))?;
    Ok(Session::new(service, None, server.no_effect_errors.clone()))
}

async fn handshake(
    transport: impl Transport<RoleClient> + 'static,
) -> Result<Service, ClientInitializeError> {
    let lifecycle = ClientLifecycleMode::Auto {
        preferred_versions: vec![ProtocolVersion::LATEST],
        legacy_version: Some(ProtocolVersion::LATEST_WITH_INITIALIZE),
    };
    let reins = Implementation::new("reins", env!("CARGO_PKG_VERSION"));
    let client = ClientConfig::new(ClientCapabilities::default(), reins);
    let service = client.serve_with_lifecycle(transport, lifecycle).await?;
    // Listing doubles as a sign of life, so it must reach the server.
    service.set_response_cache_config(ClientCacheConfig::disabled()).await;
    Ok(service)
}

fn failure(error: &ClientInitializeError) -> Outcome {
    match error {
        ClientInitializeError::LegacyFallbackFailed { fallback, .. } => failure(fallback),
        ClientInitializeError::TransportError { error, .. } if refuses_credentials(error) => {
            Outcome::Error("the MCP server refused the credentials; check its `secret`".into())
        }
        ClientInitializeError::TransportError { error, .. } => match session::undelivered(error) {
            Outcome::Unknown(reason) => Outcome::NotStarted(reason),
            certain => certain,
        },
        _ => Outcome::NotStarted(format!("the MCP handshake failed: {error}")),
    }
}

fn refuses_credentials(error: &DynamicTransportError) -> bool {
    matches!(
        error.error.downcast_ref::<StreamableHttpError<reqwest::Error>>(),
        Some(StreamableHttpError::AuthRequired(_) | StreamableHttpError::InsufficientScope(_))
    )
}
