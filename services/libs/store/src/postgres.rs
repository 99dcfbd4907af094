//! PostgreSQL: one pipelined connection that writes, and a pool that reads.

use std::collections::HashMap;
use std::error::Error as StdError;
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use futures::TryStreamExt;
use futures::future::{join, join_all};
use tokio::sync::mpsc;
use tokio_postgres::error::SqlState;

use tokio_postgres::types::{FromSql, IsNull, ToSql, Type, to_sql_checked};
use tokio_postgres::{Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::batch::Statement;
use crate::group::{self, Abort, Job, Writer};
use crate::migration::CREATE_VERSIONS;
use crate::pool::Pool;
use crate::{Batch, Error, Migrations, Result, Row, Sql, Value, postgres_tls};

const NOW: &str = "CAST(extract(epoch FROM statement_timestamp()) * 1000 AS BIGINT)";

/// When the server started, and which table of versions it has. A restore creates that anew.
const INCARNATION: &str = "concat(extract(epoch FROM pg_postmaster_start_time()), '/', \
                           CAST(CAST('migrations' AS regclass) AS oid))";

/// A frozen replica must not hold its row locks for longer than its lease, and a commit must be on
/// disk before it is acknowledged.
const SESSION: &str = "SET idle_in_transaction_session_timeout = '3s';
    SELECT set_config('synchronous_commit', 'on', false)
    WHERE current_setting('synchronous_commit') = 'off'";

/// Standbys and physical backups have an unlogged table without its rows.
const CREATE_STORAGE: &str =
    "CREATE UNLOGGED TABLE IF NOT EXISTS storage (one BIGINT PRIMARY KEY, id TEXT, writer BIGINT)";

/// Prepared statements that a connection keeps before it starts afresh.
const MAX_PREPARED: usize = 256;

/// How often a transaction that the server chose to abort is run again.
const DEADLOCK_RETRIES: usize = 5;

struct Server {
    config: Config,
    tls: MakeRustlsConnect,
    schema: String,
}

struct Connection {
    client: Client,
    prepared: HashMap<Sql, tokio_postgres::Statement>,
}

pub(crate) struct Readers {
    server: Arc<Server>,
    pool: Pool<Connection>,
}

struct Pipeline {
    server: Arc<Server>,
    connection: Connection,
}

pub(crate) async fn open(
    url: &str,
    schema: &str,
    migrations: &[Migrations],
    jobs: mpsc::Receiver<Job>,
) -> Result<Readers> {
    let (mut config, tls) = postgres_tls::configure(url)?;
    config
        .application_name(schema)
        .connect_timeout(Duration::from_secs(5))
        .tcp_user_timeout(Duration::from_secs(15))
        .keepalives_idle(Duration::from_secs(15));
    let server = Arc::new(Server { config, tls, schema: schema.to_owned() });
    let mut connection = server.connect().await?;
    migrate(&mut connection.client, schema, migrations).await?;
    tokio::spawn(group::serve(Pipeline { server: server.clone(), connection }, jobs));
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

impl Server {
    async fn connect(&self) -> Result<Connection> {
        let (client, socket) = self.config.connect(self.tls.clone()).await?;
        tokio::spawn(socket);
        client.batch_execute(&format!("SET search_path = \"{}\"; {SESSION}", self.schema)).await?;
        Ok(Connection { client, prepared: HashMap::new() })
    }
}

impl Readers {
    pub async fn query(&self, statement: &Statement) -> Result<Vec<Row>> {
        let (_slot, idle) = self.pool.take().await;
        let mut connection = match idle {
            Some(connection) if !connection.client.is_closed() => connection,
            _ => self.server.connect().await?,
        };
        let prepared = connection.prepare(&statement.sql).await?;
        let (rows, _) = connection.run(&prepared, statement).await?;
        self.pool.put_back(connection);
        Ok(rows)
    }
}

impl Writer for Pipeline {
    async fn transact(&mut self, jobs: &[Job]) -> Result<Vec<Vec<Row>>, Abort> {
        if self.connection.client.is_closed() {
            self.connection = self.server.connect().await.map_err(Abort::All)?;
        }
        let mut steps = Vec::new();
        for (index, job) in jobs.iter().enumerate() {
            for statement in &job.batch.statements {
                let prepared = self.connection.prepare(&statement.sql).await;
                steps.push((index, prepared.map_err(|error| Abort::at(index, error))?, statement));
            }
        }

        let connection = &self.connection;
        let failed = |error: tokio_postgres::Error| Abort::All(error.into());
        'attempt: for _ in 0..DEADLOCK_RETRIES {
            // Futures that are polled together are sent together, in order: one round trip.
            let sent = steps.iter().map(|(_, prepared, step)| connection.run(prepared, step));
            let (begun, outcomes) =
                join(connection.client.batch_execute("BEGIN"), join_all(sent)).await;
            begun.map_err(failed)?;

            let mut results = vec![Vec::new(); jobs.len()];
            for ((index, _, statement), outcome) in steps.iter().zip(outcomes) {
                let error = match outcome {
                    Ok((_, 0)) if statement.required => Some(Error::Conflict),
                    Ok((rows, _)) => {
                        results[*index].extend(rows);
                        continue;
                    }
                    Err(error) if error.code() == Some(&SqlState::T_R_DEADLOCK_DETECTED) => None,
                    Err(error) => Some(error.into()),
                };
                connection.client.batch_execute("ROLLBACK").await.map_err(failed)?;
                match error {
                    Some(error) => return Err(Abort::at(*index, error)),
                    None => continue 'attempt,
                }
            }
            connection.client.batch_execute("COMMIT").await.map_err(failed)?;
            return Ok(results);
        }
        Err(Abort::All(Error::Unavailable("transactions keep deadlocking".into())))
    }
}

impl Connection {
    async fn prepare(&mut self, sql: &Sql) -> Result<tokio_postgres::Statement> {
        if let Some(prepared) = self.prepared.get(sql) {
            return Ok(prepared.clone());
        }
        if self.prepared.len() >= MAX_PREPARED {
            self.prepared.clear();
        }
        let text = sql.replace("{now}", NOW).replace("{incarnation}", INCARNATION);
        let prepared = self.client.prepare(&text).await?;
        self.prepared.insert(sql.clone(), prepared.clone());
        Ok(prepared)
    }

    /// The rows that a statement returns, and how many it touched.
    async fn run(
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

type Converted<T> = Result<T, Box<dyn StdError + Sync + Send>>;

impl ToSql for Value {
    fn to_sql(&self, column: &Type, out: &mut BytesMut) -> Converted<IsNull> {
        match (self, column) {
            (Self::Null, _) => Ok(IsNull::Yes),
            (Self::Integer(n), &Type::BOOL) => (*n != 0).to_sql(column, out),
            (Self::Integer(n), &Type::INT4) => i32::try_from(*n)?.to_sql(column, out),
            (Self::Integer(n), &Type::FLOAT8) => (*n as f64).to_sql(column, out),
            (Self::Integer(n), _) => n.to_sql_checked(column, out),
            (Self::Real(x), _) => x.to_sql_checked(column, out),
            (Self::Text(text), _) => text.to_sql_checked(column, out),
            (Self::Blob(bytes), _) => bytes.to_sql_checked(column, out),
        }
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

impl<'a> FromSql<'a> for Value {
    fn from_sql(column: &Type, raw: &'a [u8]) -> Converted<Self> {
        Ok(match *column {
            Type::BOOL => bool::from_sql(column, raw)?.into(),
            Type::INT4 => i32::from_sql(column, raw)?.into(),
            Type::INT8 => i64::from_sql(column, raw)?.into(),
            Type::FLOAT8 => f64::from_sql(column, raw)?.into(),
            Type::TEXT => String::from_sql(column, raw)?.into(),
            Type::BYTEA => raw.into(),
            _ => return Err(format!("the type {column} is not portable; cast it").into()),
        })
    }

    fn from_sql_null(_: &Type) -> Converted<Self> {
        Ok(Self::Null)
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        let Some(refusal) = error.as_db_error() else {
            return match error.source() {
                Some(cause) if cause.is::<std::io::Error>() => {
                    Self::Unavailable(format!("{error}: {cause}"))
                }
                Some(cause) => Self::Invalid(format!("{error}: {cause}")),
                None => Self::Unavailable(error.to_string()),
            };
        };
        let code = refusal.code().code();
        // By class: connection, transaction state, rollback, resources, shutdown, system.
        match code.get(..2) {
            _ if *refusal.code() == SqlState::UNIQUE_VIOLATION => Self::Conflict,
            Some("08" | "25" | "40" | "53" | "57" | "58") => {
                Self::Unavailable(refusal.message().to_owned())
            }
            _ => Self::Invalid(format!("{} ({code})", refusal.message())),
        }
    }
}
