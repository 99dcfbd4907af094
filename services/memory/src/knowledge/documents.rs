//! Adds, replaces, lists and deletes documents.

use std::collections::HashSet;
use std::sync::{Arc, LazyLock};

use reins_fair::{FairSemaphore, Flow};
use reins_mesh::error::{self, invalid};
use reins_mesh::page;
use reins_proto::v1::{Caller, Document, PutDocumentsResponse};
use reins_store::{Db, Error, Result, params};
use tonic::{Code, Status};

use super::change::{Change, fingerprint};
use super::revise::{Revision, Stored};
use super::{collections, split};
use crate::partition::{Partition, Partitions};
use crate::text::{clip, has_invisible};

const MAX_PER_REQUEST: usize = 100;
const TEXT_BYTES: usize = 8 << 20;
const NAME_BYTES: usize = 512;
/// The most passages of a collection. Its lexical index has to fit in memory.
const CAPACITY: i64 = 500_000;
/// A request embeds this many passages itself, and leaves more to the background.
const EMBEDDED_AT_ONCE: i64 = 32;
/// How often a write is tried while other replicas get in first.
const ATTEMPTS: usize = 20;

/// Stores all of the documents or none.
pub async fn put(
    partitions: &Partitions,
    caller: &Caller,
    collection: &str,
    documents: Vec<Document>,
) -> Result<PutDocumentsResponse, Status> {
    check(&documents)?;
    let (db, partition) = (&partitions.db, super::partition(&caller.tenant, collection));
    collections::get(db, caller, collection).await?;
    let name = collection.to_owned();
    let documents = Arc::new(in_turn(move || split::all(&name, documents)).await??);

    let lock = partitions.writers.lock(&partition).await;
    for _ in 0..ATTEMPTS {
        let state = partition.state(db).await?;
        let mut change = Change::new(&partition, collection, state.last_seq);
        for (index, (document, _)) in documents.iter().enumerate() {
            let (old, all) = (stored(db, &partition, &document.name).await?, documents.clone());
            change.put(document, in_turn(move || Revision::new(old, all[index].1.clone())).await?);
        }
        let passages = i64::from(collections::get(db, caller, collection).await?.passages);
        if change.passages > 0 && passages + change.passages > CAPACITY {
            let message = format!("a collection may have {CAPACITY} passages; use several");
            return Err(error::status(Code::ResourceExhausted, "TOO_MANY_PASSAGES", message));
        }
        let (last_seq, counts) = (change.last_seq, change.counts);
        match db.commit(change.finish(partition.advance(state, last_seq))).await {
            Err(Error::Conflict) => continue,
            outcome => outcome?,
        };
        drop(lock);
        partitions.request_discard();
        match last_seq - state.last_seq {
            0 => {}
            count @ ..=EMBEDDED_AT_ONCE => {
                partitions.embed_written(&partition, last_seq, count as usize).await
            }
            _ => partitions.request_embedding(),
        }
        return Ok(counts);
    }
    Err(Error::Conflict.into())
}

/// Deletes all of the documents or none.
pub async fn delete(
    partitions: &Partitions,
    caller: &Caller,
    collection: &str,
    names: &[String],
) -> Result<(), Status> {
    if names.len() > MAX_PER_REQUEST {
        return Err(invalid("names", format!("send at most {MAX_PER_REQUEST} at a time")));
    }
    let (db, partition) = (&partitions.db, super::partition(&caller.tenant, collection));
    let _lock = partitions.writers.lock(&partition).await;
    for _ in 0..ATTEMPTS {
        let state = partition.state(db).await?;
        let mut change = Change::new(&partition, collection, state.last_seq);
        for name in HashSet::<&String>::from_iter(names) {
            let sql =
                "SELECT body FROM documents WHERE tenant = $1 AND collection = $2 AND name = $3";
            let row = db.first(sql, params![&caller.tenant, collection, name]).await?;
            change.delete(&row.ok_or_else(|| not_found(collection, name))?.message(0)?);
        }
        match db.commit(change.finish(partition.advance(state, state.last_seq))).await {
            Err(Error::Conflict) => continue,
            outcome => outcome?,
        };
        partitions.request_discard();
        return Ok(());
    }
    Err(Error::Conflict.into())
}

/// A page of the documents whose names follow `after`, and the next page's token.
pub async fn list(
    db: &Db,
    tenant: &str,
    collection: &str,
    after: &str,
    size: usize,
) -> Result<(Vec<Document>, String)> {
    let sql = "SELECT body FROM documents WHERE tenant = $1 AND collection = $2 AND name > $3
               ORDER BY name LIMIT $4";
    let rows = db.query(sql, params![tenant, collection, after, size as i64 + 1]).await?;
    let mut documents = rows.iter().map(|row| row.message(0)).collect::<Result<Vec<Document>>>()?;
    let token = page::finish(&mut documents, size, |last| last.name.clone());
    Ok((documents, token))
}

fn check(documents: &[Document]) -> Result<(), Status> {
    if documents.len() > MAX_PER_REQUEST {
        return Err(invalid("documents", format!("send at most {MAX_PER_REQUEST} at a time")));
    }
    if documents.iter().map(|it| it.text.len()).sum::<usize>() > TEXT_BYTES {
        return Err(invalid("documents", "have more than 8 MiB of text; split them"));
    }
    let mut names = HashSet::new();
    for (index, Document { name, digest, origin, .. }) in documents.iter().enumerate() {
        let wrong =
            |field, problem: &str| Err(invalid(&format!("documents[{index}].{field}"), problem));
        if name.trim().is_empty() || name.len() > NAME_BYTES || has_invisible(name) {
            return wrong("name", "must be one line of visible text, in at most 512 bytes");
        } else if !names.insert(name) {
            return wrong("name", "is in this request twice");
        } else if digest.len() > 128 {
            return wrong("digest", "may have 128 bytes");
        } else if origin.len() > 4 << 10 {
            return wrong("origin", "may have 4 KiB");
        }
    }
    Ok(())
}

/// Does work on a long text on a blocking thread. Tenants share two such threads fairly.
async fn in_turn<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Status> {
    static TURNS: LazyLock<FairSemaphore> = LazyLock::new(|| FairSemaphore::new(2));
    let turn = TURNS.acquire(Flow::current()).await;
    let done = tokio::task::spawn_blocking(move || {
        let _turn = turn;
        work()
    });
    done.await.map_err(|error| Status::internal(error.to_string()))
}

async fn stored(db: &Db, partition: &Partition, name: &str) -> Result<Vec<Stored>> {
    let sql = "SELECT seq, body FROM entries WHERE tenant = $1 AND shelf = $2 AND fingerprint = $3";
    let rows = db.query(sql, partition.key(params![fingerprint(name)])).await?;
    rows.iter().map(|row| Ok(Stored { seq: row.get(0)?, passage: row.message(1)? })).collect()
}

fn not_found(collection: &str, name: &str) -> Status {
    let name = clip(name, NAME_BYTES);
    let message = format!("there is no document `{name}`; see `reins knowledge list {collection}`");
    error::status(Code::NotFound, "DOCUMENT_NOT_FOUND", message)
}
