//! An operator's own classifier, reached over HTTP.

use std::time::Duration;

use reins_address::HttpClient;
use reins_proto::v1;
use reqwest::Url;
use serde::Deserialize;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_ANSWER_BYTES: usize = 1 << 20;

pub(crate) struct Classifier {
    url: Url,
    timeout: Duration,
    pub fail_open: bool,
    client: HttpClient,
}

#[derive(Deserialize)]
struct Answer {
    matches: Vec<bool>,
}

impl Classifier {
    pub fn new(spec: &v1::Classifier) -> Result<Self, String> {
        let url = Url::parse(&spec.url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or("`url` must be a whole http or https URL")?;
        if url.password().is_some() {
            return Err("`url` must not hold a password".into());
        }
        let timeout = spec.timeout.map_or(Ok(DEFAULT_TIMEOUT), Duration::try_from).ok();
        let timeout = timeout
            .filter(|timeout| !timeout.is_zero() && *timeout <= MAX_TIMEOUT)
            .ok_or("`timeout` must be more than zero and at most 30s")?;
        Ok(Self {
            url,
            timeout,
            fail_open: spec.fail_open,
            client: HttpClient::new(|builder| builder),
        })
    }

    /// One verdict for each text, or why there are none.
    pub async fn judge(&self, stage: &str, texts: &[&str]) -> Result<Vec<bool>, String> {
        let request =
            self.client.reaching(&self.url).map_err(|why| why.to_string())?.post(self.url.clone());
        let request = request.json(&serde_json::json!({ "stage": stage, "texts": texts }));

        let describe = |error: reqwest::Error| error.without_url().to_string();
        let response = request.timeout(self.timeout).send().await.map_err(describe)?;
        let mut response = response.error_for_status().map_err(describe)?;
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(describe)? {
            body.extend_from_slice(&chunk);
            if body.len() > MAX_ANSWER_BYTES {
                return Err("its answer is larger than 1 MiB".into());
            }
        }
        match serde_json::from_slice(&body) {
            Ok(Answer { matches }) if matches.len() == texts.len() => Ok(matches),
            _ => Err(r#"its answer is not {"matches": [...]} with a verdict for each text"#.into()),
        }
    }
}
