//! A shelf is a numbered series of searchable entries: one user's memories, a tenant's shared
//! ones, or one user's episodes.
//!
//! An entry's text never changes and its number, `seq`, is never used again. So an index needs to
//! remember only how far it has got, and any replica can bring one up to date from SQL.
//! Only an erased shelf that has been dropped, with all progress on it, starts again from one.

mod expiry;
mod indexer;
mod probe;
mod ranking;
mod search;
mod upkeep;
mod words;

use std::hash::{DefaultHasher, Hash, Hasher};

use reins_proto::time;
use reins_search::Embedder;
use reins_store::{Batch, Db, Result, Row, Value, params, placeholders};
use tokio::sync::{Mutex, MutexGuard};
use uuid::Uuid;

use self::indexer::Indexer;
pub use self::search::Search;
use self::words::WordCache;
use crate::vectors::VectorStore;
use crate::{episodes, memories, text};

/// What a shelf holds. It is the first byte of the shelf's id.
const MEMORIES: u8 = 1;
const EPISODES: u8 = 2;

const IDS_PER_QUERY: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Shelf {
    pub tenant: String,
    /// Twelve bytes, in hexadecimal.
    id: String,
}

/// A shelf's row. One that has never been written to has the default.
#[derive(Clone, Copy, Default)]
pub struct ShelfState {
    pub last_seq: i64,
    pub removals: i64,
    pub erased_at: i64,
    /// Changes when numbers may be used again: after an erasure, or if the database has lost commits.
    pub numbering: [u8; 8],
}

/// What search reads of an entry.
pub struct Document {
    /// What is embedded.
    pub text: String,
    /// Further words to find it by.
    pub label: String,
    /// For a line of a dialogue: when it was said, in seconds.
    pub spoken_at: Option<i64>,
    /// Whose words or whose run it is: a speaker, or an agent.
    pub author: String,
}

impl Shelf {
    pub fn memories(tenant: &str, user: &str) -> Self {
        Self::new(MEMORIES, &[tenant, user])
    }

    pub fn shared(tenant: &str) -> Self {
        Self::new(MEMORIES, &[tenant])
    }

    pub fn episodes(tenant: &str, user: &str) -> Self {
        Self::new(EPISODES, &[tenant, user])
    }

    fn new(kind: u8, owner: &[&str]) -> Self {
        let mut id = text::hash::<12>(owner);
        id[0] = kind;
        Self { tenant: owner[0].to_owned(), id: hex::encode(id) }
    }

    /// The shelf in a row's first two columns.
    fn from_row(row: &Row) -> Result<Self> {
        Ok(Self { tenant: row.get(0)?, id: row.get(1)? })
    }

    /// The parameters `$1` and `$2`, followed by `more`.
    pub fn key(&self, more: Vec<Value>) -> Vec<Value> {
        params![&self.tenant, &self.id].into_iter().chain(more).collect()
    }

    pub async fn state(&self, db: &Db) -> Result<ShelfState> {
        Ok(states(db, std::slice::from_ref(self)).await?[0])
    }

    /// Makes the batch wait for other writers of the shelf, and them for it.
    pub fn lock(&self, batch: &mut Batch) {
        batch.execute(
            "INSERT INTO shelves VALUES ($1, $2, 0, 0, 0)
             ON CONFLICT (tenant, id) DO UPDATE SET last_seq = shelves.last_seq",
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

    /// Has both indexes drop the entries that match, which the batch then deletes or supersedes.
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

    /// Reads a row of [`Self::entries_after`].
    fn document(&self, row: &Row) -> Result<Document> {
        Ok(match self.point(0).as_bytes()[0] {
            EPISODES => episodes::document(row.message(2)?),
            _ => memories::document(row.message(2)?),
        })
    }

    /// The id of an entry's vector: the shelf's id, then the entry's `seq`.
    fn point(&self, seq: i64) -> Uuid {
        let shelf = u128::from_str_radix(&self.id, 16).unwrap_or_default();
        Uuid::from_u128(shelf << 32 | seq as u128)
    }

    /// The `seq` that a vector's id names, if it is of this shelf.
    fn seq_of(&self, point: Uuid) -> Option<i64> {
        let seq = i64::from(point.as_u128() as u32);
        (self.point(seq) == point).then_some(seq)
    }
}

/// The states of one or two shelves of one tenant.
async fn states(db: &Db, shelves: &[Shelf]) -> Result<Vec<ShelfState>> {
    let sql = "SELECT id, last_seq, removals, erased_at, {incarnation} FROM shelves
               WHERE tenant = $1 AND id IN ($2, $3)";
    let mut states = vec![ShelfState::default(); shelves.len()];
    for row in db.query(sql, shelves[0].key(params![&shelves[shelves.len() - 1].id])).await? {
        let (id, last_seq, removals) = (row.get::<&str>(0)?, row.get(1)?, row.get(2)?);
        let index = usize::from(id != shelves[0].id);
        let erased_at: i64 = row.get(3)?;
        let numbering = text::hash(&[&erased_at.to_string(), row.get(4)?]);
        states[index] = ShelfState { last_seq, removals, erased_at, numbering };
    }
    Ok(states)
}

/// All shelves, with this replica's indexes of them.
pub struct Shelves {
    pub db: Db,
    words: WordCache,
    indexer: Indexer,
    /// The cosine from which an entry is relevant by its meaning alone.
    similarity: f32,
    /// Spares writers in one replica from conflicting with each other.
    pub writers: Locks,
}

impl Shelves {
    pub fn new(
        db: Db,
        embedder: Option<Embedder>,
        store: Box<dyn VectorStore>,
        similarity: f32,
    ) -> Self {
        let indexer = Indexer::new(db.clone(), embedder, store);
        Self { db, words: WordCache::default(), indexer, similarity, writers: Locks::default() }
    }
}

/// A lock for each shelf. Shelves may share one.
pub struct Locks([Mutex<()>; 256]);

impl Default for Locks {
    fn default() -> Self {
        Self(std::array::from_fn(|_| Mutex::new(())))
    }
}

impl Locks {
    pub async fn lock(&self, shelf: &Shelf) -> MutexGuard<'_, ()> {
        let mut hasher = DefaultHasher::new();
        shelf.hash(&mut hasher);
        self.0[hasher.finish() as usize % self.0.len()].lock().await
    }
}
