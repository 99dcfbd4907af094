//! A model on this machine: finding it, loading it on first use, and feeding it batches.

use std::env;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use reins_mesh::retry::Backoff;
use tokio::sync::{Mutex, watch};
use tokio::task::spawn_blocking;

use super::bert::{Bert, REQUIRED_FILES, WEIGHTS};
use super::workers::Workers;
use super::{EmbeddingArgs, EmbeddingState, Pieces, hub, pooling, regroup};

/// The text to tokenize and the tokens to encode in one turn, which bound how long a query waits
/// behind an import.
const BATCH_BYTES: usize = 16 << 10;
const BATCH_TOKENS: usize = 256;

pub(super) struct Local {
    folder: PathBuf,
    pub(super) state: watch::Receiver<EmbeddingState>,
    workers: Workers,
    model: Arc<Mutex<Option<Arc<Bert>>>>,
}

impl Local {
    pub(super) fn start(args: &EmbeddingArgs) -> anyhow::Result<Self> {
        let name = &args.embedding_model;
        let (sender, state) = watch::channel(EmbeddingState::Ready);
        let folder = if name.starts_with(['/', '.']) || Path::new(name).is_dir() {
            for file in REQUIRED_FILES {
                ensure!(Path::new(name).join(file).is_file(), "the model in {name} has no {file}");
            }
            pooling::read(Path::new(name))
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
        Ok(Self { folder, state, workers: Workers::new(), model: Arc::default() })
    }

    /// For each text, the vectors of up to `most` windows of it.
    pub(super) async fn embed(&self, texts: &[&str], most: usize) -> anyhow::Result<Vec<Pieces>> {
        ensure!(*self.state.borrow() == EmbeddingState::Ready, "the model is not downloaded yet");
        let (model, mut counts, mut windows) = (self.model().await?, Vec::new(), Vec::new());
        for group in batches(texts.iter().map(|&text| text.to_owned()), String::len, BATCH_BYTES) {
            let model = model.clone();
            let tokenize = move || group.iter().map(|text| model.windows(text, most)).collect();
            for of_one_text in self.workers.run::<Vec<_>>(tokenize).await? {
                counts.push(of_one_text.len());
                windows.extend(of_one_text);
            }
        }
        let encode = |batch: Vec<Vec<u32>>| {
            let model = model.clone();
            self.workers.run(move || model.encode(&batch))
        };
        let encoded = stream::iter(batches(windows, Vec::len, BATCH_TOKENS)).map(encode);
        let vectors: Vec<_> = encoded.buffered(self.workers.count).try_concat().await?;
        Ok(regroup(vectors, &counts))
    }

    /// Loads the model on first use. That goes on if its caller gives up.
    async fn model(&self) -> anyhow::Result<Arc<Bert>> {
        let mut model = self.model.clone().lock_owned().await;
        if let Some(model) = &*model {
            return Ok(model.clone());
        }
        let folder = self.folder.clone();
        spawn_blocking(move || {
            let loaded = Bert::load(&folder)
                .with_context(|| format!("cannot load the model in {}", folder.display()))?;
            Ok(model.insert(Arc::new(loaded)).clone())
        })
        .await?
    }
}

/// Consecutive items, in groups whose sizes add up to at most `limit`. A larger item stands alone.
fn batches<T>(
    items: impl IntoIterator<Item = T>,
    size: fn(&T) -> usize,
    limit: usize,
) -> Vec<Vec<T>> {
    let (mut batches, mut used) = (Vec::<Vec<T>>::new(), 0);
    for item in items {
        used += size(&item);
        match batches.last_mut() {
            Some(batch) if used <= limit => batch.push(item),
            _ => {
                used = size(&item);
                batches.push(vec![item]);
            }
        }
    }
    batches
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
