//! What follows a change to a shelf, and the background work that finishes what a request could
//! not: indexing, deleting vectors, and expiry.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::Result;
use reins_store::params;
use tokio::time::{sleep, timeout};

use super::{MEMORIES, Shelf, Shelves};

/// How often expired entries and idle indexes are dropped.
const TIDY: Duration = Duration::from_secs(60);
/// How often to look for work that another replica has left behind.
const SWEEP: Duration = Duration::from_secs(600);
/// A write indexes this many older entries along with its own.
const BACKLOG: i64 = 64;

impl Shelves {
    /// Gives vectors to the `count` entries that were just written. If that fails they can still
    /// be found by their words, and upkeep takes over.
    pub async fn written(&self, shelf: &Shelf, last_seq: i64, count: usize) {
        if self.indexer.embedder.is_some() {
            let patience = Duration::from_millis(10_000 + 250 * count as u64);
            let indexing = self.indexer.catch_up(shelf, last_seq, count as i64 + BACKLOG);
            if self.indexer.attempt(patience, indexing).await.is_err() {
                self.indexer.request_sweep();
            }
        }
    }

    /// Has the vectors of withdrawn entries deleted soon.
    pub fn withdrawn(&self) {
        self.indexer.wake.notify_one();
    }

    /// Drops what the indexes hold of erased shelves, and returns whether nothing is left.
    pub async fn erased(&self, shelves: &[Shelf; 2]) -> Result<bool> {
        shelves.iter().for_each(|shelf| self.words.forget(shelf));
        let sql = "SELECT 1 FROM discards WHERE tenant = $1 AND shelf IN ($2, $3) LIMIT 1";
        if self.db.first(sql, shelves[0].key(params![&shelves[1].id])).await?.is_none() {
            return Ok(true);
        }
        self.withdrawn();
        let discarded = timeout(Duration::from_secs(5), self.indexer.discard()).await;
        Ok(discarded.ok().transpose()?.is_some())
    }

    /// Whether search goes by meaning too, and a line that says so.
    pub fn status(&self) -> (bool, String) {
        match (self.indexer.obstacle(), &self.indexer.embedder) {
            (Some(obstacle), _) => (false, obstacle),
            (None, Some(embedder)) => (true, embedder.to_string()),
            (None, None) => (false, "search is lexical, since the embedding model is off".into()),
        }
    }

    /// Runs for as long as the service does.
    pub async fn maintain(self: Arc<Self>) {
        tokio::join!(self.keep_indexed(), self.keep_tidy());
    }

    async fn keep_indexed(&self) {
        if let Some(embedder) = &self.indexer.embedder {
            embedder.ready().await;
        }
        let mut pause = Duration::ZERO;
        loop {
            if let Err(error) = self.indexer.recover().await {
                self.indexer.fail(&error);
            } else if let Err(error) = self.sweep().await {
                self.indexer.fail(&error);
                // One text that the model refuses must not take vectors from everyone.
                let _ = self.indexer.recover().await;
            } else {
                pause = Duration::ZERO;
                if timeout(SWEEP, self.indexer.wake.notified()).await.is_err() {
                    self.indexer.behind.store(true, Ordering::Relaxed);
                }
                continue;
            }
            pause = (pause * 2).clamp(Duration::from_millis(250), Duration::from_secs(30));
            sleep(pause).await;
        }
    }

    /// Does whatever the vector index is owed. Episodes wait until someone searches them.
    async fn sweep(&self) -> Result<()> {
        self.indexer.discard().await?;
        if !self.indexer.behind.swap(false, Ordering::Relaxed) {
            return Ok(());
        }
        self.indexer.retire_other_models().await?;
        let sql = format!(
            "SELECT s.tenant, s.id, s.last_seq FROM shelves s LEFT JOIN indexed i
               ON i.tenant = s.tenant AND i.shelf = s.id AND i.vector_index LIKE $1
             WHERE s.last_seq > COALESCE(i.through, 0)
               AND (s.id LIKE '{MEMORIES:02x}%' OR i.through IS NOT NULL) LIMIT 1000"
        );
        while self.indexer.embedder.is_some() {
            let behind = self.db.query(sql.clone(), params![self.indexer.pattern()]).await?;
            if behind.is_empty() {
                break;
            }
            // A batch of each in turn, so that a large shelf does not hold up the small ones.
            let index = self.indexer.checked_index().await?;
            let mut outcome = Ok(0);
            for row in &behind {
                let shelf = Shelf::from_row(row)?;
                self.indexer.record(&index, &shelf, 0).await?;
                let advanced = self.indexer.advance(&index, &shelf, row.get(2)?).await;
                // One failure may be the shelf's own, and two in a round are likely everyone's.
                outcome = match outcome {
                    Ok(_) => advanced,
                    failed => advanced.map(|_| failed)?,
                };
            }
            outcome?;
        }
        Ok(())
    }

    async fn keep_tidy(&self) {
        let mut unsettled = false;
        loop {
            sleep(TIDY).await;
            self.words.evict();
            if let Err(error) = self.expire().await {
                tracing::warn!(%error, "cannot delete expired entries");
            }
            // Reorganising holds up writes, so it waits for a quiet spell.
            let changed = self.indexer.changed.swap(false, Ordering::Relaxed);
            if std::mem::replace(&mut unsettled, changed)
                && !changed
                && let Ok(index) = self.indexer.index().await
                && let Err(error) = index.collection.optimize().await
            {
                tracing::warn!(%error, "cannot reorganise the vectors");
            }
        }
    }
}
