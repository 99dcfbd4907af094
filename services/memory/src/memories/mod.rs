//! Long-term memories: reading and forgetting them. [`write`] stores them.

mod new_memory;
mod write;

use reins_mesh::{error, page};
use reins_proto::time;
use reins_proto::v1::{Caller, Memory};
use reins_store::{Batch, Db, Result, Row, params};
use tonic::{Code, Status};

pub use self::new_memory::{NewMemory, TEXT_BYTES};
pub use self::write::{Outcome, write};
use crate::partition::{Kind, Partition, Partitions, Search, Searchable};
use crate::text::{clip, date_time};

pub static KIND: Kind = Kind {
    tag: 1,
    document: |row| row.message(2).map(document),
    is_embedded_eagerly: true,
    most_vectors: 80,
    weight: 1,
};

const COLUMNS: &str = "seq, latest, id, superseded_by, body, fingerprint, expires_at";

/// A row of [`COLUMNS`].
#[derive(Clone)]
struct Entry {
    seq: i64,
    latest: i64,
    fingerprint: String,
    expires_at: Option<i64>,
    memory: Memory,
}

impl Entry {
    fn read(row: &Row) -> Result<Self> {
        let superseded_by = row.get::<Option<String>>(3)?.unwrap_or_default();
        Ok(Self {
            seq: row.get(0)?,
            latest: row.get(1)?,
            memory: Memory { id: row.get(2)?, superseded_by, ..row.message(4)? },
            fingerprint: row.get(5)?,
            expires_at: row.get(6)?,
        })
    }

    fn is_expired(&self) -> bool {
        self.expires_at.is_some_and(|expires_at| expires_at <= time::now())
    }

    async fn find(db: &Db, partition: &Partition, id: &str) -> Result<Self, Status> {
        let sql =
            format!("SELECT {COLUMNS} FROM entries WHERE tenant = $1 AND shelf = $2 AND id = $3");
        let entry = db.first(sql, partition.key(params![id])).await?.as_ref().map(Self::read);
        entry.transpose()?.filter(|entry| !entry.is_expired()).ok_or_else(|| not_found(id))
    }
}

pub fn of_user(tenant: &str, user: &str) -> Partition {
    Partition::new(&KIND, &[tenant, user])
}

pub fn shared(tenant: &str) -> Partition {
    Partition::new(&KIND, &[tenant])
}

/// The caller's own memories, and the shared ones.
pub fn readable(caller: &Caller) -> [Partition; 2] {
    [of_user(&caller.tenant, &caller.user), shared(&caller.tenant)]
}

fn not_found(id: &str) -> Status {
    let message = format!("there is no memory `{}`; list or search them for its id", clip(id, 128));
    error::status(Code::NotFound, "MEMORY_NOT_FOUND", message)
}

/// What search reads of a memory. Its date is spelt out, since people ask about "last May".
fn document(memory: Memory) -> Searchable {
    let date = date_time(memory.event_time).date();
    let label = date.strftime("%-d %B %Y").to_string();
    let (text, spoken_at) = match memory.speaker.as_str() {
        "" => (memory.text, None),
        speaker => (format!("{speaker}: {}", memory.text), memory.event_time.map(|it| it.seconds)),
    };
    Searchable { text, label, spoken_at, author: memory.speaker }
}

/// The best of the caller's own and the shared memories.
pub async fn search(
    search: &mut Search<'_>,
    query: &str,
    caller: &Caller,
    limit: usize,
) -> Result<Vec<Memory>> {
    let hits = search.find::<Memory>(query, &readable(caller), None, limit).await?.into_iter();
    Ok(hits.map(|hit| Memory { score: hit.score, relevant: hit.relevant, ..hit.entry }).collect())
}

/// A memory, and those that it corrected.
pub async fn get(
    db: &Db,
    partition: &Partition,
    id: &str,
) -> Result<(Memory, Vec<Memory>), Status> {
    let entry = Entry::find(db, partition, id).await?;
    let sql = format!(
        "SELECT {COLUMNS} FROM entries WHERE tenant = $1 AND shelf = $2 AND latest = $3 AND seq < $4
         ORDER BY seq DESC LIMIT 100"
    );
    let rows = db.query(sql, partition.key(params![entry.latest, entry.seq])).await?;
    let history = rows.iter().map(|row| Ok(Entry::read(row)?.memory)).collect::<Result<_>>()?;
    Ok((entry.memory, history))
}

/// A page of the memories written before `seq`, and the next page's token.
pub async fn list(
    db: &Db,
    partition: &Partition,
    superseded: bool,
    before: Option<i64>,
    size: usize,
) -> Result<(Vec<Memory>, String)> {
    let sql = format!(
        "SELECT {COLUMNS} FROM entries WHERE tenant = $1 AND shelf = $2 AND seq < $3
           AND (superseded_by IS NULL OR $4) AND (expires_at IS NULL OR expires_at > $5)
         ORDER BY seq DESC LIMIT $6"
    );
    let values = params![before.unwrap_or(i64::MAX), superseded, time::now(), size as i64 + 1];
    let rows = db.query(sql, partition.key(values)).await?;
    let mut entries = rows.iter().map(Entry::read).collect::<Result<Vec<_>>>()?;
    let size = page::fitting(entries.iter().map(|entry| &entry.memory), size);
    let token = page::finish(&mut entries, size, |last| last.seq);
    Ok((entries.into_iter().map(|entry| entry.memory).collect(), token))
}

/// Deletes a memory and those that it corrected.
pub async fn forget(
    partitions: &Partitions,
    partition: &Partition,
    id: &str,
) -> Result<(), Status> {
    let entry = Entry::find(&partitions.db, partition, id).await?;
    // `latest` is read again within the commit, since a correction may come first.
    let history = "e.seq <= $3
                   AND e.latest = (SELECT latest FROM entries WHERE tenant = $1 AND shelf = $2 AND seq = $3)";
    let mut batch = Batch::new();
    partition.delete(&mut batch, history, params![entry.seq]);
    partitions.db.commit(batch).await?;
    partitions.request_discard();
    Ok(())
}
