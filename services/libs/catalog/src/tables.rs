//! The catalogue's tables, and the queries on resources.
//!
//! A version is part of every revision from `added` up to, but not including, `retired`. So what
//! a past revision holds never changes, and it can be read without a transaction. A draft is added
//! and retired in the same revision, and so is part of none.
//!
//! A revision's number is taken from the clock. If the database is restored or fails over, and so
//! loses some revisions, their numbers are never given to others, and caches can rely on them.

use std::collections::HashMap;

use reins_proto::is_applied_by_operator;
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
        // It is null where Reins 0.1.0 stored the row, also during an upgrade.
        "ALTER TABLE resources ADD applied_by_operator BOOLEAN",
        // A draft is `pending` until a later version is stored, or its name is deleted.
        "
        ALTER TABLE resources ADD pending BOOLEAN NOT NULL DEFAULT FALSE;
        CREATE TABLE pins (
            tenant TEXT NOT NULL, revision BIGINT NOT NULL, versions BLOB NOT NULL,
            PRIMARY KEY (tenant, revision)
        )",
    ],
};

/// The revision of a tenant that has changed nothing yet.
pub(crate) const FIRST_REVISION: i64 = 1;
/// `retired` of a current version.
const NEVER: i64 = i64::MAX;
/// The resources of the tenant `$1`, as [`resource`] reads them.
const SELECT: &str = "SELECT resource, applied_by_operator, added = retired, tenant FROM resources WHERE tenant = $1";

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
    let sql =
        format!("{SELECT} AND added <= $2 AND retired > $2 AND (added > $3 OR retired <= $3)");
    resources(db.query(sql, params![tenant, present, absent]).await?)
}

/// The last version of each name whose last one is not current, since it is deleted or a draft.
pub(crate) async fn last_versions(db: &Db, tenant: &str) -> Result<HashMap<(i32, String), i64>> {
    let sql = "SELECT kind, name, MAX(version) FROM resources WHERE tenant = $1
               GROUP BY kind, name HAVING MAX(version) > MAX(CASE WHEN retired = $2 THEN version ELSE 0 END)";
    let rows = db.query(sql, params![tenant, NEVER]).await?;
    rows.iter().map(|row| Ok(((row.get(0)?, row.get(1)?), row.get(2)?))).collect()
}

pub(crate) async fn version(
    db: &Db,
    tenant: &str,
    (kind, name): Key<'_>,
    version: i64,
) -> Result<Option<Resource>> {
    let sql = format!("{SELECT} AND kind = $2 AND name = $3 AND version = $4");
    let row = db.first(sql, params![tenant, kind as i32, name, version]).await?;
    row.map(resource).transpose()
}

pub(crate) async fn page(
    db: &Db,
    tenant: &str,
    kind: ResourceKind,
    after: &str,
    limit: usize,
    drafts: bool,
) -> Result<Vec<Resource>> {
    let sql = format!(
        "{SELECT} AND kind = $2 AND name > $3
             AND CASE WHEN $6 THEN pending ELSE retired = $4 END ORDER BY name LIMIT $5"
    );
    resources(
        db.query(sql, params![tenant, kind as i32, after, NEVER, limit as i64, drafts]).await?,
    )
}

/// The drafts that are newer than what is applied.
pub(crate) async fn pending(db: &Db, tenant: &str) -> Result<Vec<Resource>> {
    let sql = format!("{SELECT} AND pending");
    resources(db.query(sql, params![tenant]).await?)
}

/// The last revision that held a version, unless it is current or a draft.
pub(crate) async fn last_revision_of(
    db: &Db,
    tenant: &str,
    (kind, name): Key<'_>,
    version: i64,
) -> Result<Option<i64>> {
    let sql = "SELECT retired - 1 FROM resources WHERE tenant = $1 AND kind = $2 AND name = $3
        AND version = $4 AND added < retired AND retired < $5";
    let row = db.first(sql, params![tenant, kind as i32, name, version, NEVER]).await?;
    row.map(|row| row.get(0)).transpose()
}

/// The latest version before `version` that is no draft.
pub(crate) async fn applied_before(
    db: &Db,
    tenant: &str,
    (kind, name): Key<'_>,
    version: i64,
) -> Result<Option<i64>> {
    let sql = "SELECT version FROM resources WHERE tenant = $1 AND kind = $2 AND name = $3
        AND version < $4 AND added < retired ORDER BY version DESC LIMIT 1";
    let row = db.first(sql, params![tenant, kind as i32, name, version]).await?;
    row.map(|row| row.get(0)).transpose()
}

fn resources(rows: Vec<Row>) -> Result<Vec<Resource>> {
    rows.into_iter().map(resource).collect()
}

fn resource(row: Row) -> Result<Resource> {
    let applied_by_operator = is_applied_by_operator(row.get(1)?, row.get(3)?);
    Ok(Resource { applied_by_operator, draft: row.get(2)?, ..row.sealed(0)? })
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

    /// Retires the current version, and withdraws a pending draft.
    pub fn retire(&mut self, (kind, name): Key<'_>) {
        self.withdraw_draft((kind, name));
        self.batch.execute(
            "UPDATE resources SET retired = $4
             WHERE tenant = $1 AND kind = $2 AND name = $3 AND retired = $5",
            params![self.tenant, kind as i32, name, self.number, NEVER],
        );
    }

    fn withdraw_draft(&mut self, (kind, name): Key<'_>) {
        self.batch.execute(
            "UPDATE resources SET pending = FALSE
             WHERE tenant = $1 AND kind = $2 AND name = $3 AND pending",
            params![self.tenant, kind as i32, name],
        );
    }

    /// Makes a version the current one. It is new, or else it is the pending draft.
    pub fn add(&mut self, resource: &Resource) {
        let (kind, name, version) = (resource.kind(), &resource.name, resource.version);
        if version > 1 {
            self.retire((kind, name));
        }
        self.insert(resource, NEVER);
    }

    /// Adds a draft in place of the pending one, if there is one.
    pub fn add_draft(&mut self, resource: &Resource) {
        self.withdraw_draft((resource.kind(), &resource.name));
        self.insert(resource, self.number);
    }

    fn insert(&mut self, resource: &Resource, retired: i64) {
        let Resource { name, version, applied_by_operator, .. } = resource;
        let key = params![self.tenant, resource.kind() as i32, name, *version];
        let (encoded, is_draft) = (Value::sealed(resource), retired != NEVER);
        self.batch.execute(
            // Only a draft that is being made current can have a row already.
            "INSERT INTO resources VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)
             ON CONFLICT (tenant, kind, name, version) DO UPDATE SET added = $5, retired = $6",
            [key, params![self.number, retired, encoded, *applied_by_operator, is_draft]].concat(),
        );
    }
}
