//! Turns text into unit vectors, with a local model or an OpenAI-compatible endpoint.

mod bert;
mod endpoint;
mod hub;
mod local;
mod pooling;
#[cfg(test)]
mod tests;

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use reins_telemetry::{genai, trace};
use tracing::{Instrument, Span};

use self::endpoint::Endpoint;
use self::local::Local;
use crate::rank::dot;

/// The model that is used unless another is named.
pub const DEFAULT_MODEL: &str = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2";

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
        Ok(Some(Self { model: args.embedding_model.as_str().into(), backend: Arc::new(backend) }))
    }

    /// The model's name. Vectors of different models do not compare.
    pub fn model(&self) -> &str {
        &self.model
    }

    /// How things stand. An endpoint always counts as ready.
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

    /// A unit vector for each text, in order. A local model reads only the start of a long text.
    /// A long list is worked through in batches, between which other calls get their turn.
    ///
    /// A text that the model cannot embed gets an empty vector, so that it holds up no other.
    pub async fn embed(&self, texts: &[impl AsRef<str>]) -> anyhow::Result<Vec<Vec<f32>>> {
        let texts: Vec<&str> = texts.iter().map(|text| clip(text.as_ref())).collect();
        let span = self.span();
        let embedded = match &*self.backend {
            Backend::Local(local) => local.embed(&texts).instrument(span.clone()).await,
            Backend::Endpoint(endpoint) => endpoint.embed(&texts).instrument(span.clone()).await,
        };
        let mut vectors = embedded
            .inspect_err(|error| trace::fail(&span, "unavailable", format!("{error:#}")))?;
        for vector in &mut vectors {
            let length = dot(vector, vector).sqrt();
            if !length.is_normal() {
                tracing::warn!(
                    model = &*self.model,
                    "a text cannot be embedded, so only its words will find it"
                );
                vector.clear();
            }
            vector.iter_mut().for_each(|value| *value /= length);
        }
        Ok(vectors)
    }

    /// The unit vector of one text.
    pub async fn embed_one(&self, text: &str) -> anyhow::Result<Vec<f32>> {
        let vector = self.embed(&[text]).await?.pop();
        vector.filter(|vector| !vector.is_empty()).context("the model gave no vector")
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

/// Endpoints refuse a text beyond their model's window, which is often 512 tokens.
fn clip(text: &str) -> &str {
    &text[..text.floor_char_boundary(1200)]
}

/// A model hub redirects to its storage.
fn http_client() -> reins_address::HttpClient {
    reins_address::HttpClient::new(|builder| {
        let builder = builder.redirect(reqwest::redirect::Policy::default());
        builder.connect_timeout(Duration::from_secs(5)).read_timeout(Duration::from_secs(60))
    })
}
