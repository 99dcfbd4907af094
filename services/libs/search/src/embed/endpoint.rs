//! An OpenAI-compatible `/embeddings` endpoint.

use std::time::Duration;

use anyhow::{Context, ensure};
use reins_fair::{Capacity, FairSemaphore, Flow};
use serde::Deserialize;
use serde_json::json;

use super::{EmbeddingArgs, http_client};

/// The most texts in a request.
const BATCH: usize = 32;
/// The bytes to which a refused text is cut. No token is shorter than a byte, so they fit a window
/// of 256.
const SAFE_BYTES: usize = 250;

pub(super) struct Endpoint {
    client: reins_address::HttpClient,
    url: reqwest::Url,
    model: String,
    api_key: Option<String>,
    requests: FairSemaphore,
}

#[derive(Deserialize)]
struct Reply {
    data: Vec<Item>,
}

#[derive(Deserialize)]
struct Item {
    #[serde(default)]
    index: usize,
    embedding: Vec<f32>,
}

impl Endpoint {
    pub(super) fn new(url: &reqwest::Url, args: &EmbeddingArgs) -> anyhow::Result<Self> {
        let base = url.as_str().trim_end_matches('/').trim_end_matches("/embeddings");
        Ok(Self {
            client: http_client(),
            url: format!("{base}/embeddings").parse()?,
            model: args.embedding_model.clone(),
            requests: FairSemaphore::with_capacity(Capacity { slots: 16, reserve: 2 }),
            api_key: args.embedding_api_key.clone(),
        })
    }

    pub(super) async fn embed(&self, texts: &[&str]) -> anyhow::Result<Vec<Vec<f32>>> {
        let mut vectors = Vec::with_capacity(texts.len());
        for batch in texts.chunks(BATCH) {
            let _turn = self.requests.acquire(Flow::current()).await;
            let items = self.batch(batch).await.context("the embedding endpoint failed")?;
            vectors.extend(items.into_iter().map(|item| item.embedding));
        }
        Ok(vectors)
    }

    /// A text of digits or symbols can have too many tokens for the model, and would be refused
    /// for ever. So the texts of a refused batch are sent one by one, and cut short if need be.
    async fn batch(&self, texts: &[&str]) -> anyhow::Result<Vec<Item>> {
        match self.request(texts).await {
            Err(error) if may_be_too_long(&error, texts) => {}
            outcome => return outcome,
        }
        let mut items = Vec::with_capacity(texts.len());
        for &text in texts {
            items.extend(match self.request(&[text]).await {
                Err(error) if may_be_too_long(&error, &[text]) => {
                    self.request(&[&text[..text.floor_char_boundary(SAFE_BYTES)]]).await?
                }
                outcome => outcome?,
            });
        }
        Ok(items)
    }

    async fn request(&self, texts: &[&str]) -> anyhow::Result<Vec<Item>> {
        let body = json!({"model": self.model, "input": texts, "encoding_format": "float"});
        let mut request = self
            .client
            .reaching(&self.url)?
            .post(self.url.clone())
            .timeout(Duration::from_secs(60))
            .json(&body);
        if let Some(key) = &self.api_key {
            request = request.bearer_auth(key);
        }
        // The body of an error may quote the key or the text, and the error reaches end users.
        let response = request.send().await.and_then(reqwest::Response::error_for_status);
        let Reply { mut data } = response.map_err(reqwest::Error::without_url)?.json().await?;
        ensure!(data.len() == texts.len(), "{} vectors for {} texts", data.len(), texts.len());
        data.sort_by_key(|item| item.index);
        Ok(data)
    }
}

/// Servers differ in the status that they give for this, and llama.cpp's may be 500.
fn may_be_too_long(error: &anyhow::Error, texts: &[&str]) -> bool {
    let status = error.downcast_ref().and_then(reqwest::Error::status);
    status.is_some_and(|status| matches!(status.as_u16(), 400 | 413 | 422 | 500))
        && texts.iter().map(|text| text.len()).sum::<usize>() > SAFE_BYTES
}
