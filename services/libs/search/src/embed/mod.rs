//! Turns text into unit vectors, with a local model or an OpenAI-compatible endpoint.

mod bert;
mod endpoint;
mod hub;
mod local;
mod pooling;
#[cfg(test)]
mod reference;
#[cfg(test)]
mod tests;
mod workers;

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use moka::sync::Cache;
use reins_fair::Flow;
use reins_telemetry::{genai, trace};
use tracing::{Instrument, Span};

use self::endpoint::Endpoint;
use self::local::Local;
use crate::rank::dot;

/// The model that is used unless another is named.
pub const DEFAULT_MODEL: &str = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2";

/// Endpoints refuse a text beyond their model's window, which is often 512 tokens.
const PIECE_BYTES: usize = 1200;
const QUERY_PIECES: usize = 3;
const CACHED_QUERIES: u64 = 4096;
const QUERY_LIFETIME: Duration = Duration::from_secs(600);

/// The vectors of a text's consecutive parts.
pub type Pieces = Vec<Vec<f32>>;

/// Which embedding model to use.
#[derive(Clone, Debug, clap::Args)]
pub struct EmbeddingArgs {
    /// The embedding model: a name on the Hugging Face hub, a folder, a name that
    /// --embedding-url knows, or `off` to search by words alone
    #[arg(long, env = "REINS_EMBEDDING_MODEL", default_value = DEFAULT_MODEL)]
    embedding_model: String,
    /// An OpenAI-compatible API to use in place of a local model, such as http://127.0.0.1:8080/v1
    #[arg(long, env = "REINS_EMBEDDING_URL")]
    embedding_url: Option<reqwest::Url>,
    /// The key for --embedding-url
    #[arg(long, env = "REINS_EMBEDDING_API_KEY", hide_env_values = true)]
    embedding_api_key: Option<String>,
    /// The header for that key. `authorization` makes it a bearer token, and Azure uses `api-key`
    #[arg(
        long,
        env = "REINS_EMBEDDING_KEY_HEADER",
        default_value = "authorization",
        value_name = "NAME"
    )]
    embedding_key_header: reqwest::header::HeaderName,
    /// Where downloaded models are kept [default: ~/.cache/reins/models]
    #[arg(long, env = "REINS_EMBEDDING_CACHE")]
    embedding_cache: Option<PathBuf>,
    /// The hub to download models from
    #[arg(long, env = "REINS_EMBEDDING_HUB", default_value = "https://huggingface.co")]
    embedding_hub: String,
    /// A token for the hub, for a private model or a higher rate limit
    #[arg(long, env = "HF_TOKEN", hide_env_values = true)]
    embedding_hub_token: Option<String>,
}

/// Whether an [`Embedder`] can be used.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum EmbeddingState {
    /// The model is on its way.
    Downloading,
    /// The download failed for this reason, and will be tried again.
    Failed(String),
    /// Texts can be embedded.
    Ready,
}

/// A handle on an embedding model. Clones share the model.
#[derive(Clone)]
pub struct Embedder {
    model: Arc<str>,
    backend: Arc<Backend>,
    /// By a query's hash, so that no text is kept. A shared cache would tell one user, by its
    /// speed, what another has asked.
    queries: Cache<(Flow, u64), Arc<[f32]>>,
    hasher: RandomState,
}

enum Backend {
    Local(Local),
    Endpoint(Endpoint),
}

impl Embedder {
    /// Returns at once, with `None` if the model is `off`. A missing model is downloaded in the
    /// background, and any model is loaded only when it is first used.
    pub fn start(args: &EmbeddingArgs) -> anyhow::Result<Option<Self>> {
        if args.embedding_model == "off" {
            return Ok(None);
        }
        let backend = match &args.embedding_url {
            Some(url) => Backend::Endpoint(Endpoint::new(url, args)?),
            None => Backend::Local(Local::start(args)?),
        };
        Ok(Some(Self {
            model: args.embedding_model.as_str().into(),
            backend: Arc::new(backend),
            queries: Cache::builder()
                .max_capacity(CACHED_QUERIES)
                .time_to_live(QUERY_LIFETIME)
                .build(),
            hasher: RandomState::new(),
        }))
    }

    /// The model's name. Vectors of different models do not compare.
    pub fn model(&self) -> &str {
        &self.model
    }

    /// Whether the model is downloaded. An endpoint always counts as ready.
    pub fn state(&self) -> EmbeddingState {
        match &*self.backend {
            Backend::Local(local) => local.state.borrow().clone(),
            Backend::Endpoint(_) => EmbeddingState::Ready,
        }
    }

    /// Whether [`embed`](Self::embed) is worth calling.
    pub fn is_ready(&self) -> bool {
        self.state() == EmbeddingState::Ready
    }

    /// Waits until the model is there.
    pub async fn ready(&self) {
        if let Backend::Local(local) = &*self.backend {
            // The sender is dropped only once the state is `Ready`.
            let _ = local.state.clone().wait_for(|state| *state == EmbeddingState::Ready).await;
        }
    }

    /// For each text, a unit vector for each of up to `most` pieces that the model can read. A long
    /// list is worked through in batches, between which other calls get their turn.
    ///
    /// A piece that the model cannot embed is left out, so that it holds up no other.
    pub async fn embed_pieces(
        &self,
        texts: &[impl AsRef<str>],
        most: usize,
    ) -> anyhow::Result<Vec<Pieces>> {
        let texts: Vec<&str> = texts.iter().map(AsRef::as_ref).collect();
        let span = self.span();
        let embedded = match &*self.backend {
            Backend::Local(local) => local.embed(&texts, most).instrument(span.clone()).await,
            Backend::Endpoint(it) => it.embed(&texts, most).instrument(span.clone()).await,
        };
        let mut texts = embedded
            .inspect_err(|error| trace::fail(&span, "unavailable", format!("{error:#}")))?;
        for pieces in &mut texts {
            pieces.retain_mut(|vector| normalize(vector));
            if pieces.is_empty() {
                let model = &*self.model;
                tracing::warn!(model, "a text cannot be embedded, so only its words will find it");
            }
        }
        Ok(texts)
    }

    /// A unit vector for the start of each text, or an empty one if that cannot be embedded.
    pub async fn embed(&self, texts: &[impl AsRef<str>]) -> anyhow::Result<Vec<Vec<f32>>> {
        let starts = Vec::from_iter(texts.iter().map(|text| start(text.as_ref())));
        let texts = self.embed_pieces(&starts, 1).await?;
        Ok(texts.into_iter().map(|mut pieces| pieces.pop().unwrap_or_default()).collect())
    }

    /// The unit vector of one text.
    pub async fn embed_one(&self, text: &str) -> anyhow::Result<Vec<f32>> {
        let vector = self.embed(&[text]).await?.pop();
        vector.filter(|vector| !vector.is_empty()).context("the model gave no vector")
    }

    /// The unit vector of a query, which is the mean of its pieces, if it can be embedded. The
    /// vector is kept for a while, for the same user only.
    pub async fn embed_query(&self, query: &str) -> anyhow::Result<Option<Arc<[f32]>>> {
        let query = start(query);
        let key = (Flow::current(), self.hasher.hash_one(query));
        if let Some(known) = self.queries.get(&key) {
            return Ok(Some(known));
        }
        let pieces = self.embed_pieces(&[query], QUERY_PIECES).await?.into_iter().flatten();
        let add =
            |sum: Vec<f32>, piece: Vec<f32>| sum.iter().zip(piece).map(|(a, b)| a + b).collect();
        let mut sum = pieces.reduce(add).unwrap_or_default();
        if !normalize(&mut sum) {
            return Ok(None);
        }
        let vector = Arc::<[f32]>::from(sum);
        self.queries.insert(key, vector.clone());
        Ok(Some(vector))
    }

    /// Drops the vectors of queries, since another model may have taken this one's place.
    pub fn forget_queries(&self) {
        self.queries.invalidate_all();
    }

    fn span(&self) -> Span {
        let Backend::Endpoint(Endpoint { url, .. }) = &*self.backend else {
            return genai::embeddings("reins", &self.model);
        };
        let is_azure = url.host_str().is_some_and(|host| host.ends_with(".azure.com"));
        let span =
            genai::embeddings(if is_azure { "azure.ai.openai" } else { "openai" }, &self.model);
        genai::set_server(&span, url.host_str(), url.port_or_known_default());
        span
    }
}

/// One line for `reins status`.
impl fmt::Display for Embedder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let model = &self.model;
        match self.state() {
            EmbeddingState::Ready => write!(f, "search is hybrid, with {model}"),
            EmbeddingState::Downloading => write!(f, "search is lexical while {model} downloads"),
            EmbeddingState::Failed(cause) => {
                write!(f, "search is lexical, since {model} could not be downloaded: {cause}")
            }
        }
    }
}

fn start(text: &str) -> &str {
    &text[..text.floor_char_boundary(PIECE_BYTES)]
}

/// Scales a vector to a length of one. False if it has no direction.
fn normalize(vector: &mut [f32]) -> bool {
    let length = dot(vector, vector).sqrt();
    vector.iter_mut().for_each(|value| *value /= length);
    length.is_normal()
}

/// Splits the vectors into a group for each text. `counts` has the size of each group.
fn regroup(vectors: Vec<Vec<f32>>, counts: &[usize]) -> Vec<Pieces> {
    let mut vectors = vectors.into_iter();
    counts.iter().map(|&count| vectors.by_ref().take(count).collect()).collect()
}

/// A model hub redirects to its storage.
fn http_client() -> reins_address::HttpClient {
    reins_address::HttpClient::new(|builder| {
        let builder = builder.redirect(reqwest::redirect::Policy::default());
        builder.connect_timeout(Duration::from_secs(5)).read_timeout(Duration::from_secs(60))
    })
}
