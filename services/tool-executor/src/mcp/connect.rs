//! Opening a session.

use std::sync::Arc;
use std::time::Duration;

use reins_address::Consent;
use reins_proto::v1::execute_tool_response::Outcome;
use reins_proto::v1::{McpServer, McpTarget};
use reins_sandbox::{Program, Sandbox};
use tokio::time::timeout;
use tokio_util::task::TaskTracker;

use super::http::{Http, Token};
use super::message::Failure;
use super::peer::{Peer, Transport};
use super::session::Session;
use super::stdio;
use super::table::Key;
use crate::client::{self, Clients, Connection};
use crate::command;

/// Long enough for a launcher such as `npx` to fetch the server first.
const START_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a server of the older transport gets to say where its messages go.
const ENDPOINT_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct Connector {
    pub sandbox: Arc<Sandbox>,
    pub clients: Arc<Clients>,
    /// A task for each local server, which ends when its process has.
    pub processes: TaskTracker,
}

impl Connector {
    pub async fn open(
        self,
        key: Key,
        target: McpTarget,
        token: Token,
    ) -> Result<Arc<Session>, Outcome> {
        let by_operator = target.applied_by_operator();
        let server = target.server.unwrap_or_default();
        let opening = async {
            let peer = match server.url.is_empty() {
                true => Peer::greet(self.start(key, &server, by_operator)?).await,
                false => {
                    greet_remote(self.http(&server, Consent::of(by_operator), token).await?).await
                }
            };
            let session = Session::new(peer.map_err(refusal)?, server.no_effect_errors.clone());
            // The list says which arguments the server wants in headers too.
            session.tools().await?;
            Ok(Arc::new(session))
        };
        let late =
            |_| Outcome::NotStarted(format!("the MCP server did not start in {START_TIMEOUT:?}"));
        timeout(START_TIMEOUT, opening).await.map_err(late)?
    }

    fn start(&self, key: Key, server: &McpServer, by_operator: bool) -> Result<Transport, Outcome> {
        let program =
            command::program(&server.command, &server.env, server.sandbox.as_ref(), by_operator);
        let program = Program { tenant: key.tenant, user: key.user.unwrap_or_default(), ..program };
        let (process, pipes) = self.sandbox.spawn(&program).map_err(command::refusal)?;
        Ok(Transport::Duplex(stdio::connect(process, pipes, &self.processes)))
    }

    /// Makes a fresh transport each time that it is called.
    async fn http(
        &self,
        server: &McpServer,
        consent: Consent,
        token: Token,
    ) -> Result<impl Fn() -> Http + use<>, Outcome> {
        let (client, url) = self.clients.reaching(&server.url, consent, Connection::Pooled).await?;
        let (client, headers) = (client.clone(), client::headers(&server.headers)?);
        Ok(move || Http::new(client.clone(), url.clone(), headers.clone(), token.clone()))
    }
}

async fn greet_remote(http: impl Fn() -> Http) -> Result<Peer, Failure> {
    match Peer::greet(Transport::Http(http())).await {
        // The older transport takes no POST at the server's own URL.
        Err(refusal @ Failure::Status { status: 400 | 404 | 405, .. }) => {
            match timeout(ENDPOINT_TIMEOUT, http().into_event_stream()).await {
                Ok(Some(stream)) => Peer::greet(Transport::Duplex(stream)).await,
                _ => Err(refusal),
            }
        }
        greeted => greeted,
    }
}

fn refusal(failure: Failure) -> Outcome {
    match failure {
        _ if let Some(refused) = failure.unauthorized() => refused,
        Failure::Lost(Outcome::Unknown(reason)) => Outcome::NotStarted(reason),
        Failure::Lost(certain) => certain,
        _ => Outcome::NotStarted(format!("the MCP handshake failed: {}", failure.into_words())),
    }
}
