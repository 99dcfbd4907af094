//! Tells a SQLite file from a copy of it, be it one that was put back in its place.
//!
//! An empty file lies beside the database, which records when that file last changed. No copy can
//! keep a time of change. The file is touched at each start and stop, so that an older database does
//! not match it either.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rusqlite::{Connection, OptionalExtension, TransactionBehavior};

use crate::{Error, Result};

fn path_of(database: &Path) -> PathBuf {
    let mut path = database.as_os_str().to_owned();
    path.push("-stamp");
    path.into()
}

pub(crate) fn exists(database: &Path) -> bool {
    path_of(database).exists()
}

/// Touches the stamp, and returns the storage's id. That is new unless the old stamp matched.
pub(crate) fn renew(connection: &mut Connection, database: &Path) -> Result<String> {
    let path = path_of(database);
    let changed_at = || fs::metadata(&path).map(|it| format!("{}.{}", it.ctime(), it.ctime_nsec()));

    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    transaction.execute_batch("CREATE TABLE IF NOT EXISTS storage (id TEXT, stamp TEXT)")?;
    let known: Option<String> = transaction
        .query_row("SELECT id FROM storage WHERE stamp = ?1", [changed_at().ok()], |row| row.get(0))
        .optional()?;
    let stamp = (fs::File::create(&path).and_then(|file| file.sync_all()))
        .and_then(|()| changed_at())
        .map_err(|error| Error::Invalid(format!("cannot write {}: {error}", path.display())))?;
    let id = known.unwrap_or_else(|| stamp.clone());
    transaction.execute_batch("DELETE FROM storage")?;
    transaction.execute("INSERT INTO storage VALUES (?1, ?2)", [&id, &stamp])?;
    transaction.commit()?;
    Ok(id)
}
