//! Collections, and who may read them.

use reins_mesh::error::{self, invalid};
use reins_proto::v1::{Caller, Collection, SetCollectionRequest};
use reins_proto::{role, time};
use reins_store::{Batch, Db, Error, Result, Row, Value, params, placeholders};
use tonic::{Code, Status};

use super::documents;
use crate::partition::Partitions;
use crate::text::{clip, has_invisible};

const NAME_BYTES: usize = 64;
pub const MAX_COLLECTIONS: usize = 1000;
const MAX_ROLES: usize = 64;

const SELECT: &str = "SELECT name, roles, trusted, documents, passages, updated_at FROM collections WHERE tenant = $1";

fn read(row: &Row) -> Result<Collection> {
    Ok(Collection {
        name: row.get(0)?,
        roles: row.get::<&str>(1)?.lines().map(str::to_owned).collect(),
        trusted: row.get(2)?,
        documents: row.get::<i64>(3)? as i32,
        passages: row.get::<i64>(4)? as i32,
        update_time: Some(time::timestamp(row.get(5)?)),
    })
}

pub fn admits(collection: &Collection, caller: &Caller) -> bool {
    collection.roles.is_empty()
        || caller.has_role(role::ADMIN)
        || collection.roles.iter().any(|role| caller.has_role(role))
}

/// Those of the named collections that exist, whoever may read them.
pub async fn named(db: &Db, tenant: &str, names: &[String]) -> Result<Vec<Collection>> {
    if names.is_empty() {
        return Ok(Vec::new());
    }
    let sql = format!("{SELECT} AND name IN ({}) ORDER BY name", placeholders(2, names.len()));
    let values = [params![tenant], names.iter().map(Value::from).collect()].concat();
    db.query(sql, values).await?.iter().map(read).collect()
}

/// One that the caller may not read is reported exactly as one that does not exist.
pub async fn get(db: &Db, caller: &Caller, name: &str) -> Result<Collection, Status> {
    let found = named(db, &caller.tenant, &[name.to_owned()]).await?.pop();
    found.filter(|it| admits(it, caller)).ok_or_else(|| {
        let name = clip(name, NAME_BYTES);
        let message = format!("there is no collection `{name}`; see `reins knowledge list`");
        error::status(Code::NotFound, "COLLECTION_NOT_FOUND", message)
    })
}

pub async fn list(db: &Db, caller: &Caller) -> Result<Vec<Collection>> {
    let rows = db.query(format!("{SELECT} ORDER BY name"), params![&caller.tenant]).await?;
    let mut collections = rows.iter().map(read).collect::<Result<Vec<_>>>()?;
    collections.retain(|it| admits(it, caller));
    Ok(collections)
}

pub async fn set(db: &Db, tenant: &str, request: &SetCollectionRequest) -> Result<(), Status> {
    let SetCollectionRequest { name, readers, trusted } = request;
    let is_plain = |c: char| c.is_alphanumeric() || "-_.".contains(c);
    if name.is_empty() || name.len() > NAME_BYTES || !name.chars().all(is_plain) {
        let problem =
            format!("must be up to {NAME_BYTES} bytes of letters, digits, `-`, `_` and `.`");
        return Err(invalid("name", problem));
    }
    let roles = readers.as_ref().map(|readers| &readers.roles);
    let is_role = |role: &String| {
        (1..=128).contains(&role.len()) && role.trim() == role && !has_invisible(role)
    };
    if roles.is_some_and(|roles| roles.len() > MAX_ROLES || !roles.iter().all(is_role)) {
        return Err(invalid("readers.roles", format!("must be up to {MAX_ROLES} names of roles")));
    }
    let (roles, mut batch) = (roles.map(|roles| roles.join("\n")), Batch::new());
    let count =
        "SELECT 1 WHERE (SELECT COUNT(*) FROM collections WHERE tenant = $1 AND name <> $2) < $3";
    batch.require(count, params![tenant, name, MAX_COLLECTIONS as i64]);
    batch.execute(
        "INSERT INTO collections VALUES ($1, $2, COALESCE($3, ''), COALESCE(CAST($4 AS BIGINT), 0), 0, 0, $5)
         ON CONFLICT (tenant, name) DO UPDATE
         SET roles = COALESCE($3, collections.roles), trusted = COALESCE($4, collections.trusted)",
        params![tenant, name, roles, *trusted, time::now()],
    );
    match db.commit(batch).await {
        Err(Error::Conflict) => {
            let message =
                format!("a tenant may have {MAX_COLLECTIONS} collections; delete one first");
            Err(error::status(Code::ResourceExhausted, "TOO_MANY_COLLECTIONS", message))
        }
        outcome => Ok(outcome.map(drop)?),
    }
}

/// Deletes a few documents at a time, so that other writers are not kept waiting.
pub async fn delete(partitions: &Partitions, caller: &Caller, name: &str) -> Result<(), Status> {
    let (db, tenant) = (&partitions.db, &caller.tenant);
    loop {
        let (page, _) = documents::list(db, tenant, name, "", 20).await?;
        if page.is_empty() {
            break;
        }
        let names = Vec::from_iter(page.into_iter().map(|document| document.name));
        documents::delete(partitions, caller, name, &names).await?;
    }
    let sql = "DELETE FROM collections WHERE tenant = $1 AND name = $2 AND documents = 0";
    db.execute(sql, params![tenant, name]).await?;
    if named(db, tenant, &[name.to_owned()]).await?.is_empty() {
        return Ok(());
    }
    let message =
        format!("documents were added to `{name}` while it was being deleted; delete it again");
    Err(error::status(Code::Aborted, "COLLECTION_CHANGED", message))
}
