//! An OpenAI-compatible `/embeddings` endpoint.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, anyhow};
use reins_fair::{Capacity, FairSemaphore, Flow};
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use serde::Deserialize;
use serde_json::json;
use text_splitter::TextSplitter;

use super::{EmbeddingArgs, PIECE_BYTES, Pieces, http_client, regroup};

/// The most texts in a request, unless the server turns out to take fewer.
const BATCH: usize = 32;
/// The bytes to which a refused text is cut. No token is shorter than a byte, so they fit a window
/// of 256.
const SAFE_BYTES: usize = 250;
const PAUSES: [Duration; 2] = [Duration::from_millis(100), Duration::from_millis(500)];
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// A server that embeds this is working, so another failure is the fault of the input.
const HARMLESS_TEXT: &str = "Hello";

pub(super) struct Endpoint {
    client: reins_address::HttpClient,
    pub url: reqwest::Url,
    model: String,
    headers: HeaderMap,
    requests: FairSemaphore,
    batch_size: AtomicUsize,
}

#[derive(Deserialize)]
struct Reply {
    data: Vec<Item>,
}

#[derive(Deserialize)]
struct Item {
    #[serde(default)]
    index: usize,
    /// A server writes NaN as null.
    embedding: Option<Vec<Option<f32>>>,
}

struct Failure {
    cause: anyhow::Error,
    /// The HTTP status, if a response came.
    status: Option<u16>,
    pause: Option<Duration>,
}

impl Failure {
    fn is_transient(&self) -> bool {
        matches!(self.status, None | Some(408 | 429 | 500..))
    }

    /// Servers differ in the status that they give for a bad input, and llama.cpp's may be 500.
    fn may_be_bad_input(&self) -> bool {
        matches!(self.status, Some(200 | 400 | 413 | 422 | 500))
    }
}

impl Endpoint {
    pub(super) fn new(url: &reqwest::Url, args: &EmbeddingArgs) -> anyhow::Result<Self> {
        let mut url = url.clone();
        let base = url.path().trim_end_matches('/').trim_end_matches("/embeddings");
        url.set_path(&format!("{base}/embeddings"));
        let mut headers = HeaderMap::new();
        if let Some(key) = &args.embedding_api_key {
            let name = args.embedding_key_header.clone();
            let scheme = if name == AUTHORIZATION { "Bearer " } else { "" };
            let mut value = HeaderValue::try_from([scheme, key.trim()].concat())
                .context("--embedding-api-key has characters that a header cannot carry")?;
            value.set_sensitive(true);
            headers.insert(name, value);
        }
        Ok(Self {
            client: http_client(),
            url,
            model: args.embedding_model.clone(),
            headers,
            requests: FairSemaphore::with_capacity(Capacity { slots: 16, reserve: 2 }),
            batch_size: BATCH.into(),
        })
    }

    /// For each text, the vectors of up to `most` pieces of it.
    pub(super) async fn embed(&self, texts: &[&str], most: usize) -> anyhow::Result<Vec<Pieces>> {
        let pieces = Vec::from_iter(texts.iter().map(|text| split(text, most)));
        let counts = Vec::from_iter(pieces.iter().map(Vec::len));
        Ok(regroup(self.embed_each(&pieces.concat()).await?, &counts))
    }

    /// A text that the server cannot embed gets an empty vector.
    async fn embed_each(&self, mut texts: &[&str]) -> anyhow::Result<Vec<Vec<f32>>> {
        let mut vectors = Vec::with_capacity(texts.len());
        while !texts.is_empty() {
            let (batch, rest) = texts.split_at(texts.len().min(self.batch_size.load(Relaxed)));
            texts = rest;
            let _turn = self.requests.acquire(Flow::current()).await;
            let embedded = self.batch(batch).await;
            vectors
                .extend(embedded.map_err(|it| it.cause.context("the embedding endpoint failed"))?);
        }
        Ok(vectors)
    }

    /// A batch that is refused is halved, until it is small enough or its bad text stands alone.
    async fn batch(&self, texts: &[&str]) -> Result<Vec<Vec<f32>>, Failure> {
        let refusal = match self.unless_refused(texts).await? {
            Ok(vectors) => return Ok(vectors),
            Err(refusal) => refusal,
        };
        if let [text] = texts {
            return Ok(vec![self.refused_text(text).await?]);
        }
        let (first, second) = texts.split_at(texts.len().div_ceil(2));
        match (self.request(first).await, self.request(second).await) {
            (Ok(first_vectors), Ok(second_vectors)) => {
                // No text was at fault, so the size was.
                if refusal.status != Some(500) {
                    self.batch_size.fetch_min(first.len(), Relaxed);
                }
                Ok([first_vectors, second_vectors].concat())
            }
            (first_vectors, second_vectors) => {
                let mut vectors = Vec::new();
                for (half, embedded) in [(first, first_vectors), (second, second_vectors)] {
                    vectors.extend(match embedded {
                        Ok(embedded) => embedded,
                        Err(_) => Box::pin(self.batch(half)).await?,
                    });
                }
                Ok(vectors)
            }
        }
    }

    /// A text of digits or symbols can have too many tokens for the model, so its start is tried.
    async fn refused_text(&self, text: &str) -> Result<Vec<f32>, Failure> {
        let start = &text[..text.floor_char_boundary(SAFE_BYTES)];
        let cut = if start == text { None } else { self.unless_refused(&[start]).await?.ok() };
        Ok(cut.and_then(|mut vectors| vectors.pop()).unwrap_or_default())
    }

    /// The inner error means that the server works, and refuses these texts even so.
    async fn unless_refused(
        &self,
        texts: &[&str],
    ) -> Result<Result<Vec<Vec<f32>>, Failure>, Failure> {
        match self.retried(texts).await {
            Err(failure) if failure.may_be_bad_input() => {}
            outcome => return outcome.map(Ok),
        }
        self.request(&[HARMLESS_TEXT]).await?;
        // The server may have recovered only just now.
        match self.request(texts).await {
            Err(failure) if failure.may_be_bad_input() => Ok(Err(failure)),
            outcome => outcome.map(Ok),
        }
    }

    async fn retried(&self, texts: &[&str]) -> Result<Vec<Vec<f32>>, Failure> {
        for usual in PAUSES {
            match self.request(texts).await {
                Err(failure) if failure.is_transient() => {
                    tokio::time::sleep(failure.pause.unwrap_or(usual).min(LONGEST_PAUSE)).await;
                }
                outcome => return outcome,
            }
        }
        self.request(texts).await
    }

    async fn request(&self, texts: &[&str]) -> Result<Vec<Vec<f32>>, Failure> {
        let failure = |cause, status| Failure { cause, status, pause: None };
        let client = self.client.reaching(&self.url).map_err(|why| failure(why.into(), None))?;
        let body = json!({"model": self.model, "input": texts, "encoding_format": "float"});
        let request = client.post(self.url.clone()).headers(self.headers.clone()).json(&body);
        let response = request.timeout(Duration::from_secs(60)).send().await;
        let response = response.map_err(|error| failure(error.without_url().into(), None))?;
        let status = response.status();
        // The body of an error may quote the key or the text, so it is not passed on.
        if !status.is_success() {
            let pause = reins_address::retry_after(response.headers());
            return Err(Failure {
                cause: anyhow!("HTTP {status}"),
                status: Some(status.as_u16()),
                pause,
            });
        }
        let body =
            response.bytes().await.map_err(|error| failure(error.without_url().into(), None))?;
        let unusable = |cause| failure(cause, Some(200));
        let Reply { mut data } = serde_json::from_slice(&body)
            .map_err(|_| unusable(anyhow!("its reply has no vectors")))?;
        if data.len() != texts.len() {
            return Err(unusable(anyhow!("{} vectors for {} texts", data.len(), texts.len())));
        }
        data.sort_by_key(|item| item.index);
        let vector = |item: Item| Option::<Vec<f32>>::from_iter(item.embedding?);
        Ok(data.into_iter().map(|item| vector(item).unwrap_or_default()).collect())
    }
}

/// Splits a text into up to `most` pieces of about [`PIECE_BYTES`]. The splitter counts characters,
/// so the size is converted by the text's own bytes per character.
fn split(text: &str, most: usize) -> Vec<&str> {
    if text.len() <= PIECE_BYTES {
        return vec![text];
    }
    let characters = PIECE_BYTES * text.chars().count() / text.len();
    TextSplitter::new(characters).chunks(text).take(most).collect()
}
