//! Keeps the vector index in step with SQL.
//!
//! Whoever needs a partition's vectors brings them up to date: a write, a search, or the background
//! maintenance. Progress is recorded only once the index has made it durable, so after a crash or an
//! outage the work is simply done again.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, bail};
use reins_search::Embedder;
use reins_store::{Batch, Db, params};
use tokio::sync::Notify;

use super::health::Health;
use super::probe::Probe;
use super::{Kind, Locks, Partition};
use crate::text;
use crate::vectors::{Collection, VectorStore};

/// Entries to embed between two records of progress.
const BATCH: usize = 256;

pub(super) struct Indexer {
    db: Db,
    pub kinds: &'static [&'static Kind],
    pub embedder: Option<Embedder>,
    store: Box<dyn VectorStore>,
    /// The collection of this embedding model.
    name: String,
    open: tokio::sync::Mutex<Option<VectorIndex>>,
    /// Whether the model has been seen to be the one that filled the collection.
    checked: tokio::sync::Mutex<bool>,
    locks: Locks,
    pub health: Health,
    /// Tells maintenance that there is work.
    pub wake: Notify,
    /// Whether that work includes looking for partitions that lack vectors, which reads them all.
    pub behind: AtomicBool,
    /// Whether vectors have changed since maintenance last looked.
    pub changed: AtomicBool,
}

#[derive(Clone)]
pub(super) struct VectorIndex {
    pub collection: Arc<dyn Collection>,
    /// What SQL calls it: the collection's name, a slash, and its identity.
    pub id: String,
}

impl Indexer {
    pub fn new(
        db: Db,
        kinds: &'static [&'static Kind],
        embedder: Option<Embedder>,
        store: Box<dyn VectorStore>,
    ) -> Self {
        let model = embedder.as_ref().map_or("off", Embedder::model);
        let name = format!("memory-{}", hex::encode(text::hash::<6>(&[model])));
        Self {
            db,
            kinds,
            embedder,
            store,
            name,
            open: Default::default(),
            checked: Default::default(),
            locks: Locks::default(),
            health: Health::default(),
            wake: Notify::new(),
            behind: AtomicBool::new(true),
            changed: AtomicBool::new(false),
        }
    }

    pub fn request_sweep(&self) {
        self.behind.store(true, Ordering::Relaxed);
        self.wake.notify_one();
    }

    /// The index, after looking again at whether it and the model are still the same.
    pub async fn reopen(&self) -> Result<VectorIndex> {
        *self.open.lock().await = None;
        *self.checked.lock().await = false;
        self.checked_index().await
    }

    /// Matches, with `LIKE`, the id of any index of this model.
    pub fn pattern(&self) -> String {
        format!("{}/%", self.name)
    }

    pub fn model(&self) -> Result<&Embedder> {
        self.embedder.as_ref().context("there is no embedding model")
    }

    /// The index, for vectors of the present model. If another model filled it, it starts afresh.
    pub async fn checked_index(&self) -> Result<VectorIndex> {
        let mut checked = self.checked.lock().await;
        if !*checked {
            let probe = Probe::take(self.model()?).await?;
            match Probe::load(&self.db, &self.name).await? {
                Some(known) if known.matches(&probe) => {}
                Some(_) => {
                    tracing::info!("the embedding model has changed, although its name has not");
                    let mut open = self.open.lock().await;
                    *open = None;
                    self.model()?.forget_queries();
                    self.retire(&self.name).await?;
                    probe.save(&self.db, &self.name).await?;
                    self.request_sweep();
                }
                None => probe.save(&self.db, &self.name).await?,
            }
            *checked = true;
        }
        drop(checked);
        self.index().await
    }

    /// The index, which is created if need be. One that exists is opened without the model.
    pub async fn index(&self) -> Result<VectorIndex> {
        let mut open = self.open.lock().await;
        if let Some(index) = &*open {
            return Ok(index.clone());
        }
        let collection = match self.store.open(&self.name).await.context("cannot open Qdrant")? {
            Some(collection) => collection,
            None => {
                let size = Probe::take(self.model()?).await?.0.len();
                self.store.create(&self.name, size).await?
            }
        };
        let id = format!("{}/{}", self.name, collection.identity());
        // An earlier collection of this name took its vectors with it.
        self.db.commit(Self::forget_indexes(&self.name, &id)).await?;
        Ok(open.insert(VectorIndex { collection, id }).clone())
    }

    /// The `seq` up to which a partition has its vectors, if it has been begun.
    pub async fn progress(
        &self,
        index: &VectorIndex,
        partition: &Partition,
    ) -> Result<Option<i64>> {
        let sql =
            "SELECT through FROM indexed WHERE tenant = $1 AND shelf = $2 AND vector_index = $3";
        let row = self.db.first(sql, partition.key(params![&index.id])).await?;
        Ok(row.map(|row| row.get(0)).transpose()?)
    }

    /// Indexes a partition up to `last_seq` and returns true, unless more than `most` entries are
    /// missing. Those are left to maintenance.
    pub async fn catch_up(&self, partition: &Partition, last_seq: i64, most: i64) -> Result<bool> {
        let index = self.checked_index().await?;
        let mut through = match self.progress(&index, partition).await? {
            Some(through) => through,
            // From here on, deleting an entry also discards its vector.
            None => self.record(&index, partition, 0).await?,
        };
        if last_seq - through > most {
            let mut batch = Batch::new();
            partition.await_vectors(&mut batch);
            self.db.commit(batch).await?;
            self.request_sweep();
            return Ok(false);
        }
        while through < last_seq {
            through = self.advance(&index, partition, last_seq).await?;
        }
        Ok(true)
    }

    /// Indexes a partition's next batch, and returns how far that got.
    pub async fn advance(
        &self,
        index: &VectorIndex,
        partition: &Partition,
        last_seq: i64,
    ) -> Result<i64> {
        let _lock = self.locks.lock(partition).await;
        let from = self.progress(index, partition).await?.unwrap_or(0);
        if from >= last_seq {
            return Ok(from);
        }
        let rows = partition.entries_after(&self.db, from, BATCH).await?;
        let seqs = rows.iter().map(|row| row.get(0)).collect::<Result<Vec<i64>, _>>()?;
        let Some(&through) = seqs.last() else {
            return self.record(index, partition, last_seq).await;
        };
        let texts = rows.iter().map(|row| Ok((partition.kind.document)(row)?.text));
        let texts = texts.collect::<Result<Vec<_>>>()?;
        let most = partition.kind.most_vectors.into();
        let entries = seqs.iter().zip(self.model()?.embed_pieces(&texts, most).await?);
        let points =
            Vec::from_iter(entries.flat_map(|(&seq, pieces)| partition.points(seq).zip(pieces)));
        if !points.is_empty() {
            index.collection.upsert(&partition.tenant, &partition.id, points).await?;
        }
        self.changed.store(true, Ordering::Relaxed);

        // An entry that was deleted meanwhile may have had its vector discarded too early.
        let live = partition.live(&self.db, from, through).await?;
        let gone = seqs.iter().filter(|seq| live.binary_search(seq).is_err());
        let gone: Vec<_> = gone.flat_map(|&seq| partition.points(seq)).collect();
        if !gone.is_empty() {
            index.collection.delete(gone).await?;
        }
        self.record(index, partition, through).await
    }

    /// Notes progress, unless the partition has been dropped meanwhile and is numbered afresh.
    pub async fn record(
        &self,
        index: &VectorIndex,
        partition: &Partition,
        through: i64,
    ) -> Result<i64> {
        let sql = "INSERT INTO indexed SELECT tenant, id, $3, $4 FROM shelves
                   WHERE tenant = $1 AND id = $2 AND last_seq >= $4
                   ON CONFLICT (tenant, shelf, vector_index) DO UPDATE SET through = $4
                   WHERE indexed.through < $4";
        let done = "DELETE FROM unembedded WHERE tenant = $1 AND shelf = $2
                    AND $3 >= (SELECT last_seq FROM shelves WHERE tenant = $1 AND id = $2)";
        let mut batch = Batch::new();
        batch.execute(sql, partition.key(params![&index.id, through]));
        // The lock keeps a write from coming between the test and the deletion.
        batch.execute(
            "UPDATE shelves SET last_seq = last_seq WHERE tenant = $1 AND id = $2",
            partition.key(vec![]),
        );
        batch.execute(done, partition.key(params![through]));
        self.db.commit(batch).await?;
        Ok(through)
    }

    /// Deletes the vectors of entries that are gone.
    pub async fn discard(&self) -> Result<()> {
        let next = "SELECT tenant, shelf, seq, vector_index FROM discards
                    ORDER BY vector_index, tenant, shelf, seq LIMIT 500";
        let done = "DELETE FROM discards
                    WHERE tenant = $1 AND shelf = $2 AND seq = $3 AND vector_index = $4";
        loop {
            let rows = self.db.query(next, vec![]).await?;
            let Some(first) = rows.first() else { return Ok(()) };
            let id: &str = first.get(3)?;
            if !id.starts_with(&self.name) {
                self.retire_other_models().await?;
                continue;
            }
            let index = self.index().await?;
            if id != index.id {
                *self.open.lock().await = None;
                bail!("the collection has been replaced, or replicas do not share a Qdrant server");
            }
            let (mut points, mut batch) = (Vec::new(), Batch::new());
            for row in rows.iter().take_while(|row| row.get(3) == Ok(id)) {
                let (partition, seq) = (Partition::from_row(row, self.kinds)?, row.get(2)?);
                points.extend(partition.points(seq));
                batch.execute(done, partition.key(params![seq, id]));
            }
            index.collection.delete(points).await?;
            self.changed.store(true, Ordering::Relaxed);
            self.db.commit(batch).await?;
        }
    }

    /// Deletes the collections of other models, which nothing can search any more.
    pub async fn retire_other_models(&self) -> Result<()> {
        let sql = "SELECT vector_index FROM indexed UNION SELECT vector_index FROM discards";
        for row in self.db.query(sql, vec![]).await? {
            let name = row.get::<&str>(0)?.split('/').next().unwrap_or_default();
            if name != self.name {
                tracing::info!(collection = name, "the embedding model has changed");
                self.retire(name).await?;
            }
        }
        Ok(())
    }

    async fn retire(&self, name: &str) -> Result<()> {
        self.store.remove(name).await?;
        self.db.commit(Self::forget_indexes(name, "")).await?;
        Ok(())
    }

    /// Forgets every index that has had the collection `name`, other than `kept`.
    fn forget_indexes(name: &str, kept: &str) -> Batch {
        let mut batch = Batch::new();
        for table in ["indexed", "discards", "listed_indexes"] {
            let sql =
                format!("DELETE FROM {table} WHERE vector_index LIKE $1 AND vector_index <> $2");
            batch.execute(sql, params![format!("{name}/%"), kept]);
        }
        batch
    }
}
