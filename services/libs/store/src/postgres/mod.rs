//! PostgreSQL: one pipelined connection that writes, and a pool that reads.

mod broadcast;
mod convert;
mod server;
mod tls;
mod url;

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::{join, join_all};
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_postgres::Client;
use tokio_postgres::error::SqlState;

pub use self::broadcast::Broadcast;
use self::server::{Connection, Server, within};
use crate::batch::Statement;
use crate::group::{self, Abort, Job, Writer};
use crate::migration::CREATE_VERSIONS;
use crate::pool::Pool;
use crate::{Batch, Error, Migrations, Result, Row};

/// Standbys and physical backups have an unlogged table without its rows.
const CREATE_STORAGE: &str =
    "CREATE UNLOGGED TABLE IF NOT EXISTS storage (one BIGINT PRIMARY KEY, id TEXT, writer BIGINT)";

/// The server stops a slow query. The client's own deadline is for a server that cannot.
const READER: &str = "SET statement_timeout = '30s'";
const DEADLINE: Duration = Duration::from_secs(35);
/// All of a replica's commits wait while one of them waits for a lock. So that one is soon taken out
/// of its group and tried again later, which also breaks any circle of waits between replicas.
const WRITER: &str = "SET statement_timeout = '30s'; SET lock_timeout = '200ms'";
/// Many batches may need the same row. So once one has met a lock, the next ones hardly wait at all.
const BEGIN_IN_HASTE: &str = "BEGIN; SET LOCAL lock_timeout = '5ms'";
const HASTE: Duration = Duration::from_secs(5);

pub(crate) struct Readers {
    server: Arc<Server>,
    pool: Pool<Connection>,
}

struct Pipeline {
    server: Arc<Server>,
    connection: Option<Connection>,
    blocked_at: Option<Instant>,
}

pub(crate) async fn open(
    url: &str,
    schema: &str,
    migrations: &[Migrations],
    jobs: mpsc::Receiver<Job>,
) -> Result<Readers> {
    let server = Arc::new(Server::new(url, schema)?);
    server.refuse_shared_sessions().await?;
    let mut connection = server.connect("").await?;
    migrate(&mut connection.client, schema, migrations).await?;
    connection.client.batch_execute(WRITER).await?;
    let pipeline =
        Pipeline { server: server.clone(), connection: Some(connection), blocked_at: None };
    tokio::spawn(group::serve(pipeline, jobs));
    tokio::spawn(Server::watch(Arc::downgrade(&server)));
    Ok(Readers { server, pool: Pool::new() })
}

async fn migrate(client: &mut Client, schema: &str, migrations: &[Migrations]) -> Result<()> {
    let transaction = client.transaction().await?;
    transaction.execute("SELECT pg_advisory_xact_lock(hashtext($1))", &[&schema]).await?;
    // Asked first, because even `IF NOT EXISTS` needs the right to create schemas.
    if transaction.execute("SELECT FROM pg_namespace WHERE nspname = $1", &[&schema]).await? == 0 {
        transaction.batch_execute(&format!("CREATE SCHEMA \"{schema}\"")).await?;
    }
    transaction.batch_execute(CREATE_VERSIONS).await?;
    transaction.batch_execute(CREATE_STORAGE).await?;
    for component in migrations {
        let version = transaction.query_one(&component.version_query(), &[]).await?.try_get(0)?;
        let script = (component.script_from(version)?)
            .replace(" BLOB", " BYTEA")
            .replace(" TEXT", " TEXT COLLATE \"C\"")
            .replace(" WITHOUT ROWID", "");
        transaction.batch_execute(&script).await?;
    }
    Ok(transaction.commit().await?)
}

/// Returns the storage's id. A dump does keep the row, but another transaction then writes it.
pub(crate) fn storage_id() -> Batch {
    let statements = [
        "DELETE FROM storage WHERE CAST(xmin AS TEXT) <> CAST(writer % 4294967296 AS TEXT)",
        "INSERT INTO storage VALUES (1, clock_timestamp(), txid_current()) ON CONFLICT DO NOTHING",
        "SELECT id FROM storage",
    ];
    let mut batch = Batch::new();
    for sql in statements {
        batch.execute(sql, Vec::new());
    }
    batch
}

impl Readers {
    pub async fn query(&self, statement: Statement) -> Result<Vec<Row>> {
        let (slot, idle) = self.pool.take().await;
        let query = async {
            let mut connection = match idle {
                Some(connection) if !connection.client.is_closed() => connection,
                _ => self.server.connect(READER).await?,
            };
            let prepared = connection.prepare(&statement.sql).await?;
            let (rows, _) = connection.run(&prepared, &statement).await?;
            self.pool.put_back(connection);
            drop(slot);
            Ok(rows)
        };
        within(DEADLINE, "a query", query).await
    }

    pub fn is_available(&self) -> bool {
        self.server.is_available()
    }

    pub fn broadcast(&self) -> Broadcast {
        Broadcast(self.server.clone())
    }
}

impl Writer for Pipeline {
    async fn transact(&mut self, jobs: &[Job]) -> Result<Vec<Vec<Row>>, Abort> {
        let mut connection = match self.connection.take() {
            Some(connection) if !connection.client.is_closed() => connection,
            _ => self.server.connect(WRITER).await.map_err(Abort::All)?,
        };
        let is_in_haste = self.blocked_at.is_some_and(|at| at.elapsed() < HASTE);
        let begin = if is_in_haste { BEGIN_IN_HASTE } else { "BEGIN" };
        let late = |_| Abort::All(Error::Unavailable(format!("a commit took over {DEADLINE:?}")));
        let outcome =
            timeout(DEADLINE, transact(&mut connection, begin, jobs)).await.map_err(late)?;
        if !is_in_haste && matches!(outcome, Err(Abort::Blocked(_))) {
            self.blocked_at = Some(Instant::now());
        }
        // A server that has refused, as a standby does, may no longer be the one that the URL names.
        if !matches!(outcome, Err(Abort::All(_))) {
            self.connection = Some(connection);
        }
        outcome
    }
}

async fn transact(
    connection: &mut Connection,
    begin: &str,
    jobs: &[Job],
) -> Result<Vec<Vec<Row>>, Abort> {
    let mut steps = Vec::new();
    for (index, job) in jobs.iter().enumerate() {
        for statement in &job.batch.statements {
            let prepared = connection.prepare(&statement.sql).await;
            steps.push((index, prepared.map_err(|error| Abort::at(index, error))?, statement));
        }
    }

    let failed = |error: tokio_postgres::Error| Abort::All(error.into());
    // Futures that are polled together are sent together, in order: one round trip.
    let sent = steps.iter().map(|(_, prepared, step)| connection.run(prepared, step));
    let (begun, outcomes) = join(connection.client.batch_execute(begin), join_all(sent)).await;
    begun.map_err(failed)?;

    let mut results = vec![Vec::new(); jobs.len()];
    for ((index, _, statement), outcome) in steps.iter().zip(outcomes) {
        let abort = match outcome {
            Ok((_, 0)) if statement.required => Abort::Batch(*index, Error::Conflict),
            Ok((rows, _)) => {
                results[*index].extend(rows);
                continue;
            }
            Err(error) if is_blocked(&error) => Abort::Blocked(*index),
            Err(error) => Abort::at(*index, error.into()),
        };
        connection.client.batch_execute("ROLLBACK").await.map_err(failed)?;
        return Err(abort);
    }
    connection.client.batch_execute("COMMIT").await.map_err(failed)?;
    Ok(results)
}

fn is_blocked(error: &tokio_postgres::Error) -> bool {
    matches!(error.code(), Some(&SqlState::LOCK_NOT_AVAILABLE | &SqlState::T_R_DEADLOCK_DETECTED))
}
