//! Gets one reply from a list of models: retries each, then falls back to the next.

use std::time::Duration;

use reins_proto::v1::{Message, Usage};
use reqwest::redirect;
use tracing::Instrument;

use crate::api::Request;
use crate::draft::Draft;
use crate::exchange::exchange;
use crate::fault::{Fault, Next, Repair, Wait};
use crate::model::Backend;
use crate::telemetry::Observation;
use crate::{Candidate, Failure, FailureKind, OnText, Prompt, Reply, usage};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);
const BRIEF_WAIT: Duration = Duration::from_millis(250);
const LONGER_WAIT: Duration = Duration::from_secs(1);
const MAX_BACK_OFF: Duration = Duration::from_secs(16);
/// A server that asks for a longer wait than this counts as down.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(60);

/// Asks models. Clones share their connections.
#[derive(Clone, Debug)]
pub struct Client {
    http: reqwest::Client,
}

impl Client {
    /// A client that uses the system's trust store and the proxy that the environment names.
    pub fn new() -> Result<Client, reqwest::Error> {
        // This fails only when a provider is installed already.
        #[allow(deprecated, reason = "`ring` is the workspace's one cryptography provider")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let http = reqwest::Client::builder()
            .user_agent(concat!("reins/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(CONNECT_TIMEOUT)
            // A secret is bound to its hosts, and a redirect could lead anywhere.
            .redirect(redirect::Policy::none())
            .retry(reqwest::retry::never())
            .build()?;
        Ok(Client { http })
    }

    /// Asks the candidates in order until one replies.
    ///
    /// `on_text` gets the reply's text as it arrives, with the number of its attempt, which counts
    /// from 1 across all candidates. Dropping the future abandons the request.
    pub async fn complete(
        &self,
        candidates: &[Candidate<'_>],
        prompt: &Prompt<'_>,
        on_text: &mut (dyn FnMut(i32, &str) + Send),
    ) -> Result<Reply, Failure> {
        let mut usage = Usage::default();
        let mut failed_attempts = Vec::new();
        let mut last_words = Vec::new();
        for &Candidate { model, key } in candidates {
            // A key that comes from a file usually ends with a line break.
            let key = key.map(str::trim).filter(|key| !key.is_empty());
            let candidate = Candidate { model, key };
            let (mut retries, mut repair) = (0, None);
            loop {
                let number = failed_attempts.len() as i32 + 1;
                let on_text = &mut |text: &str| on_text(number, text);
                let observation = Observation::start(model, prompt);
                let attempt = self.attempt(candidate, prompt, repair, on_text);
                let attempt = attempt.instrument(observation.span.clone()).await;
                observation.end(model, &attempt);
                usage::add(&mut usage, &attempt.usage);
                let (fault, message) = match attempt.outcome {
                    Ok(message) => {
                        let (model, first_token) = (model.name().to_owned(), attempt.first_token);
                        return Ok(Reply { message, model, usage, first_token, failed_attempts });
                    }
                    Err(explained) => explained,
                };
                failed_attempts.push(message.clone());
                match fault.next {
                    Next::End(kind) => return Err(Failure { kind, message, usage }),
                    Next::Repair(needed) if repair.is_none() => repair = Some(needed),
                    Next::Retry(wait)
                        if retries < model.max_retries
                            && let Some(delay) = delay(wait, retries) =>
                    {
                        retries += 1;
                        tokio::time::sleep(delay).await;
                    }
                    _ => break last_words.push(message),
                }
            }
        }
        if last_words.is_empty() {
            last_words.push("There is no model to ask.".into());
        }
        Err(Failure { kind: FailureKind::Failed, message: last_words.join(" "), usage })
    }

    async fn attempt(
        &self,
        candidate @ Candidate { model, key }: Candidate<'_>,
        prompt: &Prompt<'_>,
        repair: Option<Repair>,
        on_text: OnText<'_>,
    ) -> Attempt {
        let mut draft = Draft::new();
        let output_limit = model.output_limit(prompt);
        let received = match &model.backend {
            Backend::Server(endpoint) => {
                let request = Request { endpoint, prompt, output_limit, repair };
                exchange(&self.http, &request, key, &mut draft, on_text).await
            }
            Backend::Script(script) => script.play(prompt, output_limit, &mut draft, on_text).await,
        };
        let mut usage = draft.consumed(prompt);
        usage.cost = model.cost(&usage);
        let first_token = draft.first_token.unwrap_or_default();
        let outcome = received.and_then(|()| draft.finish(prompt.messages)).map_err(|fault| {
            let explanation = explain(candidate, &fault);
            (fault, explanation)
        });
        Attempt { outcome, usage, first_token }
    }
}

pub(crate) struct Attempt {
    /// A fault comes with its explanation.
    pub outcome: Result<Message, (Fault, String)>,
    pub usage: Usage,
    pub first_token: Duration,
}

fn explain(Candidate { model, key }: Candidate<'_>, fault: &Fault) -> String {
    let (name, explanation) = (model.name(), fault.explain(key));
    match &model.backend {
        Backend::Server(endpoint) => {
            format!("Model `{name}` at {}: {explanation}", endpoint.address())
        }
        Backend::Script(_) => format!("Scripted model `{name}`: {explanation}"),
    }
}

/// How long to wait before the next retry, if one is worth waiting for.
fn delay(wait: Wait, retries: u32) -> Option<Duration> {
    let first = match wait {
        Wait::For(asked) => return (asked <= MAX_RETRY_AFTER).then_some(asked),
        Wait::Once if retries > 0 => return None,
        Wait::Briefly | Wait::Once => BRIEF_WAIT,
        Wait::Longer => LONGER_WAIT,
    };
    // The jitter keeps runs that failed together from returning together.
    Some((first * 2u32.pow(retries)).min(MAX_BACK_OFF).mul_f64(0.75 + fastrand::f64() / 2.0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn back_off_doubles_with_jitter_up_to_a_ceiling() {
        for (retries, millis) in [(0, 250), (1, 500), (2, 1000), (9, 16_000)] {
            let delay = delay(Wait::Briefly, retries).unwrap().as_millis();
            assert!((millis * 3 / 4..=millis * 5 / 4).contains(&delay), "{retries}: {delay}");
        }
    }

    #[test]
    fn a_connection_that_timed_out_is_tried_only_once_more() {
        assert!(delay(Wait::Once, 0).is_some());
        assert_eq!(delay(Wait::Once, 1), None);
    }
}
