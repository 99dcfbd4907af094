//! Sessions with MCP servers: one for each tenant and server, opened on demand and anew after a
//! failure.

mod connect;
mod content;
mod session;
mod strict;

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use reins_mesh::error;
use reins_proto::v1::execute_tool_response::Outcome;
use reins_proto::v1::{Effect, ExecuteToolRequest, McpServer, McpTarget, ProvidedTool};
use reins_sandbox::Sandbox;
use tokio::time::Instant;
use tonic::{Code, Status};

use self::session::Session;
use crate::client::Clients;

const MAX_SESSIONS: usize = 256;
const IDLE_LIFETIME: Duration = Duration::from_secs(15 * 60);

/// Callers share one attempt to connect, which goes on if they stop waiting.
type Opening = Shared<BoxFuture<'static, Result<Arc<Session>, Outcome>>>;
type Slots = Mutex<HashMap<(String, String), Slot>>;

struct Slot {
    server: McpServer,
    session: Opening,
    used: Instant,
}

pub struct Servers {
    slots: Arc<Slots>,
    sandbox: Arc<Sandbox>,
    clients: Arc<Clients>,
}

impl Servers {
    pub fn new(sandbox: Arc<Sandbox>, clients: Arc<Clients>) -> Self {
        let slots = Arc::default();
        tokio::spawn(close_idle(Arc::downgrade(&slots)));
        Self { slots, sandbox, clients }
    }

    /// The server's tools as they are now.
    pub async fn tools(
        &self,
        tenant: &str,
        target: &McpTarget,
    ) -> Result<Vec<ProvidedTool>, Status> {
        let listed = self.probed(tenant, target).await.map_err(|failure| {
            let (Outcome::Output(reason)
            | Outcome::Error(reason)
            | Outcome::NotStarted(reason)
            | Outcome::Unknown(reason)
            | Outcome::Busy(reason)) = failure;
            error::status(Code::FailedPrecondition, "MCP_SERVER_FAILED", reason)
        })?;
        Ok(listed.1.into_iter().map(content::definition).collect())
    }

    /// A session over which to send `call`.
    pub async fn ready(
        &self,
        target: &McpTarget,
        call: &ExecuteToolRequest,
    ) -> Result<Arc<Session>, Outcome> {
        // A remote server's restart shows only when a request fails. That must not be a write,
        // whose outcome would then be in doubt.
        let remote = target.server.as_ref().is_some_and(|server| !server.url.is_empty());
        if remote && call.effect() != Effect::Read {
            return Ok(self.probed(&call.tenant, target).await?.0);
        }
        self.open(&call.tenant, target)?.await
    }

    /// A session that has just listed its tools. If the old one cannot, a new one is tried.
    async fn probed(
        &self,
        tenant: &str,
        target: &McpTarget,
    ) -> Result<(Arc<Session>, Vec<rmcp::model::Tool>), Outcome> {
        let attempt = async |session: Arc<Session>| Ok((session.clone(), session.tools().await?));
        match attempt(self.open(tenant, target)?.await?).await {
            Err(_) => attempt(self.open(tenant, target)?.await?).await,
            listed => listed,
        }
    }

    fn open(&self, tenant: &str, target: &McpTarget) -> Result<Opening, Outcome> {
        let server = target.server.clone().unwrap_or_default();
        let key = (tenant.to_owned(), target.name.clone());
        let mut slots = self.slots.lock();
        let full = slots.len() >= MAX_SESSIONS;
        match slots.get_mut(&key) {
            Some(slot) if slot.server == server && slot.is_usable() => {
                slot.used = Instant::now();
                return Ok(slot.session.clone());
            }
            None if full => {
                return Err(Outcome::Busy(format!("it has {MAX_SESSIONS} MCP sessions open")));
            }
            _ => {}
        }
        let opening = connect::open(self.sandbox.clone(), self.clients.clone(), server.clone());
        let session = tokio::spawn(opening)
            .map(|opened| opened.map_err(|error| Outcome::NotStarted(error.to_string()))?)
            .boxed()
            .shared();
        // Calls in progress keep a replaced session alive until they end.
        slots.insert(key, Slot { server, session: session.clone(), used: Instant::now() });
        Ok(session)
    }
}

impl Slot {
    fn is_usable(&self) -> bool {
        match self.session.clone().now_or_never() {
            None => true,
            Some(opened) => opened.is_ok_and(|session| session.is_alive()),
        }
    }
}

async fn close_idle(slots: Weak<Slots>) {
    loop {
        tokio::time::sleep(IDLE_LIFETIME / 10).await;
        let Some(slots) = slots.upgrade() else { return };
        slots.lock().retain(|_, slot| slot.used.elapsed() < IDLE_LIFETIME && slot.is_usable());
    }
}
