//! The search index. A partition is a numbered series of searchable entries of one [`Kind`] and one
//! owner, such as a user's memories. In SQL and in Qdrant its stored name is `shelf`.
//!
//! An entry's text never changes and its number, `seq`, is never used again. So an index needs to
//! remember only how far it has got, and any replica can bring one up to date from SQL.
//! Only an erased partition that has been dropped, with all progress on it, starts again from one.

mod expiry;
mod health;
mod indexer;
mod maintenance;
mod probe;
mod ranking;
mod search;
mod words;

use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use moka::sync::Cache;
use reins_proto::time;
use reins_search::Embedder;
use reins_store::{Batch, Db, Error, Result, Row, Value, params, placeholders};
use tokio::sync::{Mutex, OwnedMutexGuard};
use uuid::Uuid;

use self::indexer::Indexer;
pub use self::search::{Hit, Search};
use self::words::WordCache;
use crate::text;
use crate::vectors::VectorStore;

const IDS_PER_QUERY: usize = 64;
/// Where the number of a piece goes in the id of its vector: the byte after the kind's tag.
const PIECE_SHIFT: u32 = 112;

/// Stands for a kind that a newer version has stored. Its entries can expire, but cannot be read.
static NEWER: Kind = Kind {
    tag: 0,
    document: |_| Err(Error::Invalid("a newer version of Reins stored the entry".into())),
    is_embedded_eagerly: false,
    most_vectors: u8::MAX,
    weight: 1,
};

/// All that the index knows about a kind of entry.
#[derive(Debug)]
pub struct Kind {
    /// The first byte of its partitions' ids. It is stored.
    pub tag: u8,
    /// What to search of an entry, whose body is in the third column of the row.
    pub document: fn(&Row) -> Result<Searchable>,
    /// Whether its entries get their vectors in the background, and not at the first search.
    pub is_embedded_eagerly: bool,
    /// A long entry has a vector for each piece that the model can read. This may never be lowered,
    /// since it is also how many are deleted with an entry.
    pub most_vectors: u8,
    /// The memory that an entry takes in the lexical index, where a sentence or two count as one.
    pub weight: u32,
}

#[derive(Clone, Debug)]
pub struct Partition {
    kind: &'static Kind,
    pub tenant: String,
    /// Twelve bytes, in hexadecimal.
    id: String,
}

/// A partition's row. One that has never been written to has the default.
#[derive(Clone, Copy, Default)]
pub struct PartitionState {
    pub last_seq: i64,
    pub removals: i64,
    pub erased_at: i64,
    /// Changes when numbers may be used again: after an erasure, or if the database has lost commits.
    pub numbering: [u8; 8],
}

/// What search reads of an entry.
pub struct Searchable {
    /// What is embedded.
    pub text: String,
    /// Further words to find it by.
    pub label: String,
    /// For a line of a dialogue: when it was said, in seconds.
    pub spoken_at: Option<i64>,
    /// Whose words or whose run it is: a speaker, or an agent.
    pub author: String,
}

impl Partition {
    /// The `owner` is a tenant, and then whatever narrows it.
    pub fn new(kind: &'static Kind, owner: &[&str]) -> Self {
        let mut id = text::hash::<12>(owner);
        id[0] = kind.tag;
        Self { kind, tenant: owner[0].to_owned(), id: hex::encode(id) }
    }

    /// The partition in a row's first two columns.
    fn from_row(row: &Row, kinds: &[&'static Kind]) -> Result<Self> {
        let id: String = row.get(1)?;
        let kind = kinds.iter().find(|kind| id.starts_with(&hex::encode([kind.tag])));
        Ok(Self { kind: kind.copied().unwrap_or(&NEWER), tenant: row.get(0)?, id })
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    /// The parameters `$1` and `$2`, followed by `more`.
    pub fn key(&self, more: Vec<Value>) -> Vec<Value> {
        params![&self.tenant, &self.id].into_iter().chain(more).collect()
    }

    /// Begins a batch that conflicts if the partition has changed since it was `read`.
    pub fn advance(&self, read: PartitionState, last_seq: i64) -> Batch {
        let mut batch = Batch::new();
        batch.require(
            "INSERT INTO shelves VALUES ($1, $2, $3, 0, 0)
             ON CONFLICT (tenant, id) DO UPDATE SET last_seq = $3
             WHERE shelves.last_seq = $4 AND shelves.removals = $5",
            self.key(params![last_seq, read.last_seq, read.removals]),
        );
        batch
    }

    pub async fn state(&self, db: &Db) -> Result<PartitionState> {
        Ok(states(db, std::slice::from_ref(self)).await?[0])
    }

    /// Makes the batch wait for other writers of the partition, and them for it.
    pub fn lock(&self, batch: &mut Batch) {
        batch.execute(
            "INSERT INTO shelves VALUES ($1, $2, 0, 0, 0)
             ON CONFLICT (tenant, id) DO UPDATE SET last_seq = shelves.last_seq",
            self.key(vec![]),
        );
    }

    /// Queues the partition for maintenance, which embeds its new entries unless a request does first.
    pub fn await_vectors(&self, batch: &mut Batch) {
        batch.execute(
            "INSERT INTO unembedded VALUES ($1, $2) ON CONFLICT DO NOTHING",
            self.key(vec![]),
        );
    }

    /// The entries with these ids that are neither superseded nor expired.
    pub async fn live_entries<M: prost::Message + Default>(
        &self,
        db: &Db,
        ids: &[String],
    ) -> Result<Vec<(String, M)>> {
        let mut entries = Vec::new();
        for ids in ids.chunks(IDS_PER_QUERY) {
            let sql = format!(
                "SELECT id, body FROM entries
                 WHERE tenant = $1 AND shelf = $2 AND superseded_by IS NULL
                   AND (expires_at IS NULL OR expires_at > $3) AND id IN ({})",
                placeholders(4, ids.len())
            );
            let values = [params![time::now()], ids.iter().map(Value::from).collect()].concat();
            for row in db.query(sql, self.key(values)).await? {
                entries.push((row.get(0)?, row.message(1)?));
            }
        }
        Ok(entries)
    }

    /// Up to `limit` live entries with their `seq`, the latest written first.
    pub async fn latest<M: prost::Message + Default>(
        &self,
        db: &Db,
        limit: usize,
    ) -> Result<Vec<(i64, M)>> {
        let sql = "SELECT seq, body FROM entries
                   WHERE tenant = $1 AND shelf = $2 AND superseded_by IS NULL
                     AND (expires_at IS NULL OR expires_at > $3) ORDER BY seq DESC LIMIT $4";
        let rows = db.query(sql, self.key(params![time::now(), limit as i64])).await?;
        rows.iter().map(|row| Ok((row.get(0)?, row.message(1)?))).collect()
    }

    /// Deletes every entry, and refuses from now on the writes of runs that have already begun.
    pub fn erase(&self, batch: &mut Batch) {
        batch.execute(
            "INSERT INTO shelves VALUES ($1, $2, 0, 0, $3)
             ON CONFLICT (tenant, id) DO UPDATE SET erased_at = $3",
            self.key(params![time::now()]),
        );
        self.delete(batch, "TRUE", vec![]);
    }

    /// Deletes the entries that match a condition on `e`, whose parameters start at `$3`.
    pub fn delete(&self, batch: &mut Batch, condition: &str, values: Vec<Value>) {
        self.withdraw(batch, condition, values.clone());
        let sql =
            format!("DELETE FROM entries AS e WHERE tenant = $1 AND shelf = $2 AND {condition}");
        batch.execute(sql, self.key(values));
    }

    /// Queues the matching entries for removal from both indexes. The caller then deletes or
    /// supersedes them in the same batch.
    pub fn withdraw(&self, batch: &mut Batch, condition: &str, values: Vec<Value>) {
        let count = "UPDATE shelves SET removals = removals + 1 WHERE tenant = $1 AND id = $2";
        let discard = format!(
            "INSERT INTO discards SELECT i.vector_index, e.tenant, e.shelf, e.seq
             FROM indexed i JOIN entries e ON e.tenant = i.tenant AND e.shelf = i.shelf
             WHERE i.tenant = $1 AND i.shelf = $2 AND {condition} ON CONFLICT DO NOTHING"
        );
        batch.execute(count, self.key(vec![])).execute(discard, self.key(values));
    }

    /// Up to `limit` live entries after `seq`, each as its `seq`, `expires_at` and `body`.
    async fn entries_after(&self, db: &Db, seq: i64, limit: usize) -> Result<Vec<Row>> {
        let sql = "SELECT seq, expires_at, body FROM entries
                   WHERE tenant = $1 AND shelf = $2 AND seq > $3 AND superseded_by IS NULL
                   ORDER BY seq LIMIT $4";
        db.query(sql, self.key(params![seq, limit as i64])).await
    }

    /// The `seq` of each live entry in `after + 1..=through`, in order.
    async fn live(&self, db: &Db, after: i64, through: i64) -> Result<Vec<i64>> {
        let sql = "SELECT seq FROM entries WHERE tenant = $1 AND shelf = $2
                   AND seq > $3 AND seq <= $4 AND superseded_by IS NULL ORDER BY seq";
        let rows = db.query(sql, self.key(params![after, through])).await?;
        rows.iter().map(|row| row.get(0)).collect()
    }

    /// The ids that an entry's vectors can have: the partition's id, with the number of the piece
    /// mixed into it, and then the entry's `seq`.
    fn points(&self, seq: i64) -> impl Iterator<Item = Uuid> + use<> {
        let first = self.first_point() | seq as u128;
        let pieces = 0..u128::from(self.kind.most_vectors);
        pieces.map(move |piece| Uuid::from_u128(first ^ piece << PIECE_SHIFT))
    }

    /// The `seq` that a vector's id names, if it is of this partition.
    fn seq_of(&self, point: Uuid) -> Option<i64> {
        let rest = (point.as_u128() ^ self.first_point()) & !(0xff << PIECE_SHIFT);
        u32::try_from(rest).ok().map(i64::from)
    }

    fn first_point(&self) -> u128 {
        u128::from_str_radix(&self.id, 16).unwrap_or_default() << 32
    }
}

impl PartialEq for Partition {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id && self.tenant == other.tenant
    }
}

impl Eq for Partition {}

impl Hash for Partition {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.id.hash(hasher);
    }
}

/// The states of some partitions of one tenant.
pub async fn states(db: &Db, partitions: &[Partition]) -> Result<Vec<PartitionState>> {
    let mut states = vec![PartitionState::default(); partitions.len()];
    let Some((first, others)) = partitions.split_first() else { return Ok(states) };
    let sql = format!(
        "SELECT id, last_seq, removals, erased_at, {{incarnation}} FROM shelves
         WHERE tenant = $1 AND id IN ({})",
        placeholders(2, partitions.len())
    );
    for row in
        db.query(sql, first.key(others.iter().map(|it| Value::from(&it.id)).collect())).await?
    {
        let (id, last_seq, removals) = (row.get::<&str>(0)?, row.get(1)?, row.get(2)?);
        let Some(index) = partitions.iter().position(|it| it.id == id) else { continue };
        let erased_at: i64 = row.get(3)?;
        let numbering = text::hash(&[&erased_at.to_string(), row.get(4)?]);
        states[index] = PartitionState { last_seq, removals, erased_at, numbering };
    }
    Ok(states)
}

/// All partitions, with this replica's indexes of them.
pub struct Partitions {
    pub db: Db,
    words: WordCache,
    indexer: Indexer,
    /// The cosine from which an entry is relevant by its meaning alone.
    similarity: f32,
    /// Spares writers in one replica from conflicting with each other.
    pub writers: Locks,
}

impl Partitions {
    pub fn new(
        db: Db,
        kinds: &'static [&'static Kind],
        embedder: Option<Embedder>,
        store: Box<dyn VectorStore>,
        similarity: f32,
    ) -> Self {
        let indexer = Indexer::new(db.clone(), kinds, embedder, store);
        Self { db, words: WordCache::new(), indexer, similarity, writers: Locks::default() }
    }
}

/// A lock for each partition that is in use. It only saves effort, so it may be evicted while held.
pub struct Locks(Cache<Partition, Arc<Mutex<()>>>);

impl Default for Locks {
    fn default() -> Self {
        Self(Cache::builder().time_to_idle(Duration::from_secs(300)).build())
    }
}

impl Locks {
    pub async fn lock(&self, partition: &Partition) -> OwnedMutexGuard<()> {
        self.0.get_with_by_ref(partition, Arc::default).lock_owned().await
    }
}
