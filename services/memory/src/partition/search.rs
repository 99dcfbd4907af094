//! Ranks the entries of some partitions for a query.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use reins_search::NEAREST;
use reins_store::{Db, Result, Value, placeholders};
use reins_telemetry::genai;
use tracing::Instrument;
use uuid::Uuid;

use super::ranking::{Ranked, Ranking};
use super::{Partition, PartitionState, Partitions, states};
use crate::text::clip;

/// The bytes of a query that count.
const QUERY_BYTES: usize = 8 << 10;
/// A search indexes this many missing entries before it starts.
const BACKLOG: i64 = 32;

/// The searches of one request, which share a time limit and a list of warnings.
pub struct Search<'a> {
    partitions: &'a Partitions,
    /// How much longer they may wait for vectors, before they go by words alone.
    patience: Duration,
    pub warnings: Vec<String>,
}

#[derive(Clone)]
pub struct Hit<M> {
    pub entry: M,
    /// The index of its partition among those searched, and its `seq` there.
    pub place: (usize, i64),
    pub score: f64,
    /// Whether it has to do with the query at all, and is not merely the best there is.
    pub relevant: bool,
}

impl<'a> Search<'a> {
    pub fn new(partitions: &'a Partitions, patience: Duration) -> Self {
        Self { partitions, patience, warnings: Vec::new() }
    }

    pub fn db(&self) -> &'a Db {
        &self.partitions.db
    }

    pub fn warn(&mut self, warning: impl Into<String>) {
        let warning = warning.into();
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    /// The best live entries, of those by `author` if there is one.
    pub async fn find<M: prost::Message + Default>(
        &mut self,
        query: &str,
        among: &[Partition],
        author: Option<&str>,
        limit: usize,
    ) -> Result<Vec<Hit<M>>> {
        let query = clip(query.trim(), QUERY_BYTES);
        let states = states(self.db(), among).await?;
        if query.is_empty() || states.iter().all(|state| state.last_seq == 0) {
            return Ok(Vec::new());
        }
        let among = Vec::from_iter(among.iter().zip(states));
        let work = async {
            let ranked = self.rank(query, &among, author, limit).await?;
            read(self.db(), &among, ranked).await
        };
        work.instrument(genai::retrieval("memory")).await
    }

    async fn rank(
        &mut self,
        query: &str,
        among: &[(&Partition, PartitionState)],
        author: Option<&str>,
        limit: usize,
    ) -> Result<Vec<Ranked>> {
        let (mut indexes, mut filled) = (Vec::new(), Vec::new());
        for &(partition, state) in among {
            let words = self.partitions.words.get(self.db(), partition, state).await?;
            if !words.read().await.items.is_empty() {
                filled.push((partition, state));
            }
            indexes.push(words);
        }
        if filled.is_empty() {
            return Ok(Vec::new());
        }
        let near = self.nearest(query, &filled, NEAREST.max(limit)).await;

        let mut guards = Vec::new();
        for words in &indexes {
            guards.push(words.read().await);
        }
        let partitions =
            Vec::from_iter(among.iter().zip(&guards).map(|(it, words)| (it.0, &**words)));
        Ok(Ranking::new(&partitions, query, author).best(&near, self.partitions.similarity, limit))
    }

    /// The vectors nearest to the query's, or none if they cannot be had.
    async fn nearest(
        &mut self,
        query: &str,
        among: &[(&Partition, PartitionState)],
        limit: usize,
    ) -> Vec<(Uuid, f32)> {
        let indexer = &self.partitions.indexer;
        let Some(embedder) = &indexer.embedder else { return Vec::new() };
        let work = async {
            let mut complete = true;
            for (partition, state) in among {
                complete &= indexer.catch_up(partition, state.last_seq, BACKLOG).await?;
            }
            let Some(vector) = embedder.embed_query(query).await? else {
                let warning = "search is lexical, since the query cannot be embedded";
                return Ok((Vec::new(), Some(warning)));
            };
            let warning = (!complete).then_some("search is partly lexical while indexing goes on");
            let tenant = &among[0].0.tenant;
            let ids = among.iter().map(|(partition, _)| partition.id.clone()).collect();
            let collection = indexer.index().await?.collection;
            Ok((collection.nearest(tenant, ids, vector.to_vec(), limit).await?, warning))
        };
        let started = Instant::now();
        let found =
            if self.patience.is_zero() { None } else { indexer.attempt(self.patience, work).await };
        self.patience = self.patience.saturating_sub(started.elapsed());
        // End users read warnings, so the cause is left to the status and the log.
        let failure = "search is lexical for now, for want of the embedding model or Qdrant";
        let (near, warning) = found.unwrap_or((Vec::new(), Some(failure)));
        warning.into_iter().for_each(|warning| self.warn(warning));
        near
    }
}

/// Gives the ranked entries their bodies. One that has gone meanwhile is left out.
async fn read<M: prost::Message + Default>(
    db: &Db,
    among: &[(&Partition, PartitionState)],
    ranked: Vec<Ranked>,
) -> Result<Vec<Hit<M>>> {
    let mut bodies = HashMap::new();
    for (index, (partition, _)) in among.iter().enumerate() {
        let places = ranked.iter().map(|hit| hit.place).filter(|place| place.0 == index);
        let seqs = Vec::from_iter(places.map(|(_, seq)| Value::from(seq)));
        if seqs.is_empty() {
            continue;
        }
        let sql = format!(
            "SELECT seq, body FROM entries
             WHERE tenant = $1 AND shelf = $2 AND superseded_by IS NULL AND seq IN ({})",
            placeholders(3, seqs.len())
        );
        for row in db.query(sql, partition.key(seqs)).await? {
            bodies.insert((index, row.get::<i64>(0)?), row.message::<M>(1)?);
        }
    }
    let hit = |Ranked { place, score, relevant, .. }| {
        Some(Hit { entry: bodies.remove(&place)?, place, score, relevant })
    };
    Ok(ranked.into_iter().filter_map(hit).collect())
}
