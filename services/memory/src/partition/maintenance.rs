//! What follows a change to a partition, and the background work that finishes what a request could
//! not: indexing, deleting vectors, and expiry.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::Result;
use reins_fair::Flow;
use reins_mesh::retry::Backoff;
use reins_store::{Batch, params};
use tokio::time::{sleep, timeout};

use super::indexer::VectorIndex;
use super::{Kind, Partition, Partitions};

/// How often expired entries and idle indexes are dropped.
const TIDY: Duration = Duration::from_secs(60);
/// How often to look for work that another replica has left behind.
const SWEEP: Duration = Duration::from_secs(600);
/// A write indexes this many older entries along with its own.
const BACKLOG: i64 = 64;

impl Partitions {
    /// Gives vectors to the `count` entries that were just written. If that fails they can still
    /// be found by their words, and maintenance takes over.
    pub async fn embed_written(&self, partition: &Partition, last_seq: i64, count: usize) {
        if self.indexer.embedder.is_some() {
            let time_limit = Duration::from_millis(10_000 + 250 * count as u64);
            let indexing = self.indexer.catch_up(partition, last_seq, count as i64 + BACKLOG);
            if self.indexer.attempt(time_limit, indexing).await.is_none() {
                self.indexer.request_sweep();
            }
        }
    }

    /// Wakes maintenance, which embeds the entries that have no vector yet.
    pub fn request_embedding(&self) {
        self.indexer.request_sweep();
    }

    /// How many of a partition's entries wait for their vectors.
    pub async fn unembedded(&self, partition: &Partition) -> reins_store::Result<i64> {
        if self.indexer.embedder.is_none() {
            return Ok(0);
        }
        let sql = "SELECT COUNT(*) FROM entries WHERE tenant = $1 AND shelf = $2 AND seq > (
                       SELECT COALESCE(MAX(through), 0) FROM indexed
                       WHERE tenant = $1 AND shelf = $2 AND vector_index LIKE $3
                   )";
        let row = self.db.first(sql, partition.key(params![self.indexer.pattern()])).await?;
        row.map_or(Ok(0), |row| row.get(0))
    }

    /// Wakes maintenance, which deletes the vectors of deleted and superseded entries.
    pub fn request_discard(&self) {
        self.indexer.wake.notify_one();
    }

    /// Drops what the indexes hold of erased partitions, and returns whether nothing is left.
    pub async fn purge_indexes(&self, partitions: &[Partition; 2]) -> Result<bool> {
        partitions.iter().for_each(|partition| self.words.forget(partition));
        let sql = "SELECT 1 FROM discards WHERE tenant = $1 AND shelf IN ($2, $3) LIMIT 1";
        if self.db.first(sql, partitions[0].key(params![&partitions[1].id])).await?.is_none() {
            return Ok(true);
        }
        self.request_discard();
        let discarded = timeout(Duration::from_secs(5), self.indexer.discard()).await;
        Ok(discarded.ok().transpose()?.is_some())
    }

    /// Whether search goes by meaning too, and a line that says so.
    pub fn status(&self) -> (bool, String) {
        match (self.indexer.why_unavailable(), &self.indexer.embedder) {
            (Some(reason), _) => (false, reason),
            (None, Some(embedder)) => (true, embedder.to_string()),
            (None, None) => (false, "search is lexical, since the embedding model is off".into()),
        }
    }

    /// Runs for as long as the service does.
    pub async fn maintain(self: Arc<Self>) {
        tokio::join!(self.keep_indexed(), self.keep_tidy(), self.indexer.keep_healthy());
    }

    async fn keep_indexed(&self) {
        if let Some(embedder) = &self.indexer.embedder {
            embedder.ready().await;
        }
        let fresh = || Backoff::between(Duration::from_millis(250), Duration::from_secs(30));
        let mut backoff = fresh();
        loop {
            if let Err(error) = self.sweep().await {
                tracing::warn!(
                    cause = format!("{error:#}"),
                    "indexing failed, and will be tried again"
                );
                self.indexer.request_check(&error);
                self.indexer.behind.store(true, Ordering::Relaxed);
                backoff.wait().await;
                continue;
            }
            backoff = fresh();
            if timeout(SWEEP, self.indexer.wake.notified()).await.is_err() {
                self.indexer.behind.store(true, Ordering::Relaxed);
            }
        }
    }

    /// Applies pending deletions, and embeds the entries that have no vector yet.
    async fn sweep(&self) -> Result<()> {
        self.indexer.discard().await?;
        if !self.indexer.behind.swap(false, Ordering::Relaxed) {
            return Ok(());
        }
        if self.indexer.embedder.is_none() {
            return self.indexer.retire_other_models().await;
        }
        let sql = format!(
            "SELECT s.tenant, s.id, s.last_seq FROM unembedded u JOIN shelves s ON s.tenant = u.tenant AND s.id = u.shelf
             WHERE {} ORDER BY s.id LIMIT 1000",
            self.kind_condition(|_| true),
        );
        let mut index = None;
        loop {
            self.list_for_new_index(&mut index).await?;
            let behind = self.db.query(sql.clone(), vec![]).await?;
            let (Some(index), false) = (&index, behind.is_empty()) else { return Ok(()) };
            // A batch of each in turn, so that a large partition does not hold up the small ones.
            let mut failure = None;
            for row in &behind {
                let partition = Partition::from_row(row, self.indexer.kinds)?;
                self.indexer.record(index, &partition, 0).await?;
                let advanced = self.indexer.advance(index, &partition, row.get(2)?);
                match Flow::new(&partition.tenant, "").scope(advanced).await {
                    Ok(through) => {
                        self.indexer.record(index, &partition, through).await?;
                    }
                    // One failure may be the partition's own. A second suggests that all would fail.
                    Err(error) if failure.is_some() => return Err(error),
                    Err(error) => failure = Some(error),
                }
            }
            if let Some(error) = failure {
                return Err(error);
            }
            // A long import must not keep deleted vectors waiting.
            self.indexer.discard().await?;
        }
    }

    /// Opens the index if there is anything to embed. A new one lacks the vectors of every partition.
    async fn list_for_new_index(&self, opened: &mut Option<VectorIndex>) -> Result<()> {
        if opened.is_some()
            || self.db.first("SELECT 1 FROM shelves LIMIT 1", vec![]).await?.is_none()
        {
            return Ok(());
        }
        let is_listed = "SELECT 1 FROM listed_indexes WHERE vector_index LIKE $1";
        let is_listed = self.db.first(is_listed, params![self.indexer.pattern()]).await?.is_some();
        if !is_listed {
            self.indexer.retire_other_models().await?;
        }
        let wanted = self.kind_condition(|kind| kind.is_embedded_eagerly);
        let due = match is_listed {
            true => "SELECT 1 FROM unembedded LIMIT 1".to_owned(),
            false => format!(
                "SELECT 1 FROM shelves s WHERE last_seq > 0 AND ({wanted} OR EXISTS (SELECT 1 FROM unembedded)) LIMIT 1"
            ),
        };
        if self.db.first(due, vec![]).await?.is_none() {
            return Ok(());
        }
        let (index, mut batch) = (opened.insert(self.indexer.checked_index().await?), Batch::new());
        let list = format!(
            "INSERT INTO unembedded SELECT tenant, id FROM shelves s WHERE ({wanted})
             AND NOT EXISTS (SELECT 1 FROM listed_indexes WHERE vector_index = $1) ON CONFLICT DO NOTHING"
        );
        batch.execute(list, params![&index.id]);
        batch.execute(
            "INSERT INTO listed_indexes VALUES ($1) ON CONFLICT DO NOTHING",
            params![&index.id],
        );
        self.db.commit(batch).await?;
        Ok(())
    }

    /// SQL that says whether the partition `s` is of one of the kinds that are `wanted`.
    fn kind_condition(&self, wanted: impl Fn(&Kind) -> bool) -> String {
        let kinds = self.indexer.kinds.iter().filter(|kind| wanted(kind));
        Vec::from_iter(kinds.map(|kind| format!("s.id LIKE '{:02x}%'", kind.tag))).join(" OR ")
    }

    async fn keep_tidy(&self) {
        let mut had_changed = false;
        loop {
            sleep(TIDY).await;
            self.words.evict();
            if let Err(error) = self.expire().await {
                tracing::warn!(%error, "cannot delete expired entries");
            }
            // Reorganising holds up writes, so it waits for a quiet spell.
            let changed = self.indexer.changed.swap(false, Ordering::Relaxed);
            let has_gone_quiet = had_changed && !changed;
            had_changed = changed;
            if has_gone_quiet
                && let Ok(index) = self.indexer.index().await
                && let Err(error) = index.collection.optimize().await
            {
                tracing::warn!(%error, "cannot reorganise the vectors");
            }
        }
    }
}
