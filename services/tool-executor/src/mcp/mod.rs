//! Sessions with MCP servers, opened on demand and anew after a failure.
//!
//! A server may keep state in a session, such as a browser's cookies, so each user has their own.
//!
//! Reins speaks the protocol itself. The official SDK parses each message into one typed value, which
//! rounds long numbers and loses a whole list or result over one odd item. It also hides the HTTP
//! status that tells a refused write from one that may have happened.

mod connect;
mod content;
mod duplex;
mod events;
mod failure;
mod http;
mod listing;
mod message;
mod peer;
mod session;
mod stdio;
mod table;

use std::sync::{Arc, Weak};
use std::time::Duration;

use futures::FutureExt;
use parking_lot::Mutex;
use reins_proto::v1::execute_tool_response::Outcome;
use reins_proto::v1::{Effect, ExecuteToolRequest, McpTarget};
use reins_sandbox::Sandbox;
use tokio_util::task::TaskTracker;

use self::connect::Connector;
use self::listing::Listing;
pub use self::message::reason;
use self::session::Session;
use self::table::{Key, Opening, Table};
use crate::client::Clients;

const CLOSE_TIMEOUT: Duration = Duration::from_secs(4);
const IDLE_LIFETIME: Duration = Duration::from_secs(15 * 60);

pub struct Servers {
    table: Arc<Mutex<Table>>,
    connector: Connector,
}

impl Servers {
    pub fn new(sandbox: Arc<Sandbox>, clients: Arc<Clients>, max_processes: usize) -> Self {
        let table = Arc::new(Mutex::new(Table::new(max_processes)));
        tokio::spawn(close_idle(Arc::downgrade(&table)));
        Self { table, connector: Connector { sandbox, clients, processes: TaskTracker::new() } }
    }

    /// The server's tools as they are now. The session is no user's own, unless the token is.
    pub async fn tools(&self, tenant: &str, target: &McpTarget) -> Result<Arc<Listing>, Outcome> {
        let user = Some(target.user.clone()).filter(|user| !user.is_empty());
        let key = Key { tenant: tenant.to_owned(), server: target.name.clone(), user };
        let (_, listing) = self.probed(&key, target).await?;
        Ok(listing)
    }

    /// A session over which to send `call`.
    pub async fn ready(
        &self,
        target: &McpTarget,
        call: &ExecuteToolRequest,
    ) -> Result<Arc<Session>, Outcome> {
        let is_shared = target.server.as_ref().is_some_and(|server| server.shared);
        let user = (!is_shared).then(|| call.user.clone());
        let key = Key { tenant: call.tenant.clone(), server: target.name.clone(), user };
        // A remote server's restart shows only when a request fails. That must not be a write,
        // whose outcome would then be in doubt.
        if !is_local(target) && call.effect() != Effect::Read {
            return Ok(self.probed(&key, target).await?.0);
        }
        self.open(&key, target)?.await
    }

    /// Ends the sessions that are a user's own. A call in progress keeps its session until it ends.
    pub fn end_sessions(&self, tenant: &str, user: &str) {
        self.table.lock().remove_user(tenant, user);
    }

    /// Ends every session, and gives the local servers time to exit by themselves.
    pub async fn close(&self) {
        self.table.lock().clear();
        self.connector.processes.close();
        let _ = tokio::time::timeout(CLOSE_TIMEOUT, self.connector.processes.wait()).await;
    }

    /// A session that has just listed its tools. If the old one cannot, a new one is tried.
    async fn probed(
        &self,
        key: &Key,
        target: &McpTarget,
    ) -> Result<(Arc<Session>, Arc<Listing>), Outcome> {
        let attempt = async |session: Arc<Session>| Ok((session.clone(), session.tools().await?));
        match attempt(self.open(key, target)?.await?).await {
            refused @ Err(Outcome::Unauthorized(_)) => refused,
            Err(_) => attempt(self.open(key, target)?.await?).await,
            listed => listed,
        }
    }

    fn open(&self, key: &Key, target: &McpTarget) -> Result<Opening, Outcome> {
        self.table.lock().get_or_open(key, target, |token| {
            tokio::spawn(self.connector.clone().open(key.clone(), target.clone(), token))
                .map(|opened| opened.map_err(|error| Outcome::NotStarted(error.to_string()))?)
                .boxed()
                .shared()
        })
    }
}

/// Whether the server is a process on this machine.
fn is_local(target: &McpTarget) -> bool {
    target.server.as_ref().is_none_or(|server| server.url.is_empty())
}

async fn close_idle(table: Weak<Mutex<Table>>) {
    loop {
        tokio::time::sleep(IDLE_LIFETIME / 10).await;
        let Some(table) = table.upgrade() else { return };
        table.lock().remove_idle(IDLE_LIFETIME);
    }
}
