//! The tools' embeddings. They are made in the background once a search needs them, and stored,
//! so that neither a restart nor another replica makes them again.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use reins_fair::{FairSemaphore, Flow};
use reins_search::{Embedder, EmbeddingState};
use reins_store::{Batch, Db, Value, params, placeholders};
use ring::digest::{SHA256, digest};
use tokio::sync::watch;
use tokio::time::{Instant, timeout, timeout_at};

use crate::tool::Tool;

const BATCH: usize = 32;
const QUERY_TIMEOUT: Duration = Duration::from_secs(5);
const RETRY_AFTER: Duration = Duration::from_secs(10);

pub struct Vectors {
    db: Db,
    embedder: Embedder,
    /// Held for a batch, so that indexes which share tools embed them once.
    working: FairSemaphore,
}

/// How far the embedding of one index has come.
#[derive(Clone, Default)]
pub struct Progress(watch::Sender<State>);

#[derive(Clone, Default)]
enum State {
    #[default]
    NotBegun,
    Working(Instant),
    Failed(Instant, String),
    Done,
}

impl Vectors {
    pub fn new(db: Db, embedder: Embedder) -> Self {
        Self { db, embedder, working: FairSemaphore::new(1) }
    }

    /// The vector of `query`, once each of `tools` has one, or why meaning cannot count yet.
    pub async fn query(
        self: &Arc<Self>,
        tenant: &str,
        tools: &Arc<[Arc<Tool>]>,
        progress: &Progress,
        query: &str,
        time_limit: Duration,
    ) -> Result<Arc<[f32]>, String> {
        match self.embedder.state() {
            EmbeddingState::Ready => {}
            EmbeddingState::Downloading => return Err("the embedding model is on its way".into()),
            EmbeddingState::Failed(cause) => return Err(cause),
        }
        if progress.try_start() {
            let (vectors, tenant) = (self.clone(), tenant.to_owned());
            let (tools, progress) = (Arc::downgrade(tools), progress.clone());
            tokio::spawn(Flow::new(&tenant, "").scope(async move {
                progress.0.send_replace(match vectors.fill(&tenant, &tools).await {
                    Ok(()) => State::Done,
                    Err(error) => State::Failed(Instant::now(), format!("{error:#}")),
                });
            }));
        }
        match progress.wait(time_limit).await {
            State::Done => {}
            State::Failed(_, cause) => return Err(format!("cannot embed the tools: {cause}")),
            State::NotBegun | State::Working(_) => {
                let done = tools.iter().filter(|tool| tool.vector.get().is_some()).count();
                return Err(format!("{done} of {} tools are embedded so far", tools.len()));
            }
        }
        let embedded = timeout(QUERY_TIMEOUT, self.embedder.embed_query(query)).await;
        let embedded = embedded.map_err(|_| "embedding the query took too long")?;
        let embedded = embedded.map_err(|error| format!("cannot embed the query: {error:#}"))?;
        embedded.ok_or_else(|| "cannot embed the query".into())
    }

    /// Gives every tool a vector, or stops early if their index is dropped.
    async fn fill(&self, tenant: &str, tools: &Weak<[Arc<Tool>]>) -> anyhow::Result<()> {
        loop {
            let _turn = self.working.acquire(Flow::current()).await;
            let Some(tools) = tools.upgrade() else { return Ok(()) };
            let missing = tools.iter().filter(|tool| tool.vector.get().is_none());
            let batch: Vec<_> = missing.take(BATCH).collect();
            if batch.is_empty() {
                return Ok(());
            }
            let texts: Vec<_> = batch.iter().map(|tool| super::text(tool).meaning).collect();
            for (tool, vector) in batch.into_iter().zip(self.embed(tenant, &texts).await?) {
                tool.vector.get_or_init(|| vector);
            }
        }
    }

    /// A vector for each text, from the database where it can be.
    async fn embed(&self, tenant: &str, texts: &[String]) -> anyhow::Result<Vec<Vec<f32>>> {
        let key = |text: &String| {
            hex::encode(digest(&SHA256, format!("{}\n{text}", self.embedder.model()).as_bytes()))
        };
        let mut known = load(&self.db, tenant, texts.iter().map(key).collect()).await?;
        let new: Vec<_> = texts.iter().filter(|text| !known.contains_key(&key(text))).collect();
        if !new.is_empty() {
            let vectors = self.embedder.embed(&new).await?;
            let made = new.into_iter().map(key).zip(vectors).collect();
            store(&self.db, tenant, &made).await?;
            known.extend(made);
        }
        Ok(texts.iter().map(|text| known.get(&key(text)).cloned().unwrap_or_default()).collect())
    }
}

impl Progress {
    /// Marks the work as started if it has not begun or is due for a retry, and says if it did.
    fn try_start(&self) -> bool {
        self.0.send_if_modified(|state| {
            let due = match state {
                State::NotBegun => true,
                State::Failed(at, _) => at.elapsed() > RETRY_AFTER,
                State::Working(_) | State::Done => false,
            };
            if due {
                *state = State::Working(Instant::now());
            }
            due
        })
    }

    async fn wait(&self, time_limit: Duration) -> State {
        let state = self.0.borrow().clone();
        if let State::Working(since) = state {
            let mut changes = self.0.subscribe();
            let ended = changes.wait_for(|state| !matches!(state, State::Working(_)));
            drop(timeout_at(since + time_limit, ended).await);
        }
        self.0.borrow().clone()
    }
}

type ByDigest = HashMap<String, Vec<f32>>;

async fn load(db: &Db, tenant: &str, digests: Vec<String>) -> reins_store::Result<ByDigest> {
    let list = placeholders(2, digests.len());
    let sql =
        format!("SELECT digest, vector FROM tool_vectors WHERE tenant = $1 AND digest IN ({list})");
    let mut values = params![tenant];
    values.extend(digests.into_iter().map(Value::from));
    let decode =
        |bytes: &[u8]| bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect();
    db.query(sql, values).await?.iter().map(|row| Ok((row.get(0)?, decode(row.get(1)?)))).collect()
}

async fn store(db: &Db, tenant: &str, vectors: &ByDigest) -> reins_store::Result<()> {
    let sql = "INSERT INTO tool_vectors (tenant, digest, vector, store_time) VALUES ($1, $2, $3, {now}) \
               ON CONFLICT DO NOTHING";
    let mut batch = Batch::new();
    for (digest, vector) in vectors {
        let bytes: Vec<u8> = vector.iter().flat_map(|number| number.to_le_bytes()).collect();
        batch.execute(sql, params![tenant, digest.as_str(), bytes]);
    }
    db.commit(batch).await.map(drop)
}

#[cfg(test)]
mod tests {
    use reins_store::testing::TestDb;

    use super::*;

    reins_store::on_both_databases!(vectors_come_back_exactly_and_only_for_their_tenant);

    async fn vectors_come_back_exactly_and_only_for_their_tenant(db: TestDb) {
        let db = db.open(&[crate::MIGRATIONS]).await;
        let vectors = ByDigest::from([("d1".into(), vec![0.6, -0.8])]);
        store(&db, "a", &vectors).await.unwrap();
        let wanted = vec!["d1".to_owned(), "d2".to_owned()];
        assert_eq!(load(&db, "a", wanted.clone()).await.unwrap(), vectors);
        assert!(load(&db, "b", wanted).await.unwrap().is_empty());
    }
}
