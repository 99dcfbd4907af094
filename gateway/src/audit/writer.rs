//! The task that appends queued entries to their chains.

use std::collections::{HashMap, HashSet};
use std::mem;
use std::time::Duration;

use reins_proto::v1::AuditEntry;
use reins_store::{Batch, Db, Error, Result, Value, params, placeholders};

use super::{Log, Pending, Shared, Signer, chain, keys, table};

/// How long an entry that nobody waits for stays in memory, so that others share its commit.
const LINGER: Duration = Duration::from_millis(250);
const RETRY: Duration = Duration::from_millis(500);
const MAX_BATCH: usize = 500;
const MAX_HEADS: usize = 10_000;
const MAX_CONFLICTS: u64 = 50;
/// Origins in one query. It is fixed so that the statement is prepared once.
const LOOKUP: usize = 64;

/// The sequence number and hash that this replica last saw at the end of each chain.
type Heads = HashMap<String, (i64, Vec<u8>)>;

#[derive(Default)]
struct Writer {
    heads: Heads,
    /// The incarnation of the database in which the heads were seen.
    incarnation: String,
}

pub(super) async fn run(Log(log): Log) {
    let mut writer = Writer::default();
    loop {
        log.queued.notified().await;
        let _ = tokio::time::timeout(LINGER, log.awaited.notified()).await;
        let (mut entries, waiters) = {
            let mut queue = log.queue.lock();
            (mem::take(&mut queue.entries), mem::take(&mut queue.waiters))
        };
        match write(&log, &mut writer, &mut entries).await {
            Ok(()) => {
                log.queue.lock().failing = false;
                for waiter in waiters {
                    let _ = waiter.send(());
                }
            }
            Err(error) => {
                drop(waiters);
                {
                    let mut queue = log.queue.lock();
                    if !mem::replace(&mut queue.failing, true) {
                        tracing::error!(%error, "cannot write the audit log; refusing calls until it can");
                    }
                    queue.entries.splice(..0, entries);
                }
                tokio::time::sleep(RETRY).await;
                log.queued.notify_one();
            }
        }
    }
}

/// Removes from `entries` those that it has written.
async fn write(log: &Shared, writer: &mut Writer, entries: &mut Vec<Pending>) -> Result<()> {
    let Writer { heads, incarnation } = writer;
    let mut conflicts = 0;
    while !entries.is_empty() {
        let count = entries.len().min(MAX_BATCH);
        if heads.is_empty() || heads.len() > MAX_HEADS {
            heads.clear();
            *incarnation = log.db.incarnation().await?;
            if !log.keys.refresh(&log.db).await? {
                return Err(Error::Invalid("the audit log has a new key; restart with it".into()));
            }
        }
        match append(log, heads, incarnation, &entries[..count]).await {
            Ok(()) => drop(entries.drain(..count)),
            // Another replica has extended a chain, one of the entries is there already, or the
            // database may have lost the end of a chain.
            Err(Error::Conflict) if conflicts < MAX_CONFLICTS => {
                tokio::time::sleep(Duration::from_millis(fastrand::u64(0..=conflicts))).await;
                conflicts += 1;
                heads.clear();
                drop_known(log, entries).await?;
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// After a failure, the heads that it used are forgotten.
async fn append(
    log: &Shared,
    heads: &mut Heads,
    incarnation: &str,
    entries: &[Pending],
) -> Result<()> {
    // Replicas that take the tenants in the same order cannot deadlock.
    let mut entries: Vec<_> = entries.iter().collect();
    entries.sort_by_key(|pending| &pending.entry.tenant);

    let (mut batch, mut advanced) = (Batch::new(), Heads::new());
    batch.require("SELECT 1 WHERE {incarnation} = $1", params![incarnation]);
    let signer = log.keys.signer();
    keys::require(&mut batch, signer);
    for chain in entries.chunk_by(|a, b| a.entry.tenant == b.entry.tenant) {
        let tenant = &chain[0].entry.tenant;
        let mut head = match heads.remove(tenant) {
            Some(head) => head,
            None => stored_head(&log.db, signer, tenant).await?,
        };
        let last = head.0 + chain.len() as i64;
        for Pending { origin, entry } in chain {
            let mut entry = chain::extend(&mut head, entry.clone());
            if entry.sequence == last {
                entry.signature = signer.sign(&entry.hash);
            }
            table::insert(&mut batch, origin, entry);
        }
        advanced.insert(tenant.clone(), head);
    }
    log.db.commit(batch).await?;
    heads.extend(advanced);
    Ok(())
}

/// Every batch ends with a signature, so a last entry without one was put there by someone else.
/// To sign its successor would vouch for it, so the chain starts afresh, and the break stays.
pub(super) async fn stored_head(db: &Db, signer: &Signer, tenant: &str) -> Result<(i64, Vec<u8>)> {
    let AuditEntry { sequence, hash, signature, .. } = table::head(db, tenant).await?;
    if sequence == 0 || chain::is_signed(signer.public_key(), &hash, &signature) {
        return Ok((sequence, hash));
    }
    tracing::error!(tenant, sequence, "the audit log was tampered with; run `reins audit verify`");
    Ok((sequence, Vec::new()))
}

async fn drop_known(log: &Shared, entries: &mut Vec<Pending>) -> Result<()> {
    let sql =
        format!("SELECT origin FROM audit_entries WHERE origin IN ({})", placeholders(1, LOOKUP));
    let mut known = HashSet::new();
    for chunk in entries.chunks(LOOKUP) {
        let origins = chunk.iter().cycle().take(LOOKUP).map(|pending| Value::from(&pending.origin));
        let origins = origins.collect();
        for row in log.db.query(sql.clone(), origins).await? {
            known.insert(row.get::<String>(0)?);
        }
    }
    entries.retain(|pending| known.insert(pending.origin.clone()));
    Ok(())
}
