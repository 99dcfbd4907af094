//! The lexical index: built in memory from SQL when a shelf is first searched, and dropped when it
//! no longer is. It is per shelf, so nobody's words bear on another's ranking, and it needs no
//! Qdrant.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use reins_search::{Lexicon, Query};
use reins_store::{Db, Error, Result, Row};
use tokio::sync::RwLock;
use tokio::task::spawn_blocking;

use super::{Shelf, ShelfState};

/// Entries to read at a time.
const PAGE: usize = 2000;
/// How long an index is kept after its last search.
const IDLE: Duration = Duration::from_secs(600);
/// The most entries to keep indexed. Past it, the shelves searched longest ago are dropped.
const CAPACITY: usize = 2_000_000;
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
}

#[derive(Default)]
pub(super) struct WordCache(Mutex<HashMap<Shelf, Cached>>);

struct Cached {
    words: Arc<RwLock<Words>>,
    used: Instant,
    size: usize,
}

impl WordCache {
    /// A shelf's index, at least as new as `state`.
    pub async fn get(
        &self,
        db: &Db,
        shelf: &Shelf,
        state: ShelfState,
    ) -> Result<Arc<RwLock<Words>>> {
        let shared = {
            let mut cache = self.0.lock();
            let words = cache.remove(shelf).map(|cached| cached.words).unwrap_or_default();
            let (used, size) = (Instant::now(), state.last_seq as usize);
            cache.insert(shelf.clone(), Cached { words: words.clone(), used, size });
            words
        };
        if shared.read().await.is_current(state) {
            return Ok(shared);
        }

        let mut words = shared.clone().write_owned().await;
        if words.numbering != state.numbering {
            *words = Words { numbering: state.numbering, ..Words::default() };
        }
        if words.removals < state.removals {
            let live = shelf.live(db, 0, words.through).await?;
            words.keep(&live);
            words.removals = state.removals;
        }
        while words.through < state.last_seq {
            let (rows, shelf) =
                (shelf.entries_after(db, words.through, PAGE).await?, shelf.clone());
            let added = spawn_blocking(move || {
                rows.iter().try_for_each(|row| words.add(&shelf, row))?;
                if rows.len() < PAGE {
                    words.through = words.through.max(state.last_seq);
                }
                Ok::<_, Error>(words)
            });
            words = added.await.map_err(|error| Error::Invalid(error.to_string()))??;
        }
        Ok(shared)
    }

    pub fn forget(&self, shelf: &Shelf) {
        self.0.lock().remove(shelf);
    }

    pub fn evict(&self) {
        let mut cache = self.0.lock();
        let mut kept: Vec<_> = cache.drain().filter(|(_, it)| it.used.elapsed() < IDLE).collect();
        kept.sort_by_key(|(_, cached)| std::cmp::Reverse(cached.used));
        let mut size = 0;
        cache.extend(kept.into_iter().take_while(|(_, cached)| {
            size += cached.size;
            size - cached.size < CAPACITY
        }));
    }
}

impl Words {
    fn is_current(&self, state: ShelfState) -> bool {
        self.numbering == state.numbering
            && self.through >= state.last_seq
            && self.removals >= state.removals
    }

    fn add(&mut self, shelf: &Shelf, row: &Row) -> Result<()> {
        let document = shelf.document(row)?;
        let pause = document.spoken_at.zip(self.last_spoken_at).map(|(now, then)| now - then);
        let number = self.authors.len();
        let author = self.authors.entry(document.author);
        let author = author.or_insert_with_key(|name| (number, Query::new(name)));
        self.items.push(Item {
            seq: row.get(0)?,
            expires_at: row.get::<Option<i64>>(1)?.unwrap_or(i64::MAX),
            author: author.0,
            replies: pause.is_some_and(|pause| (0..=PAUSE).contains(&pause)),
        });
        self.lexicon.add_labelled(&document.text, &document.label);
        (self.through, self.last_spoken_at) = (row.get(0)?, document.spoken_at);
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
