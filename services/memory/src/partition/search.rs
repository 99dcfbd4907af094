//! Ranks the entries of one or two partitions for a query.

use std::time::Duration;

use reins_search::NEAREST;
use reins_store::{Result, Value, placeholders};
use reins_telemetry::genai;
use tracing::Instrument;
use uuid::Uuid;

use super::ranking::Ranking;
use super::{Partition, PartitionState, Partitions, states};
use crate::text::clip;

/// The bytes of a query that count.
const QUERY_BYTES: usize = 8 << 10;
/// A search indexes this many missing entries before it starts.
const BACKLOG: i64 = 32;

/// One query, which may be put to several kinds of partition and is embedded at most once.
pub struct Search<'a> {
    partitions: &'a Partitions,
    text: &'a str,
    /// How long to wait for vectors before going by words alone.
    time_limit: Duration,
    vector: Option<Vec<f32>>,
    pub warnings: Vec<String>,
}

pub struct Hit<M> {
    pub entry: M,
    pub score: f64,
    /// Whether it has to do with the query at all, and is not merely the best there is.
    pub relevant: bool,
}

impl<'a> Search<'a> {
    pub fn new(partitions: &'a Partitions, text: &'a str, time_limit: Duration) -> Self {
        let text = clip(text.trim(), QUERY_BYTES);
        Self { partitions, text, time_limit, vector: None, warnings: Vec::new() }
    }

    /// The best live entries, of those by `author` if there is one.
    pub async fn find<M: prost::Message + Default>(
        &mut self,
        among: &[Partition],
        author: Option<&str>,
        limit: usize,
    ) -> Result<Vec<Hit<M>>> {
        let states = states(&self.partitions.db, among).await?;
        let filled = among.iter().zip(states).filter(|(_, state)| state.last_seq > 0);
        let filled: Vec<_> = filled.collect();
        if filled.is_empty() || self.text.is_empty() {
            return Ok(Vec::new());
        }
        self.rank(&filled, author, limit).instrument(genai::retrieval("memory")).await
    }

    async fn rank<M: prost::Message + Default>(
        &mut self,
        among: &[(&Partition, PartitionState)],
        author: Option<&str>,
        limit: usize,
    ) -> Result<Vec<Hit<M>>> {
        let (db, mut indexes) = (&self.partitions.db, Vec::new());
        let mut is_empty = true;
        for &(partition, state) in among {
            let words = self.partitions.words.get(db, partition, state).await?;
            is_empty &= words.read().await.items.is_empty();
            indexes.push(words);
        }
        if is_empty {
            return Ok(Vec::new());
        }
        let near = self.nearest(among, limit.max(NEAREST)).await;

        let mut guards = Vec::new();
        for words in &indexes {
            guards.push(words.read().await);
        }
        let partitions: Vec<_> =
            among.iter().zip(&guards).map(|(it, words)| (it.0, &**words)).collect();
        let ranked = Ranking::new(&partitions, self.text, author);
        let ranked = ranked.best(&near, self.partitions.similarity, limit);
        drop(guards);

        let mut hits: Vec<Option<Hit<M>>> = ranked.iter().map(|_| None).collect();
        for (index, (partition, _)) in among.iter().enumerate() {
            let seqs = ranked.iter().filter(|hit| hit.entry.0 == index).map(|hit| hit.entry.1);
            let seqs: Vec<Value> = seqs.map(Value::from).collect();
            if seqs.is_empty() {
                continue;
            }
            let sql = format!(
                "SELECT seq, body FROM entries
                 WHERE tenant = $1 AND shelf = $2 AND superseded_by IS NULL AND seq IN ({})",
                placeholders(3, seqs.len())
            );
            for row in db.query(sql, partition.key(seqs)).await? {
                let found = (index, row.get(0)?);
                if let Some(rank) = ranked.iter().position(|hit| hit.entry == found) {
                    let Hit { score, relevant, .. } = ranked[rank];
                    hits[rank] = Some(Hit { entry: row.message(1)?, score, relevant });
                }
            }
        }
        Ok(hits.into_iter().flatten().collect())
    }

    /// The vectors nearest to the query's, or none if they cannot be had.
    async fn nearest(
        &mut self,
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
            let vector = match self.vector.take() {
                Some(vector) => vector,
                None => embedder.embed(&[self.text]).await?.pop().unwrap_or_default(),
            };
            self.vector = Some(vector.clone());
            // One query that cannot be embedded must not take vectors out of use for everyone.
            if vector.is_empty() {
                return Ok((
                    Vec::new(),
                    Some("search is lexical, since the query cannot be embedded"),
                ));
            }
            let warning = (!complete).then_some("search is partly lexical while indexing goes on");
            let (tenant, ids) = (&among[0].0.tenant, among.iter().map(|it| it.0.id.clone()));
            let ids = ids.collect();
            let collection = indexer.index().await?.collection;
            Ok((collection.nearest(tenant, ids, vector, limit).await?, warning))
        };
        let (near, warning) = match indexer.attempt(self.time_limit, work).await {
            Ok((near, None)) => return near,
            Ok((near, Some(warning))) => (near, warning.into()),
            // End users read warnings, so the cause is left to the status and the log.
            Err(_) => (
                Vec::new(),
                "search is lexical for now, for want of the embedding model or Qdrant".into(),
            ),
        };
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
        near
    }
}
