//! The catalogue's tables, and the queries on resources.
//!
//! A version is part of every revision from `added` up to, but not including, `retired`. So what
//! a past revision holds never changes, and it can be read without a transaction.
//!
//! A revision's number is taken from the clock. If the database is restored or fails over, and so
//! loses some revisions, their numbers are never given to others, and caches can rely on them.

use std::collections::HashMap;

use reins_proto::time;
use reins_proto::v1::{Resource, ResourceKind};
use reins_store::{Batch, Db, Migrations, Result, Row, Value, params};

use crate::snapshot::Key;

/// The tables that a [`Catalog`](crate::Catalog) needs in its service's database.
pub const MIGRATIONS: Migrations = Migrations {
    component: "catalog",
    steps: &[
        "
        CREATE TABLE catalog_revisions (tenant TEXT PRIMARY KEY, revision BIGINT NOT NULL);
        CREATE TABLE resources (
            tenant TEXT NOT NULL,
            kind BIGINT NOT NULL,
            name TEXT NOT NULL,
            version BIGINT NOT NULL,
            added BIGINT NOT NULL,
            retired BIGINT NOT NULL,
            resource BLOB NOT NULL,
            PRIMARY KEY (tenant, kind, name, version)
        );
        CREATE TABLE secrets (
            tenant TEXT NOT NULL,
            name TEXT NOT NULL,
            secret BLOB NOT NULL,
            sealed BLOB NOT NULL,
            PRIMARY KEY (tenant, name)
        )",
        // Who applied the earlier resources is not known. The first tenant is the operator's own.
        "
        ALTER TABLE resources ADD applied_by_operator BOOLEAN NOT NULL DEFAULT FALSE;
        UPDATE resources SET applied_by_operator = TRUE WHERE tenant = 'default'",
    ],
};

/// The revision of a tenant that has changed nothing yet.
const FIRST_REVISION: i64 = 1;
/// `retired` of a current version.
const NEVER: i64 = i64::MAX;

pub(crate) async fn revision(db: &Db, tenant: &str) -> Result<i64> {
    let sql = "SELECT revision FROM catalog_revisions WHERE tenant = $1";
    db.first(sql, params![tenant]).await?.map_or(Ok(FIRST_REVISION), |row| row.get(0))
}

/// Whether the database has a record of `revision`. One that changed only a secret leaves none.
pub(crate) async fn records(db: &Db, tenant: &str, revision: i64) -> Result<bool> {
    let sql = "SELECT 1 FROM resources WHERE tenant = $1 AND $2 IN (added, retired) LIMIT 1";
    Ok(db.first(sql, params![tenant, revision]).await?.is_some())
}

/// The versions that revision `present` holds and revision `absent` does not.
pub(crate) async fn difference(
    db: &Db,
    tenant: &str,
    present: i64,
    absent: i64,
) -> Result<Vec<Resource>> {
    let sql = "SELECT resource, applied_by_operator FROM resources WHERE tenant = $1
               AND added <= $2 AND retired > $2 AND (added > $3 OR retired <= $3)";
    resources(db.query(sql, params![tenant, present, absent]).await?)
}

/// The last version of each name that was deleted, after which its next one counts on.
pub(crate) async fn deleted(db: &Db, tenant: &str) -> Result<HashMap<(i32, String), i64>> {
    let sql = "SELECT kind, name, MAX(version) FROM resources WHERE tenant = $1
               GROUP BY kind, name HAVING MAX(retired) < $2";
    let rows = db.query(sql, params![tenant, NEVER]).await?;
    rows.iter().map(|row| Ok(((row.get(0)?, row.get(1)?), row.get(2)?))).collect()
}

pub(crate) async fn version(
    db: &Db,
    tenant: &str,
    (kind, name): Key<'_>,
    version: i64,
) -> Result<Option<Resource>> {
    let sql = "SELECT resource, applied_by_operator FROM resources
               WHERE tenant = $1 AND kind = $2 AND name = $3 AND version = $4";
    let row = db.first(sql, params![tenant, kind as i32, name, version]).await?;
    row.map(resource).transpose()
}

pub(crate) async fn page(
    db: &Db,
    tenant: &str,
    kind: ResourceKind,
    after: &str,
    limit: usize,
) -> Result<Vec<Resource>> {
    let sql = "SELECT resource, applied_by_operator FROM resources
               WHERE tenant = $1 AND kind = $2 AND name > $3 AND retired = $4
               ORDER BY name LIMIT $5";
    resources(db.query(sql, params![tenant, kind as i32, after, NEVER, limit as i64]).await?)
}

fn resources(rows: Vec<Row>) -> Result<Vec<Resource>> {
    rows.into_iter().map(resource).collect()
}

fn resource(row: Row) -> Result<Resource> {
    Ok(Resource { applied_by_operator: row.get(1)?, ..row.sealed(0)? })
}

/// The step from one revision to the next. It conflicts if another writer took that step first.
pub(crate) struct Revision<'a> {
    tenant: &'a str,
    pub number: i64,
    pub batch: Batch,
}

impl<'a> Revision<'a> {
    pub fn after(tenant: &'a str, previous: i64) -> Self {
        let (number, mut batch) = ((time::now() * 1000).max(previous + 1), Batch::new());
        batch.require(
            "INSERT INTO catalog_revisions VALUES ($1, $2) ON CONFLICT (tenant)
             DO UPDATE SET revision = $2 WHERE catalog_revisions.revision = $3",
            params![tenant, number, previous],
        );
        Self { tenant, number, batch }
    }

    pub fn retire(&mut self, (kind, name): Key<'_>) {
        self.batch.execute(
            "UPDATE resources SET retired = $4
             WHERE tenant = $1 AND kind = $2 AND name = $3 AND retired = $5",
            params![self.tenant, kind as i32, name, self.number, NEVER],
        );
    }

    /// Adds a version in place of the current one, if there is one.
    pub fn add(&mut self, resource: &Resource) {
        let (kind, name, version) = (resource.kind(), &resource.name, resource.version);
        if version > 1 {
            self.retire((kind, name));
        }
        let (encoded, by_operator) = (Value::sealed(resource), resource.applied_by_operator);
        self.batch.execute(
            "INSERT INTO resources VALUES ($1, $2, $3, $4, $5, $6, $7, $8)",
            params![
                self.tenant,
                kind as i32,
                name,
                version,
                self.number,
                NEVER,
                encoded,
                by_operator
            ],
        );
    }
}
