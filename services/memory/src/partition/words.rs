//! The lexical index: built in memory from SQL when a partition is first searched, and dropped when it
//! no longer is. It is per partition, so nobody's words bear on another's ranking, and it needs no
//! Qdrant.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use moka::policy::EvictionPolicy;
use moka::sync::Cache;
use reins_search::{Lexicon, Query};
use reins_store::{Db, Error, Result, Row};
use tokio::sync::RwLock;
use tokio::task::spawn_blocking;

use super::{Kind, Partition, PartitionState};

/// Entries to read at a time.
const PAGE: usize = 2000;
/// How long an index is kept after its last search.
const IDLE: Duration = Duration::from_secs(600);
/// The most entries to keep indexed. Past it, the partitions searched longest ago are dropped.
const CAPACITY: u32 = 2_000_000;
/// The longest pause, in seconds, within one dialogue.
const PAUSE: i64 = 1800;

#[derive(Default)]
pub(super) struct Words {
    pub lexicon: Lexicon,
    /// In the order of the lexicon, which is that of `seq`.
    pub items: Vec<Item>,
    /// Each author, with their number and their name as terms.
    pub authors: HashMap<String, (usize, Query)>,
    through: i64,
    removals: i64,
    numbering: [u8; 8],
    last_spoken_at: Option<i64>,
}

pub(super) struct Item {
    pub seq: i64,
    /// Zero once the entry is gone.
    pub expires_at: i64,
    pub author: usize,
    /// Whether it is the next line of the same dialogue as the item before.
    pub replies: bool,
    /// Whether it has a question near its end.
    pub asks: bool,
    /// In bytes.
    pub length: u16,
}

pub(super) struct WordCache(Cache<Partition, Cached>);

#[derive(Clone, Default)]
struct Cached {
    words: Arc<RwLock<Words>>,
    size: u32,
}

impl WordCache {
    pub fn new() -> Self {
        let cache = Cache::builder().eviction_policy(EvictionPolicy::lru()).time_to_idle(IDLE);
        Self(cache.weigher(|_, it: &Cached| it.size).max_capacity(CAPACITY.into()).build())
    }

    /// A partition's index, at least as new as `state`.
    pub async fn get(
        &self,
        db: &Db,
        partition: &Partition,
        state: PartitionState,
    ) -> Result<Arc<RwLock<Words>>> {
        let Cached { words: shared, size } = self.0.get_with_by_ref(partition, Cached::default);
        let weight = state.last_seq * i64::from(partition.kind.weight);
        let new_size = weight.min(CAPACITY.into()) as u32;
        if size != new_size {
            self.0.insert(partition.clone(), Cached { words: shared.clone(), size: new_size });
        }
        if shared.read().await.is_current(state) {
            return Ok(shared);
        }

        let mut words = shared.clone().write_owned().await;
        if words.numbering != state.numbering {
            *words = Words { numbering: state.numbering, ..Words::default() };
        }
        if words.removals < state.removals {
            let live = partition.live(db, 0, words.through).await?;
            words.keep(&live);
            words.removals = state.removals;
        }
        while words.through < state.last_seq {
            let rows = partition.entries_after(db, words.through, PAGE).await?;
            let kind = partition.kind;
            let added = spawn_blocking(move || {
                rows.iter().try_for_each(|row| words.add(kind, row))?;
                if rows.len() < PAGE {
                    words.through = words.through.max(state.last_seq);
                }
                Ok::<_, Error>(words)
            });
            words = added.await.map_err(|error| Error::Invalid(error.to_string()))??;
        }
        Ok(shared)
    }

    pub fn forget(&self, partition: &Partition) {
        self.0.invalidate(partition);
    }

    pub fn evict(&self) {
        self.0.run_pending_tasks();
    }
}

impl Words {
    fn is_current(&self, state: PartitionState) -> bool {
        self.numbering == state.numbering
            && self.through >= state.last_seq
            && self.removals >= state.removals
    }

    fn add(&mut self, kind: &Kind, row: &Row) -> Result<()> {
        let document = (kind.document)(row)?;
        let pause = document.spoken_at.zip(self.last_spoken_at).map(|(now, then)| now - then);
        let number = self.authors.len();
        let author = self.authors.entry(document.author);
        let author = author.or_insert_with_key(|name| (number, Query::new(name)));
        self.items.push(Item {
            seq: row.get(0)?,
            expires_at: row.get::<Option<i64>>(1)?.unwrap_or(i64::MAX),
            author: author.0,
            replies: pause.is_some_and(|pause| (0..=PAUSE).contains(&pause)),
            asks: document.text.chars().rev().take(60).any(|c| matches!(c, '?' | '？')),
            length: document.text.len().try_into().unwrap_or(u16::MAX),
        });
        self.lexicon.add_labelled(&document.text, &document.label);
        self.through = row.get(0)?;
        self.last_spoken_at = document.spoken_at;
        Ok(())
    }

    /// Marks as gone what is not in `live`. Once that is most of the index, it starts afresh.
    fn keep(&mut self, live: &[i64]) {
        if live.len() * 2 < self.items.len() {
            *self = Self { numbering: self.numbering, ..Self::default() };
        }
        for item in self.items.iter_mut().filter(|item| live.binary_search(&item.seq).is_err()) {
            item.expires_at = 0;
        }
    }
}
