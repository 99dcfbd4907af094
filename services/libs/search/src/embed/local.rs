//! A model on this machine: finding it, loading it on first use, and sharing it fairly.

use std::env;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use reins_fair::{FairSemaphore, Flow};
use reins_mesh::retry::Backoff;
use tokio::sync::{Mutex, watch};
use tokio::task::spawn_blocking;

use super::bert::{Bert, REQUIRED_FILES, WEIGHTS};
use super::pooling::Pooling;
use super::{EmbeddingArgs, EmbeddingState, hub};

/// The bytes of text in a batch, which bounds how long a query waits behind an import.
const BATCH_BYTES: usize = 1500;

pub(super) struct Local {
    folder: PathBuf,
    pub(super) state: watch::Receiver<EmbeddingState>,
    /// One batch runs at a time, since it uses every core.
    turns: FairSemaphore,
    model: Arc<Mutex<Option<Bert>>>,
}

impl Local {
    pub(super) fn start(args: &EmbeddingArgs) -> anyhow::Result<Self> {
        let name = &args.embedding_model;
        let (sender, state) = watch::channel(EmbeddingState::Ready);
        let folder = if name.starts_with(['/', '.']) || Path::new(name).is_dir() {
            for file in REQUIRED_FILES {
                ensure!(Path::new(name).join(file).is_file(), "the model in {name} has no {file}");
            }
            Pooling::read(Path::new(name))
                .with_context(|| format!("cannot use the model in {name}"))?;
            PathBuf::from(name)
        } else {
            let folder = cache(args).join(name.replace('/', "--"));
            if !folder.join(WEIGHTS).exists() {
                sender.send_replace(EmbeddingState::Downloading);
                tokio::spawn(fetch(args.clone(), folder.clone(), sender));
            }
            folder
        };
        Ok(Self { folder, state, turns: FairSemaphore::new(1), model: Arc::default() })
    }

    pub(super) async fn embed(&self, texts: &[&str]) -> anyhow::Result<Vec<Vec<f32>>> {
        ensure!(*self.state.borrow() == EmbeddingState::Ready, "the model is not downloaded yet");
        // Texts of like length go together, so that little is spent on padding.
        let mut order: Vec<usize> = (0..texts.len()).collect();
        order.sort_by_key(|&index| texts[index].len());
        let mut vectors = vec![Vec::new(); texts.len()];
        let mut rest = order.as_slice();
        while let Some(&first) = rest.first() {
            let size = (BATCH_BYTES / texts[first].len().max(1)).clamp(1, 16).min(rest.len());
            let batch = &rest[..size];
            rest = &rest[size..];
            let embedded = self.run(batch.iter().map(|&index| texts[index].to_owned()).collect());
            for (&index, vector) in batch.iter().zip(embedded.await?) {
                vectors[index] = vector;
            }
        }
        Ok(vectors)
    }

    async fn run(&self, texts: Vec<String>) -> anyhow::Result<Vec<Vec<f32>>> {
        let _turn = self.turns.acquire(Flow::current()).await;
        let mut model = self.model.clone().lock_owned().await;
        let folder = self.folder.clone();
        spawn_blocking(move || match &*model {
            Some(model) => model.embed(&texts),
            None => {
                let loaded = Bert::load(&folder)
                    .with_context(|| format!("cannot load the model in {}", folder.display()))?;
                model.insert(loaded).embed(&texts)
            }
        })
        .await?
    }
}

fn cache(args: &EmbeddingArgs) -> PathBuf {
    args.embedding_cache.clone().unwrap_or_else(|| {
        let root = env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
        let root = root.or_else(|| Some(env::home_dir()?.join(".cache")));
        root.unwrap_or_else(env::temp_dir).join("reins/models")
    })
}

/// Tries until the download succeeds, or nobody wants it.
async fn fetch(args: EmbeddingArgs, folder: PathBuf, state: watch::Sender<EmbeddingState>) {
    let model = &args.embedding_model;
    let mut backoff = Backoff::between(Duration::from_secs(1), Duration::from_secs(900));
    while let Err(error) = hub::download(&args, &folder).await {
        let cause = format!("{error:#}");
        tracing::warn!(model, cause, "cannot download the embedding model; search is lexical");
        if state.send(EmbeddingState::Failed(cause)).is_err() {
            return;
        }
        backoff.wait().await;
    }
    tracing::info!(model, "downloaded the embedding model");
    state.send_replace(EmbeddingState::Ready);
}
