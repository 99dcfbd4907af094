//! One SQL interface over SQLite and PostgreSQL, with group commit.
//!
//! There are no interactive transactions. A writer reads what it needs, then commits a [`Batch`]
//! whose guards fail if the world has changed. That lets batches from many tasks share one
//! transaction and one sync, and no lock is ever held while application code runs.
//!
//! # Portable SQL
//!
//! - Parameters are `$1`, `$2`, and so on. `{now}` is the database's clock, in Unix milliseconds.
//! - `{incarnation}` is a text that changes whenever commits may have been lost under a running
//!   process: when the server restarts or fails over, or the tables are restored. Numbers such as
//!   sequences can then be used twice, so a cache that relies on them holds for one incarnation.
//! - `{session}` is a number for the connection that runs the statement, and `{sessions}` selects
//!   those of all open connections. On SQLite every connection has the same, and it is always open.
//! - Columns are `TEXT`, `BIGINT`, `DOUBLE PRECISION`, `BOOLEAN` or `BLOB`. Text sorts by bytes and
//!   cannot hold NUL, so users' content belongs in a `BLOB`. `WITHOUT ROWID` is allowed.
//! - `ON CONFLICT`, `RETURNING`, partial indexes and row values work on both databases.
//! - PostgreSQL needs `CAST(SUM(x) AS BIGINT)`, and a `CAST` on a parameter whose type it cannot
//!   infer. It reserves the column name `user`.

mod batch;
mod error;
mod group;
mod migration;
mod pool;
mod postgres;
mod queue;
mod sqlite;
mod stamp;
pub mod testing;
mod value;

use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use reins_fair::Flow;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep};

use crate::batch::Statement;
pub use crate::batch::{Batch, Sql};
pub use crate::error::{Error, Result};
use crate::group::{Job, Outcome};
pub use crate::migration::Migrations;
pub use crate::postgres::Broadcast;
pub use crate::queue::Queue;
pub use crate::value::{FromValue, Row, Value, placeholders};

/// Batches that may arrive during one transaction before `commit` itself waits.
const QUEUE: usize = 32_768;
/// How long a batch is tried again while another session holds one of its rows.
const LOCK_WAIT: Duration = Duration::from_secs(20);

/// A cheap handle to one service's database.
#[derive(Clone)]
pub struct Db {
    readers: Arc<Readers>,
    writer: mpsc::Sender<Job>,
}

enum Readers {
    Sqlite(sqlite::Readers),
    Postgres(postgres::Readers),
}

impl Db {
    /// Opens a `postgres://` URL or a SQLite path, and brings it up to date.
    ///
    /// On PostgreSQL the tables live in `schema`. Replicas may call this at the same time.
    pub fn open<'a>(
        url: &'a str,
        schema: &'a str,
        migrations: &'a [Migrations],
    ) -> BoxFuture<'a, Result<Self>> {
        Box::pin(async move {
            let (writer, jobs) = mpsc::channel(QUEUE);
            let readers = if is_postgres(url) {
                Readers::Postgres(postgres::open(url, schema, migrations, jobs).await?)
            } else {
                let path = url.strip_prefix("sqlite:").unwrap_or(url);
                Readers::Sqlite(sqlite::open(path.as_ref(), migrations, jobs).await?)
            };
            Ok(Self { readers: Arc::new(readers), writer })
        })
    }

    /// Reads rows. It sees every commit that has been acknowledged, on any replica.
    pub async fn query(&self, sql: impl Into<Sql>, params: Vec<Value>) -> Result<Vec<Row>> {
        let statement = Statement { sql: sql.into(), params, required: false };
        statement.check()?;
        self.read(statement).await
    }

    /// Boxed, or the future of whatever reads would have room for a log-in to PostgreSQL.
    fn read(&self, statement: Statement) -> BoxFuture<'_, Result<Vec<Row>>> {
        match &*self.readers {
            Readers::Sqlite(readers) => Box::pin(readers.query(statement)),
            Readers::Postgres(readers) => Box::pin(readers.query(statement)),
        }
    }

    /// Reads the first row, if there is one.
    pub async fn first(&self, sql: impl Into<Sql>, params: Vec<Value>) -> Result<Option<Row>> {
        Ok(self.query(sql, params).await?.into_iter().next())
    }

    /// Commits a batch as a whole or not at all, and returns the rows of its `RETURNING` clauses.
    ///
    /// Success means synced to disk. Dropping the future does not withdraw a queued batch, and
    /// after [`Error::Unavailable`] it may or may not have been committed.
    pub async fn commit(&self, mut batch: Batch) -> Result<Vec<Row>> {
        if batch.is_empty() {
            return Ok(Vec::new());
        }
        batch.statements.iter().try_for_each(Statement::check)?;
        let stopped = || Error::Unavailable("the writer has stopped".into());
        let (flow, start) = (Flow::current(), Instant::now());
        while start.elapsed() < LOCK_WAIT {
            let (reply, outcome) = oneshot::channel();
            self.writer.send(Job { flow, batch, reply }).await.map_err(|_| stopped())?;
            batch = match outcome.await.map_err(|_| stopped())? {
                Outcome::Done(result) => return result,
                Outcome::Blocked(batch) => batch,
            };
            // Each try holds up the other batches for a moment, so tries become rarer.
            sleep(start.elapsed().min(Duration::from_secs(4))).await;
        }
        Err(Error::Unavailable("another session has locked a row for too long".into()))
    }

    /// Commits one statement.
    pub async fn execute(&self, sql: impl Into<Sql>, params: Vec<Value>) -> Result<Vec<Row>> {
        let mut batch = Batch::new();
        batch.execute(sql, params);
        self.commit(batch).await
    }

    /// Whether the database answers and takes writes. It is known without asking.
    pub fn is_available(&self) -> bool {
        match &*self.readers {
            Readers::Sqlite(_) => true,
            Readers::Postgres(readers) => readers.is_available(),
        }
    }

    /// The way to the service's other replicas, if the database can have any.
    pub fn broadcast(&self) -> Option<Broadcast> {
        match &*self.readers {
            Readers::Sqlite(_) => None,
            Readers::Postgres(readers) => Some(readers.broadcast()),
        }
    }

    /// Whether replicas can share the database.
    pub fn is_shared(&self) -> bool {
        matches!(*self.readers, Readers::Postgres(_))
    }

    /// The present value of `{incarnation}`.
    pub async fn incarnation(&self) -> Result<String> {
        self.query("SELECT {incarnation}", Vec::new()).await?[0].get(0)
    }

    /// Names the place that holds the data. It survives a clean restart, and differs in a copy: a
    /// restored backup or a promoted standby. It also changes when PostgreSQL crashes.
    pub async fn storage_id(&self) -> Result<String> {
        match &*self.readers {
            Readers::Sqlite(readers) => readers.storage_id().await,
            Readers::Postgres(_) => self.commit(postgres::storage_id()).await?[0].get(0),
        }
    }

    /// Prepares for a clean stop. On SQLite this empties the log, which holds deleted content.
    pub async fn close(&self) -> Result<()> {
        match &*self.readers {
            Readers::Sqlite(readers) => readers.close().await,
            Readers::Postgres(_) => Ok(()),
        }
    }
}

/// Whether `url` names a PostgreSQL server, and not a SQLite file.
pub fn is_postgres(url: &str) -> bool {
    url.starts_with("postgres://") || url.starts_with("postgresql://")
}
