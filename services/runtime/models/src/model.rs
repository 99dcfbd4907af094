//! A `Model` resource, checked once.

use std::fmt;

use reins_address::Consent;
use reins_proto::v1::{self, ModelApi};
use url::Url;

use crate::api::{Api, Request};
use crate::attempt::with_remedies;
use crate::endpoint::Endpoint;
use crate::partial::PartialReply;
use crate::quirks::Profile;
use crate::script::{self, Script};
use crate::{Media, Prompt, RateLimiter};

const DEFAULT_CONTEXT_WINDOW: i32 = 128_000;
const DEFAULT_RETRIES: i32 = 3;
const MAX_RETRIES: i32 = 10;
/// Anthropic's API has no default of its own.
const ANTHROPIC_OUTPUT_TOKENS: i32 = 8192;
/// The Responses API rejects a lower limit.
const MIN_RESPONSES_TOKENS: i64 = 16;

/// A model that is ready to be asked.
#[derive(Debug)]
pub struct Model {
    name: String,
    context_window: i64,
    max_output_tokens: Option<i64>,
    prices: Option<v1::Prices>,
    pub(crate) max_retries: u32,
    pub(crate) backend: Backend,
    pub(crate) consent: Consent,
    pub limiter: RateLimiter,
    pub media: Media,
}

#[derive(Debug)]
pub(crate) enum Backend {
    Server(Box<Endpoint>),
    Script(Script),
}

/// A field of a resource that cannot be used.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Invalid {
    /// Its path, such as `script[0].input`.
    pub field: String,
    /// What is wrong, and what to write instead.
    pub problem: String,
}

impl fmt::Display for Invalid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.field, self.problem)
    }
}

/// Collects what is wrong with a resource, so that it is all reported at once.
#[derive(Default)]
pub(crate) struct Problems(Vec<Invalid>);

impl Problems {
    pub fn add(&mut self, field: impl Into<String>, problem: impl Into<String>) {
        self.0.push(Invalid { field: field.into(), problem: problem.into() });
    }

    pub fn require(&mut self, holds: bool, field: &str, problem: &str) {
        if !holds {
            self.add(field, problem);
        }
    }

    pub fn take<T>(&mut self, field: impl Into<String>, checked: Result<T, String>) -> Option<T> {
        checked.map_err(|problem| self.add(field, problem)).ok()
    }
}

impl Model {
    /// Checks a resource, and returns everything that is wrong with it.
    pub fn new(name: &str, spec: &v1::Model) -> Result<Model, Vec<Invalid>> {
        let mut problems = Problems::default();
        let mut server = |api| Endpoint::new(api, spec, &mut problems).map(Box::new);
        let backend = match spec.api() {
            ModelApi::OpenaiChat => server(Api::Chat).map(Backend::Server),
            ModelApi::OpenaiResponses => server(Api::Responses).map(Backend::Server),
            ModelApi::Anthropic => server(Api::Anthropic).map(Backend::Server),
            ModelApi::Scripted => Some(Backend::Script(Script::new(&spec.script, &mut problems))),
            ModelApi::Unspecified => {
                problems.add("api", "must be openai-chat, openai-responses, anthropic or scripted");
                None
            }
        };

        let window = spec.context_window.unwrap_or(DEFAULT_CONTEXT_WINDOW);
        problems.require(window > 0, "context_window", "must be a positive number of tokens");
        problems.require(
            spec.max_output_tokens.is_none_or(|tokens| tokens > 0 && tokens < window),
            "max_output_tokens",
            "must be positive and below context_window, which holds both prompt and reply",
        );
        let required_limit = (spec.api() == ModelApi::Anthropic)
            .then(|| (window / 4).clamp(1, ANTHROPIC_OUTPUT_TOKENS));

        let retries = spec.max_retries.unwrap_or(DEFAULT_RETRIES);
        if !(0..=MAX_RETRIES).contains(&retries) {
            problems.add("max_retries", format!("must be from 0 to {MAX_RETRIES}"));
        }
        let limits = [
            ("requests_per_minute", spec.requests_per_minute),
            ("tokens_per_minute", spec.tokens_per_minute),
        ];
        for (field, limit) in limits {
            problems.require(limit.is_none_or(|limit| limit > 0), field, "must be more than zero");
        }
        if let Some(prices) = &spec.prices {
            check_prices(prices, &mut problems);
        }

        let media = Media::new(spec, &mut problems);

        match backend {
            Some(backend) if problems.0.is_empty() => Ok(Model {
                name: name.to_owned(),
                context_window: window.into(),
                max_output_tokens: spec.max_output_tokens.or(required_limit).map(i64::from),
                prices: spec.prices,
                max_retries: retries.unsigned_abs(),
                backend,
                consent: Consent::Tenant,
                media,
                limiter: RateLimiter::new(spec.requests_per_minute, spec.tokens_per_minute),
            }),
            _ => Err(problems.0),
        }
    }

    /// The same model, whose address rests on this consent.
    pub fn with_consent(self, consent: Consent) -> Model {
        Model { consent, ..self }
    }

    /// Where the model is asked, unless it is scripted.
    pub fn url(&self) -> Option<&Url> {
        self.endpoint().map(|endpoint| &endpoint.url)
    }

    /// The resource's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The name of the secret that holds the key, and the URL to which the key is sent.
    pub fn secret(&self) -> Option<(&str, &Url)> {
        let endpoint = self.endpoint()?;
        Some((endpoint.secret.as_deref()?, &endpoint.url))
    }

    /// Tokens that the model takes, prompt and reply together.
    pub fn context_window(&self) -> i64 {
        self.context_window
    }

    /// The most tokens in a reply, unless that is left to the server.
    pub fn max_output_tokens(&self) -> Option<i64> {
        self.max_output_tokens
    }

    /// Whether [`Model::cost`] means anything.
    pub fn has_prices(&self) -> bool {
        self.prices.is_some()
    }

    /// What these tokens cost, or zero without prices.
    pub fn cost(&self, usage: &v1::Usage) -> f64 {
        let Some(prices) = &self.prices else { return 0.0 };
        let uncached = usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens;
        let per_million = uncached.max(0) as f64 * prices.input
            + usage.cache_read_tokens as f64 * prices.cache_read.unwrap_or(prices.input)
            + usage.cache_write_tokens as f64 * prices.cache_write.unwrap_or(prices.input)
            + usage.output_tokens as f64 * prices.output;
        per_million / 1e6
    }

    /// The body of the request for a prompt, as it was sent with a reply's `request_changes`.
    pub fn request(&self, prompt: &Prompt<'_>, changes: u32) -> serde_json::Result<Vec<u8>> {
        let Backend::Server(endpoint) = &self.backend else { return script::request(prompt) };
        let quirks = endpoint.profile.with_changes(changes);
        let prompt = &Prompt { messages: &with_remedies(prompt.messages, quirks), ..*prompt };
        let request = Request::new(self, endpoint, prompt, quirks);
        endpoint.api.dialect().body(&request, &PartialReply::new())
    }

    pub(crate) fn profile(&self) -> Option<&Profile> {
        self.endpoint().map(|endpoint| &endpoint.profile)
    }

    fn endpoint(&self) -> Option<&Endpoint> {
        match &self.backend {
            Backend::Server(endpoint) => Some(endpoint.as_ref()),
            Backend::Script(_) => None,
        }
    }

    /// The lower of the model's limit on a reply and the prompt's.
    pub(crate) fn output_limit(&self, prompt: &Prompt<'_>) -> Option<i64> {
        let least = match &self.backend {
            Backend::Server(endpoint) if endpoint.api == Api::Responses => MIN_RESPONSES_TOKENS,
            _ => 1,
        };
        let asked = prompt.sampling.max_output_tokens.map(i64::from);
        let limit = [self.max_output_tokens, prompt.output_cap, asked].into_iter().flatten().min();
        limit.map(|limit| limit.max(least))
    }
}

fn check_prices(prices: &v1::Prices, problems: &mut Problems) {
    for (field, price) in [
        ("prices.input", Some(prices.input)),
        ("prices.output", Some(prices.output)),
        ("prices.cache_read", prices.cache_read),
        ("prices.cache_write", prices.cache_write),
    ] {
        let usable = price.is_none_or(|price| price.is_finite() && price >= 0.0);
        problems.require(usable, field, "must be zero or more, per million tokens");
    }
}
