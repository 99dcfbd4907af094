//! Stores memories: a duplicate merges, and a correction supersedes.

use reins_mesh::error;
use reins_proto::time;
use reins_proto::v1::Memory;
use reins_store::{Batch, Db, Error, Value, params, placeholders};
use tonic::{Code, Status};

use super::{COLUMNS, Entry, NewMemory, not_found};
use crate::partition::{Partition, PartitionState, Partitions};

/// The most memories in a partition, corrected ones included.
const CAPACITY: i64 = 1_000_000;
/// How often a write is tried while other replicas get in first.
const ATTEMPTS: usize = 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Outcome {
    Created,
    Corrected,
    Merged,
}

/// Stores all of the additions or none, and returns the memory that holds each. A run passes its
/// start time, and gets nothing back if its user has been erased since.
pub async fn write(
    partitions: &Partitions,
    partition: &Partition,
    additions: &[NewMemory],
    run_start: Option<i64>,
) -> Result<Vec<(Memory, Outcome)>, Status> {
    let (db, lock) = (&partitions.db, partitions.writers.lock(partition).await);
    for _ in 0..ATTEMPTS {
        let state = partition.state(db).await?;
        if run_start.is_some_and(|start| start <= state.erased_at) {
            return Ok(Vec::new());
        }
        let mut plan = Plan::new(partition, state, related(db, partition, additions).await?);
        let written = additions.iter().map(|new| plan.add(new)).collect::<Result<Vec<_>, _>>()?;
        let (last_seq, withdraws) = (plan.last_seq, plan.withdraws);
        if last_seq > CAPACITY && last_seq > state.last_seq {
            check_capacity(db, partition, last_seq - state.last_seq).await?;
        }
        match db.commit(plan.finish()).await {
            Err(Error::Conflict) => continue,
            outcome => outcome?,
        };
        drop(lock);
        if withdraws {
            partitions.request_discard();
        }
        partitions.embed_written(partition, last_seq, additions.len()).await;
        return Ok(written);
    }
    Err(Error::Conflict.into())
}

/// The stored memories that the additions name or repeat.
async fn related(
    db: &Db,
    partition: &Partition,
    additions: &[NewMemory],
) -> Result<Vec<Entry>, Error> {
    let ids = additions.iter().flat_map(|new| [&new.memory.id, &new.replaces]);
    let ids: Vec<Value> = ids.filter(|id| !id.is_empty()).map(Value::from).collect();
    let unnamed = additions.iter().filter(|new| !new.named);
    let fingerprints = unnamed.map(|new| Value::from(&new.fingerprint)).collect();
    let mut entries = Vec::new();
    for (column, values) in [("id", ids), ("fingerprint", fingerprints)] {
        if !values.is_empty() {
            let sql = format!(
                "SELECT {COLUMNS} FROM entries WHERE tenant = $1 AND shelf = $2 AND {column} IN ({})",
                placeholders(3, values.len())
            );
            for row in db.query(sql, partition.key(values)).await? {
                entries.push(Entry::read(&row)?);
            }
        }
    }
    entries.sort_by_key(|entry| entry.seq);
    entries.dedup_by_key(|entry| entry.seq);
    Ok(entries)
}

async fn check_capacity(db: &Db, partition: &Partition, more: i64) -> Result<(), Status> {
    let sql = "SELECT COUNT(*) FROM entries WHERE tenant = $1 AND shelf = $2";
    match db.first(sql, partition.key(vec![])).await? {
        Some(row) if row.get::<i64>(0)? + more > CAPACITY => {
            let message = format!("a user may have {CAPACITY} memories; forget some first");
            Err(error::status(Code::ResourceExhausted, "TOO_MANY_MEMORIES", message))
        }
        _ => Ok(()),
    }
}

/// The changes that some additions make to a partition as it was read.
struct Plan<'a> {
    partition: &'a Partition,
    read: PartitionState,
    entries: Vec<Entry>,
    changes: Batch,
    last_seq: i64,
    withdraws: bool,
}

impl<'a> Plan<'a> {
    fn new(partition: &'a Partition, read: PartitionState, mut entries: Vec<Entry>) -> Self {
        let mut changes = Batch::new();
        // What has expired must give up its id, even if maintenance has not come by yet.
        let withdraws = entries.extract_if(.., |entry| entry.is_expired()).count() > 0;
        if withdraws {
            partition.delete(&mut changes, "e.expires_at <= $3", params![time::now()]);
        }
        Self { partition, read, entries, changes, last_seq: read.last_seq, withdraws }
    }

    fn add(&mut self, new: &NewMemory) -> Result<(Memory, Outcome), Status> {
        let with_id = |id: &str| self.entries.iter().position(|entry| entry.memory.id == id);
        let is_live = |entry: &Entry| entry.memory.superseded_by.is_empty();
        let namesake = with_id(&new.memory.id);
        let twin = match namesake {
            None if !new.named => (self.entries.iter())
                .position(|entry| entry.fingerprint == new.fingerprint && is_live(entry)),
            namesake => namesake,
        };
        let replaced = match new.replaces.as_str() {
            "" => None,
            id => Some(with_id(id).ok_or_else(|| not_found(id))?),
        };

        let expires_at = new.memory.expire_time.map(|time| time::millis(&time));
        let pending = replaced.filter(|&old| Some(old) != twin && is_live(&self.entries[old]));
        if let Some(twin) = twin.map(|twin| &self.entries[twin]) {
            let is_repeat = namesake.is_some() && !new.named;
            let is_same = twin.fingerprint == new.fingerprint && twin.expires_at == expires_at;
            if is_repeat || (is_same && pending.is_none()) {
                return Ok((twin.memory.clone(), Outcome::Merged));
            }
        }
        if let Some(old) = replaced.map(|old| &self.entries[old]).filter(|old| !is_live(old)) {
            let Memory { id, superseded_by, .. } = &old.memory;
            let message =
                format!("the memory `{id}` was corrected by `{superseded_by}`; replace that");
            return Err(error::status(Code::FailedPrecondition, "MEMORY_SUPERSEDED", message));
        }

        self.last_seq += 1;
        let (seq, memory, fingerprint) = (self.last_seq, &new.memory, &new.fingerprint);
        let superseded: Vec<usize> = twin.into_iter().chain(pending).collect();
        superseded.iter().for_each(|&old| self.supersede(old, &memory.id, expires_at));
        self.changes.execute(
            "INSERT INTO entries VALUES ($1, $2, $3, $4, $3, NULL, $5, $6, $7)",
            self.partition.key(params![
                seq,
                &memory.id,
                fingerprint,
                expires_at,
                Value::message(memory)
            ]),
        );
        let (fingerprint, memory) = (fingerprint.clone(), memory.clone());
        self.entries.push(Entry {
            seq,
            latest: seq,
            fingerprint,
            expires_at,
            memory: memory.clone(),
        });
        Ok((memory, if superseded.is_empty() { Outcome::Created } else { Outcome::Corrected }))
    }

    /// Makes an entry part of the history of the newest, with which it will expire.
    fn supersede(&mut self, old: usize, by: &str, expires_at: Option<i64>) {
        let Entry { seq, latest, memory, .. } = &mut self.entries[old];
        if memory.id == by {
            memory.id = format!("{by}~{seq}");
        }
        if memory.superseded_by.is_empty() {
            memory.superseded_by = by.to_owned();
            self.partition.withdraw(&mut self.changes, "e.seq = $3", params![*seq]);
            self.changes.execute(
                "UPDATE entries SET latest = $4, expires_at = $5
                 WHERE tenant = $1 AND shelf = $2 AND latest = $3",
                self.partition.key(params![*latest, self.last_seq, expires_at]),
            );
            self.withdraws = true;
        }
        self.changes.execute(
            "UPDATE entries SET id = $4, superseded_by = $5
             WHERE tenant = $1 AND shelf = $2 AND seq = $3",
            self.partition.key(params![*seq, &memory.id, &memory.superseded_by]),
        );
    }

    /// A batch that conflicts if the partition has changed since it was read.
    fn finish(self) -> Batch {
        if self.changes.is_empty() {
            return self.changes;
        }
        let mut batch = self.partition.advance(self.read, self.last_seq);
        batch.append(self.changes);
        self.partition.await_vectors(&mut batch);
        batch
    }
}
