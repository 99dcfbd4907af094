//! SQLite: a thread that writes, and a pool that reads from the write-ahead log's snapshots.

use std::fs::OpenOptions;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::types::{Assign, ValueRef};
use rusqlite::{Connection, ErrorCode, ToSql, TransactionBehavior, ffi};
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;

use crate::batch::Statement;
use crate::group::{self, Abort, Job, Writer};
use crate::migration::CREATE_VERSIONS;
use crate::pool::Pool;
use crate::{Error, Migrations, Result, Row, Value, stamp};

const NOW: &str = "CAST(unixepoch('subsec') * 1000 AS INTEGER)";
/// A file cannot go back in time while it is open.
const INCARNATION: &str = "'sqlite'";
const PLACEHOLDERS: [(&str, &str); 4] = [
    ("{now}", NOW),
    ("{incarnation}", INCARNATION),
    ("{session}", "0"),
    ("{sessions}", "SELECT 0"),
];

pub(crate) struct Readers {
    path: PathBuf,
    pool: Pool<Connection>,
}

pub(crate) async fn open(
    path: &Path,
    migrations: &[Migrations],
    jobs: mpsc::Receiver<Job>,
) -> Result<Readers> {
    let cannot = |error| Error::Invalid(format!("cannot open {}: {error}", path.display()));
    // SQLite gives its log the mode of this file. Closing it would drop the locks that other
    // connections of this process hold, so it is opened only if it is new.
    if !path.exists() {
        OpenOptions::new().create(true).append(true).mode(0o600).open(path).map_err(cannot)?;
    }

    let (file, migrations) = (path.to_owned(), migrations.to_owned());
    let writer = blocking(move || {
        let mut connection = connect(&file)?;
        migrate(&mut connection, &migrations)?;
        Ok(connection)
    })
    .await?;
    let runtime = Handle::current();
    std::thread::Builder::new()
        .name("sqlite-writer".into())
        .spawn(move || runtime.block_on(group::serve(writer, jobs)))
        .map_err(cannot)?;
    Ok(Readers { path: path.to_owned(), pool: Pool::new() })
}

impl Readers {
    pub async fn query(&self, statement: Statement) -> Result<Vec<Row>> {
        let (slot, idle) = self.pool.take().await;
        let idle = idle.ok_or_else(|| self.path.clone());
        // The slot goes with the query, which runs on even if nobody waits for it any more.
        let (connection, rows, _slot) = blocking(move || {
            let connection = idle.or_else(|path| connect(&path))?;
            let mut rows = Vec::new();
            run(&connection, &statement, &mut rows)?;
            Ok((connection, rows, slot))
        })
        .await?;
        self.pool.put_back(connection);
        Ok(rows)
    }

    pub async fn storage_id(&self) -> Result<String> {
        let path = self.path.clone();
        blocking(move || stamp::renew(&mut connect(&path)?, &path)).await
    }

    pub async fn close(&self) -> Result<()> {
        let path = self.path.clone();
        blocking(move || {
            let mut connection = connect(&path)?;
            if stamp::exists(&path) {
                stamp::renew(&mut connection, &path)?;
            }
            Ok(connection.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")?)
        })
        .await
    }
}

impl Writer for Connection {
    async fn transact(&mut self, jobs: &[Job]) -> Result<Vec<Vec<Row>>, Abort> {
        let failed = |error: rusqlite::Error| Abort::All(error.into());
        let transaction =
            self.transaction_with_behavior(TransactionBehavior::Immediate).map_err(failed)?;
        let mut results = vec![Vec::new(); jobs.len()];
        for (index, (job, rows)) in jobs.iter().zip(&mut results).enumerate() {
            for statement in &job.batch.statements {
                run(&transaction, statement, rows).map_err(|error| Abort::at(index, error))?;
            }
        }
        transaction.commit().map_err(failed)?;
        Ok(results)
    }
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    spawn_blocking(work).await.map_err(|error| Error::Unavailable(error.to_string()))?
}

fn connect(path: &Path) -> Result<Connection> {
    let connection = Connection::open(path)?;
    connection.busy_timeout(Duration::from_secs(10))?;
    connection.set_prepared_statement_cache_capacity(128);
    // `secure_delete` overwrites deleted content, also on pages that fall out of use.
    connection.execute_batch(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON;
         PRAGMA temp_store = MEMORY; PRAGMA secure_delete = ON; PRAGMA fullfsync = ON",
    )?;
    Ok(connection)
}

fn migrate(connection: &mut Connection, migrations: &[Migrations]) -> Result<()> {
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    transaction.execute_batch(CREATE_VERSIONS)?;
    for component in migrations {
        let version = transaction.query_row(&component.version_query(), [], |row| row.get(0))?;
        transaction.execute_batch(&component.script_from(version)?)?;
    }
    Ok(transaction.commit()?)
}

fn run(connection: &Connection, statement: &Statement, rows: &mut Vec<Row>) -> Result<()> {
    // SQLite would number `$n` by first appearance; `?n` means what it says.
    let sql = PLACEHOLDERS.iter().fold(statement.sql.replace('$', "?"), |sql, (name, text)| {
        if sql.contains(name) { sql.replace(name, text) } else { sql }
    });
    let mut prepared = connection.prepare_cached(&sql)?;
    let (columns, before) = (prepared.column_count(), rows.len());
    let mut found = prepared.query(rusqlite::params_from_iter(&statement.params))?;
    while let Some(row) = found.next()? {
        let values = (0..columns).map(|column| row.get_ref(column).map(Value::from));
        rows.push(Row(values.collect::<Result<_, _>>()?));
    }
    let touched = if columns == 0 { connection.changes() > 0 } else { rows.len() > before };
    if statement.required && !touched { Err(Error::Conflict) } else { Ok(()) }
}

impl ToSql for Value {
    fn to_sql(&self, parameter: Assign) -> rusqlite::Result<()> {
        match self {
            Self::Null => parameter.assign_null(),
            Self::Integer(n) => n.to_sql(parameter),
            Self::Real(x) => x.to_sql(parameter),
            Self::Text(text) => text.to_sql(parameter),
            Self::Blob(bytes) => bytes.to_sql(parameter),
        }
    }
}

impl From<ValueRef<'_>> for Value {
    fn from(value: ValueRef<'_>) -> Self {
        match value {
            ValueRef::Null => Self::Null,
            ValueRef::Integer(n) => Self::Integer(n),
            ValueRef::Real(x) => Self::Real(x),
            ValueRef::Text(text) => Self::Text(String::from_utf8_lossy(text).into_owned()),
            ValueRef::Blob(bytes) => Self::Blob(bytes.to_vec()),
        }
    }
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        use ErrorCode::{DatabaseBusy, DatabaseLocked, DiskFull, OutOfMemory, SystemIoFailure};
        match error.sqlite_error().map(|cause| (cause.code, cause.extended_code.get())) {
            Some((_, ffi::SQLITE_CONSTRAINT_PRIMARYKEY | ffi::SQLITE_CONSTRAINT_UNIQUE)) => {
                Self::Conflict
            }
            Some((DatabaseBusy | DatabaseLocked | DiskFull | OutOfMemory | SystemIoFailure, _)) => {
                Self::Unavailable(error.to_string())
            }
            _ => Self::Invalid(error.to_string()),
        }
    }
}
