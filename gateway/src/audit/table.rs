//! Entries in SQL. Each field has a column and no second copy, so whatever a query filters by is
//! covered by the hash.

use reins_proto::time;
use reins_proto::v1::{AuditEntry, AuditStart, FilterHit};
use reins_store::{Batch, Db, Migrations, Result, Row, params};

pub(crate) const TABLES: Migrations = Migrations {
    component: "audit",
    steps: &["
        CREATE TABLE audit_entries (
            tenant TEXT NOT NULL,
            sequence BIGINT NOT NULL,
            time BIGINT NOT NULL,
            actor TEXT NOT NULL,
            delegate TEXT NOT NULL,
            credential TEXT NOT NULL,
            action TEXT NOT NULL,
            resource TEXT NOT NULL,
            decision TEXT NOT NULL,
            run_id TEXT NOT NULL,
            call_id TEXT NOT NULL,
            trace_id TEXT NOT NULL,
            digest BLOB NOT NULL,
            filter_hits TEXT NOT NULL,
            repeats BIGINT NOT NULL,
            hash BLOB NOT NULL,
            signature BLOB NOT NULL,
            origin TEXT NOT NULL UNIQUE,
            PRIMARY KEY (tenant, sequence)
        );
        CREATE INDEX audit_entries_by_run ON audit_entries (tenant, run_id, sequence)
            WHERE run_id <> '';
        CREATE TABLE audit_signer (id BIGINT PRIMARY KEY, public_key BLOB NOT NULL)", "
        CREATE INDEX audit_entries_by_actor ON audit_entries (tenant, actor, sequence);
        CREATE INDEX audit_entries_by_delegate ON audit_entries (tenant, delegate, sequence)
            WHERE delegate <> '';
        CREATE INDEX audit_entries_by_action ON audit_entries (tenant, action, sequence);
        CREATE INDEX audit_entries_by_time ON audit_entries (tenant, time, sequence);
        CREATE TABLE audit_starts (tenant TEXT PRIMARY KEY, start BLOB NOT NULL);
        CREATE TABLE audit_retired_keys (public_key BLOB PRIMARY KEY);
        CREATE TABLE audit_feeder (id BIGINT PRIMARY KEY, replica TEXT NOT NULL, expire_time BIGINT NOT NULL);
        INSERT INTO audit_feeder VALUES (1, '', 0)"],
};

pub(super) const SELECT: &str = "
    SELECT tenant, sequence, time, actor, delegate, credential, action, resource, decision, run_id,
           call_id, trace_id, digest, filter_hits, repeats, hash, signature
    FROM audit_entries WHERE tenant = $1";

pub(super) fn insert(batch: &mut Batch, origin: &str, entry: AuditEntry) {
    let hits = entry.filter_hits.iter().map(|hit| format!("{}={}", hit.rule, hit.action));
    let hits = hits.collect::<Vec<_>>().join(" ");
    // A guard, since PostgreSQL would log a taken key as an error.
    batch.require(
        "INSERT INTO audit_entries VALUES
         ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18)
         ON CONFLICT DO NOTHING",
        params![
            entry.tenant,
            entry.sequence,
            entry.time.as_ref().map(time::millis),
            entry.actor,
            entry.delegate,
            entry.credential,
            entry.action,
            entry.resource,
            entry.decision,
            entry.run_id,
            entry.call_id,
            entry.trace_id,
            entry.digest,
            hits,
            entry.repeats,
            entry.hash,
            entry.signature,
            origin,
        ],
    );
}

/// From the columns of [`SELECT`].
pub(super) fn read(row: &Row) -> Result<AuditEntry> {
    let hits = row.get::<&str>(13)?.split_terminator(' ').map(|hit| {
        let (rule, action) = hit.rsplit_once('=').unwrap_or((hit, ""));
        FilterHit { rule: rule.to_owned(), action: action.parse().unwrap_or_default() }
    });
    Ok(AuditEntry {
        tenant: row.get(0)?,
        sequence: row.get(1)?,
        time: Some(time::timestamp(row.get(2)?)),
        actor: row.get(3)?,
        delegate: row.get(4)?,
        credential: row.get(5)?,
        action: row.get(6)?,
        resource: row.get(7)?,
        decision: row.get(8)?,
        run_id: row.get(9)?,
        call_id: row.get(10)?,
        trace_id: row.get(11)?,
        digest: row.get(12)?,
        filter_hits: hits.collect(),
        repeats: row.get(14)?,
        hash: row.get(15)?,
        signature: row.get(16)?,
    })
}

/// The tenant's last entry, or for an empty log one with the sequence number zero.
pub(super) async fn head(db: &Db, tenant: &str) -> Result<AuditEntry> {
    let row = db.first(format!("{SELECT} ORDER BY sequence DESC LIMIT 1"), params![tenant]).await?;
    Ok(row.as_ref().map(read).transpose()?.unwrap_or_default())
}

pub(super) async fn start(db: &Db, tenant: &str) -> Result<Option<AuditStart>> {
    let row = db.first("SELECT start FROM audit_starts WHERE tenant = $1", params![tenant]).await?;
    row.map(|row| row.message(0)).transpose()
}

/// The tenants that have a log. It takes one look-up in the index for each.
pub(super) async fn tenants(db: &Db) -> Result<Vec<String>> {
    let (sql, mut tenants) =
        ("SELECT MIN(tenant) FROM audit_entries WHERE tenant > $1", Vec::new());
    loop {
        let last = tenants.last().map_or("", String::as_str);
        match db.query(sql, params![last]).await?[0].get(0)? {
            Some(next) => tenants.push(next),
            None => return Ok(tenants),
        }
    }
}
