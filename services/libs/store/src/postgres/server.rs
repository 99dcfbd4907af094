//! Connections to the primary server, and the watch on whether it still is one.
//!
//! After a failover, an old connection may lead to a server that is frozen or read-only. One
//! connection therefore asks once a second. When it gets no good answer, all are closed, and new
//! ones go wherever the URL leads by then.

use std::collections::HashMap;
use std::future::poll_fn;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures::TryStreamExt;
use parking_lot::Mutex;
use tokio::sync::broadcast;
use tokio::time::{sleep, timeout};
use tokio_postgres::config::{LoadBalanceHosts, TargetSessionAttrs};
use tokio_postgres::{AsyncMessage, Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::batch::Statement;
use crate::{Error, Result, Row, Sql};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// For trying each of the URL's hosts, and logging in.
const LOG_IN_TIMEOUT: Duration = Duration::from_secs(5);
const CHECK_EVERY: Duration = Duration::from_secs(1);
const CHECK_TIMEOUT: Duration = Duration::from_secs(4);
/// Prepared statements that a connection keeps before it starts afresh.
const MAX_PREPARED: usize = 256;

const PLACEHOLDERS: [(&str, &str); 4] = [
    ("{now}", "CAST(extract(epoch FROM statement_timestamp()) * 1000 AS BIGINT)"),
    // When the server started, and which table of versions it has. A restore creates that anew.
    (
        "{incarnation}",
        "concat(extract(epoch FROM pg_postmaster_start_time()), '/', \
         CAST(CAST('migrations' AS regclass) AS oid))",
    ),
    ("{session}", "pg_backend_pid()"),
    ("{sessions}", "SELECT pid FROM pg_stat_get_activity(NULL)"),
];

/// A frozen replica must not hold its row locks for longer than its lease, and a commit must be on
/// disk before it is acknowledged.
const SESSION: &str = "SET idle_in_transaction_session_timeout = '3s';
    SELECT set_config('synchronous_commit', 'on', false)
    WHERE current_setting('synchronous_commit') = 'off'";

pub(super) struct Server {
    config: Config,
    tls: MakeRustlsConnect,
    pub schema: String,
    /// Cancelling it closes every connection that is open.
    generation: Mutex<CancellationToken>,
    is_available: AtomicBool,
    /// The connection that checks the server. It also carries broadcasts.
    pub watcher: Mutex<Option<Arc<Connection>>>,
    pub notifications: broadcast::Sender<String>,
}

/// Dropping it closes it, even in the middle of a query.
pub(super) struct Connection {
    pub client: Client,
    prepared: HashMap<Sql, tokio_postgres::Statement>,
    _open: DropGuard,
}

impl Server {
    pub fn new(url: &str, schema: &str) -> Result<Self> {
        let (mut config, tls) = super::url::parse(url)?;
        config
            .application_name(schema)
            .target_session_attrs(TargetSessionAttrs::ReadWrite)
            // Otherwise a frozen host at the head of the list would hide the others for good.
            .load_balance_hosts(LoadBalanceHosts::Random)
            .connect_timeout(CONNECT_TIMEOUT)
            .tcp_user_timeout(Duration::from_secs(15))
            .keepalives_idle(Duration::from_secs(15));
        let (generation, watcher) = Default::default();
        let (schema, notifications) = (schema.to_owned(), broadcast::Sender::new(4096));
        Ok(Self {
            config,
            tls: tls.connector()?,
            schema,
            generation,
            is_available: true.into(),
            watcher,
            notifications,
        })
    }

    pub fn is_available(&self) -> bool {
        self.is_available.load(Ordering::Relaxed)
    }

    /// A connection to the primary, which has run `settings`.
    pub async fn connect(&self, settings: &str) -> Result<Connection> {
        let log_in = async {
            let connection = self.open().await?;
            let setup = format!("SET search_path = \"{}\"; {SESSION}; {settings}", self.schema);
            connection.client.batch_execute(&setup).await?;
            Ok(connection)
        };
        within(LOG_IN_TIMEOUT, "logging in", log_in).await
    }

    async fn open(&self) -> Result<Connection> {
        let (client, mut socket) = self.config.connect(self.tls.clone()).await?;
        let (open, notifications) =
            (self.generation.lock().child_token(), self.notifications.clone());
        tokio::spawn(open.clone().run_until_cancelled_owned(async move {
            while let Some(Ok(message)) = poll_fn(|context| socket.poll_message(context)).await {
                if let AsyncMessage::Notification(received) = message {
                    let _ = notifications.send(received.payload().to_owned());
                }
            }
        }));
        Ok(Connection { client, prepared: HashMap::new(), _open: open.drop_guard() })
    }

    /// A pooler in transaction mode lends a session to one client after another, with its
    /// `search_path`, so a service could come to use another's tables. It shows in that two
    /// connections do not each keep a server process of their own.
    pub async fn refuse_shared_sessions(&self) -> Result<()> {
        let check = async {
            let (pair, mut processes) = ([self.open().await?, self.open().await?], Vec::new());
            for connection in pair.iter().cycle().take(8) {
                let row = connection.client.query_typed_one("SELECT pg_backend_pid()", &[]).await?;
                processes.push(row.try_get::<_, i32>(0)?);
            }
            if processes[0] != processes[1] && processes.chunks(2).all(|it| it == &processes[..2]) {
                return Ok(());
            }
            let problem = "the database is behind a pooler in transaction mode; use session mode, or connect directly";
            Err(Error::Invalid(problem.into()))
        };
        within(LOG_IN_TIMEOUT, "logging in", check).await
    }

    /// Checks the server for as long as anyone uses it.
    pub async fn watch(server: Weak<Self>) {
        while let Some(server) = server.upgrade() {
            let open = server.watcher.lock().clone().filter(|it| !it.client.is_closed());
            let was_connected = open.is_some();
            let outcome = within(CHECK_TIMEOUT, "a check", server.check(open)).await;
            server.is_available.store(outcome.is_ok(), Ordering::Relaxed);
            if let (Err(error), true) = (outcome, was_connected) {
                tracing::warn!(%error, "closing all connections to the database");
                std::mem::take(&mut *server.generation.lock()).cancel();
            }
            drop(server);
            sleep(CHECK_EVERY).await;
        }
    }

    async fn check(&self, open: Option<Arc<Connection>>) -> Result<()> {
        let Some(watcher) = open else {
            let listen = format!("SET synchronous_commit = off; LISTEN \"{}\"", self.schema);
            let watcher = Arc::new(self.connect(&listen).await?);
            *self.watcher.lock() = Some(watcher);
            return Ok(());
        };
        let row = watcher.client.query_typed_one("SHOW transaction_read_only", &[]).await?;
        match row.try_get(0)? {
            "off" => Ok(()),
            _ => Err(Error::Unavailable("it is read-only".into())),
        }
    }
}

pub(super) async fn within<T>(
    limit: Duration,
    what: &str,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    timeout(limit, work)
        .await
        .map_err(|_| Error::Unavailable(format!("{what} took over {limit:?}")))?
}

impl Connection {
    pub async fn prepare(&mut self, sql: &Sql) -> Result<tokio_postgres::Statement> {
        if let Some(prepared) = self.prepared.get(sql) {
            return Ok(prepared.clone());
        }
        if self.prepared.len() >= MAX_PREPARED {
            self.prepared.clear();
        }
        let text =
            PLACEHOLDERS.iter().fold(sql.to_string(), |sql, (name, text)| sql.replace(name, text));
        let prepared = self.client.prepare(&text).await?;
        self.prepared.insert(sql.clone(), prepared.clone());
        Ok(prepared)
    }

    /// The rows that a statement returns, and how many it touched.
    pub async fn run(
        &self,
        prepared: &tokio_postgres::Statement,
        statement: &Statement,
    ) -> Result<(Vec<Row>, u64), tokio_postgres::Error> {
        let mut found = std::pin::pin!(self.client.query_raw(prepared, &statement.params).await?);
        let mut rows = Vec::new();
        while let Some(row) = found.try_next().await? {
            let values = (0..row.len()).map(|column| row.try_get(column));
            rows.push(Row(values.collect::<Result<_, _>>()?));
        }
        Ok((rows, found.rows_affected().unwrap_or(0)))
    }
}
