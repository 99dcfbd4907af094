//! Ranks tools for a query, by their words and, with an embedding model, by their meaning.
//!
//! An index covers exactly the tools that one caller of one agent may use, so no other tool can
//! be returned, or sway the ranking.

mod discovery;
mod vectors;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use reins_search::{Embedder, Lexicon, Query, ToolText, bm25, fuse, nearest, top};
use reins_store::Db;
use tokio::sync::OnceCell;
use tonic::Status;

pub use self::discovery::PATIENCE;
use self::vectors::{Progress, Vectors};
use crate::tool::Tool;

/// The indexes that are kept: at most this many, with at most this many tools between them.
const MAX_INDEXES: usize = 256;
const MAX_INDEXED_TOOLS: usize = 100_000;
/// A run's whole input is its query, and the start says enough.
const MAX_QUERY_BYTES: usize = 4096;
const RELEVANT_COSINE: f32 = 0.4;

pub struct Search {
    /// The most recently used comes first.
    indexes: Mutex<Vec<Arc<Index>>>,
    vectors: Option<Arc<Vectors>>,
}

struct Index {
    tools: Arc<[Arc<Tool>]>,
    lexicon: OnceCell<Lexicon>,
    embedding: Progress,
}

#[derive(Default)]
pub struct Ranking {
    /// The best first.
    pub hits: Vec<(Arc<Tool>, f32)>,
    /// Those of them that share an uncommon word with the query, or are near it in meaning.
    pub relevant: Vec<Arc<Tool>>,
    /// Whether meaning counted.
    pub semantic: bool,
    /// Why it did not, although there is a model.
    pub shortfall: Option<String>,
}

impl Search {
    pub fn new(db: Db, embedder: Option<Embedder>) -> Self {
        let vectors = embedder.map(|embedder| Arc::new(Vectors::new(db, embedder)));
        Self { indexes: Mutex::default(), vectors }
    }

    /// The best of `tools`. It waits for their embeddings until `time_limit` after these were begun.
    pub async fn rank(
        &self,
        tenant: &str,
        tools: Vec<Arc<Tool>>,
        query: &str,
        limit: usize,
        time_limit: Duration,
    ) -> Result<Ranking, Status> {
        if tools.is_empty() || limit == 0 || query.trim().is_empty() {
            return Ok(Ranking::default());
        }
        let index = self.index(tools);
        let query = &query[..query.floor_char_boundary(MAX_QUERY_BYTES)];
        let lexicon = index.lexicon.get_or_try_init(|| lexicon(index.tools.clone())).await?;
        let meaning = match &self.vectors {
            Some(all) => {
                Some(all.query(tenant, &index.tools, &index.embedding, query, time_limit).await)
            }
            None => None,
        };
        let vectors = index.tools.iter().enumerate();
        let vectors =
            vectors.filter_map(|(item, tool)| Some((item, tool.vector.get()?.as_slice())));
        let near = match &meaning {
            Some(Ok(query)) => nearest(query, vectors),
            _ => Vec::new(),
        };
        let query = Query::new(query);
        let best = top(&fuse(bm25(&[lexicon], &query), &near), limit);
        let is_relevant = |&item: &usize| {
            lexicon.mentions(item, &query)
                || near.iter().any(|it| it.0 == item && it.1 >= RELEVANT_COSINE)
        };
        let relevant = best.iter().map(|&(item, _)| item).filter(is_relevant);
        let hit = |(item, score): (usize, f32)| (index.tools[item].clone(), score);
        Ok(Ranking {
            relevant: relevant.map(|item| index.tools[item].clone()).collect(),
            hits: best.into_iter().map(hit).collect(),
            semantic: matches!(meaning, Some(Ok(_))),
            shortfall: meaning.and_then(Result::err),
        })
    }

    /// An unchanged tool is one shared value, so comparing addresses tells whether an index fits.
    fn index(&self, tools: Vec<Arc<Tool>>) -> Arc<Index> {
        let fits = |index: &Arc<Index>| {
            index.tools.iter().map(Arc::as_ptr).eq(tools.iter().map(Arc::as_ptr))
        };
        let mut indexes = self.indexes.lock();
        let index = match indexes.iter().position(fits) {
            Some(position) => indexes.remove(position),
            None => {
                let (lexicon, embedding) = Default::default();
                Arc::new(Index { tools: tools.into(), lexicon, embedding })
            }
        };
        let mut total = index.tools.len();
        indexes.truncate(MAX_INDEXES - 1);
        indexes.retain(|older| {
            total += older.tools.len();
            total <= MAX_INDEXED_TOOLS
        });
        indexes.insert(0, index.clone());
        index
    }
}

async fn lexicon(tools: Arc<[Arc<Tool>]>) -> Result<Lexicon, Status> {
    let build = move || {
        let mut lexicon = Lexicon::default();
        tools.iter().for_each(|tool| lexicon.add(&text(tool).words));
        lexicon
    };
    tokio::task::spawn_blocking(build).await.map_err(|error| Status::internal(error.to_string()))
}

fn text(tool: &Tool) -> ToolText {
    ToolText::new(&tool.name, &tool.offer.description, &tool.parameters())
}
