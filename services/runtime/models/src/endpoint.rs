//! Where a model's server is, and what every request to it carries.

use std::time::Duration;

use reins_proto::{time, v1};
use reqwest::header::{self, HeaderMap, HeaderName, HeaderValue};
use serde_json::{Map, Value};
use url::Url;

use crate::api::{Api, Schemas};
use crate::fault::Fault;
use crate::model::Problems;
use crate::quirks::Profile;

const DEFAULT_STALL_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_STALL_TIMEOUT: Duration = Duration::from_secs(3600);
const ANTHROPIC_VERSION: &str = "2023-06-01";

/// Headers that route or frame a request.
const TRANSPORT_HEADERS: &[&str] = &[
    "accept-encoding",
    "connection",
    "content-length",
    "host",
    "te",
    "transfer-encoding",
    "upgrade",
];
const KEY_HEADERS: &[&str] = &["api-key", "authorization", "x-api-key", "x-goog-api-key"];
/// Fields without which a request would not be the agent's, or its reply not readable.
const OWN_FIELDS: &[&str] =
    &["input", "instructions", "messages", "model", "n", "stream", "system", "tools"];
/// Fields that a budget must be able to lower.
const LIMIT_FIELDS: &[&str] = &["max_completion_tokens", "max_output_tokens", "max_tokens"];

#[derive(Debug)]
pub(crate) struct Endpoint {
    pub api: Api,
    pub url: Url,
    pub model: String,
    /// Marks the provider data that this server and model produced, and so may get back.
    pub source: String,
    pub secret: Option<String>,
    pub reasoning_effort: Option<String>,
    /// The name of the output limit, if the Model gives one.
    pub output_limit_field: Option<&'static str>,
    pub profile: Profile,
    pub schemas: Schemas,
    /// Fields that join every body.
    pub body: Map<String, Value>,
    pub stall_timeout: Duration,
    headers: HeaderMap,
    key_header: HeaderName,
}

impl Endpoint {
    pub fn new(api: Api, spec: &v1::Model, problems: &mut Problems) -> Option<Endpoint> {
        let url = problems.take("base_url", url(api, &spec.base_url));
        let named = !spec.model.trim().is_empty();
        problems.require(named, "model", "is required: the provider's name for the model");
        problems.require(spec.script.is_empty(), "script", "is only for `api: scripted`");
        let headers = headers(api, spec, problems);
        let key_header = problems.take("key_header", key_header(api, &spec.key_header));
        let body = problems.take("body", body(&spec.body));
        let limit_field =
            problems.take("output_limit_field", output_limit_field(api, &spec.output_limit_field));
        let stall_timeout = problems.take("stall_timeout", stall_timeout(spec));

        let url = url?;
        let given = |text: &str| (!text.is_empty()).then(|| text.to_owned());
        Some(Endpoint {
            api,
            source: format!("{} {} {}", api.name(), url.host_str()?, spec.model),
            profile: Profile::new(&url, &spec.model),
            schemas: Schemas::default(),
            url,
            model: spec.model.clone(),
            secret: given(&spec.secret),
            reasoning_effort: given(&spec.reasoning_effort),
            output_limit_field: limit_field?,
            body: body?,
            stall_timeout: stall_timeout?,
            headers,
            key_header: key_header?,
        })
    }

    /// The URL without its query, for messages.
    pub fn address(&self) -> &str {
        &self.url[..url::Position::AfterPath]
    }

    pub fn headers(&self, key: Option<&str>) -> Result<HeaderMap, Fault> {
        let mut headers = self.headers.clone();
        if let Some(key) = key {
            let scheme = if self.key_header == header::AUTHORIZATION { "Bearer " } else { "" };
            let mut value = HeaderValue::try_from([scheme, key].concat()).map_err(|_| {
                Fault::lasting("its key has characters that an HTTP header cannot carry")
                    .remedy("Store the key again with `reins secrets set`")
            })?;
            value.set_sensitive(true);
            headers.insert(&self.key_header, value);
        }
        Ok(headers)
    }
}

fn url(api: Api, base: &str) -> Result<Url, String> {
    let mut url = Url::parse(base)
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"))
        .ok_or("must be an http or https URL, such as https://api.openai.com/v1")?;
    if !url.username().is_empty() || url.password().is_some() {
        return Err("must not hold credentials; name a secret in `secret`".into());
    }
    // People also paste the whole endpoint, and Anthropic's own base URL has no version.
    let base = url.path().trim_end_matches('/');
    let base = base.strip_suffix(api.path()).unwrap_or(base);
    let version = if api == Api::Anthropic && !base.ends_with("/v1") { "/v1" } else { "" };
    let path = [base, version, api.path()].concat();
    url.set_path(&path);
    url.set_fragment(None);
    Ok(url)
}

fn headers(api: Api, spec: &v1::Model, problems: &mut Problems) -> HeaderMap {
    let mut headers = HeaderMap::new();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    if api == Api::Anthropic {
        headers.insert("anthropic-version", HeaderValue::from_static(ANTHROPIC_VERSION));
    }
    for (name, value) in &spec.headers {
        let checked = header_name(name).and_then(|name| {
            if KEY_HEADERS.contains(&name.as_str()) {
                return Err("would hold a key; use `secret`, with `key_header` if needed".into());
            }
            let value = HeaderValue::try_from(value).map_err(|_| "must be one line of text")?;
            Ok((name, value))
        });
        if let Some((name, value)) = problems.take(format!("headers.{name}"), checked) {
            headers.insert(name, value);
        }
    }
    headers
}

fn header_name(name: &str) -> Result<HeaderName, String> {
    match HeaderName::try_from(name) {
        Ok(name) if TRANSPORT_HEADERS.contains(&name.as_str()) => {
            Err("belongs to HTTP itself; leave it out".into())
        }
        Ok(name) => Ok(name),
        Err(_) => Err("must be a header's name: letters, digits and hyphens".into()),
    }
}

fn key_header(api: Api, name: &str) -> Result<HeaderName, String> {
    match (name, api) {
        ("", Api::Anthropic) => Ok(HeaderName::from_static("x-api-key")),
        ("", _) => Ok(header::AUTHORIZATION),
        _ => header_name(name),
    }
}

fn body(json: &str) -> Result<Map<String, Value>, String> {
    if json.is_empty() {
        return Ok(Map::new());
    }
    let fields: Map<String, Value> = serde_json::from_str(json)
        .map_err(|_| "must be a mapping of fields, such as {temperature: 0}")?;
    let among = |names: &[&'static str]| names.iter().copied().find(|n| fields.contains_key(*n));
    if let Some(name) = among(OWN_FIELDS) {
        return Err(format!("cannot set `{name}`, which Reins decides; leave it out"));
    }
    if let Some(name) = among(LIMIT_FIELDS) {
        return Err(format!("cannot set `{name}`; use the Model's own `max_output_tokens`"));
    }
    Ok(fields)
}

fn output_limit_field(api: Api, name: &str) -> Result<Option<&'static str>, String> {
    match (api, name) {
        (_, "") => Ok(None),
        (Api::Chat, "max_completion_tokens") => Ok(Some("max_completion_tokens")),
        (Api::Chat, "max_tokens") => Ok(Some("max_tokens")),
        (Api::Chat, _) => Err("must be max_completion_tokens or max_tokens".into()),
        _ => Err("is only for `api: openai-chat`".into()),
    }
}

fn stall_timeout(spec: &v1::Model) -> Result<Duration, String> {
    if spec.stall_timeout.is_none() {
        return Ok(DEFAULT_STALL_TIMEOUT);
    }
    time::duration(spec.stall_timeout)
        .filter(|timeout| !timeout.is_zero() && *timeout <= MAX_STALL_TIMEOUT)
        .ok_or_else(|| "must be above zero and at most 1h".into())
}
