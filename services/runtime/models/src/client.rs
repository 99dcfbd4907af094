//! Gets one reply from a list of models: retries each, then falls back to the next.

use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use reins_address::{AddressRules, Clients};
use reins_proto::v1::Usage;

use crate::attempt::Attempt;
use crate::fault::{Next, Wait};
use crate::{Candidate, Failure, FailureKind, Prompt, Reply};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);
const BRIEF_WAIT: Duration = Duration::from_millis(250);
const LONGER_WAIT: Duration = Duration::from_secs(1);
const MAX_BACK_OFF: Duration = Duration::from_secs(16);
/// A server that asks for a longer wait than this counts as down.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(60);

/// Asks models. Clones share their connections.
#[derive(Clone, Debug)]
pub struct Client {
    http: Arc<Clients>,
}

impl Client {
    /// A client that uses the system's trust store and the proxy that the environment names.
    pub fn new(rules: Arc<AddressRules>) -> Self {
        let http = Clients::with_proxies(rules, |builder| builder.connect_timeout(CONNECT_TIMEOUT));
        Self { http: Arc::new(http) }
    }

    /// Asks the candidates in order until one replies.
    ///
    /// `on_text` gets the reply's text as it arrives, with the number of its attempt, which counts
    /// from 1 across all candidates. Dropping the future abandons the request. Even then, what each
    /// attempt consumed is added to `usage`, as an estimate where the server reported nothing.
    pub async fn complete(
        &self,
        candidates: &[Candidate<'_>],
        prompt: &Prompt<'_>,
        usage: &mut Usage,
        on_text: &mut (dyn FnMut(i32, &str) + Send),
    ) -> Result<Reply, Failure> {
        let mut failed_attempts = Vec::new();
        let mut last_words = Vec::new();
        for &Candidate { model, key } in candidates {
            // A key that comes from a file usually ends with a line break.
            let key = key.map(str::trim).filter(|key| !key.is_empty());
            let (mut retries, mut repair) = (0, None);
            loop {
                let number = failed_attempts.len() as i32 + 1;
                let on_text = &mut |text: &str| on_text(number, text);
                let attempt = Attempt::new(Candidate { model, key }, prompt, usage);
                let (fault, message) = match attempt.run(&self.http, repair, on_text).await {
                    (Ok(message), first_token) => {
                        let model = model.name().to_owned();
                        return Ok(Reply { message, model, first_token, failed_attempts });
                    }
                    (Err(explained), _) => explained,
                };
                failed_attempts.push(message.clone());
                match fault.next {
                    Next::End(kind) => return Err(Failure { kind, message }),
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
        Err(Failure { kind: FailureKind::Failed, message: last_words.join(" ") })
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
    let pauses = ExponentialBuilder::new().with_min_delay(first).with_max_delay(MAX_BACK_OFF);
    let pause = pauses.without_max_times().build().nth(retries as usize)?;
    // The jitter keeps runs that failed together from returning together.
    Some(pause.mul_f64(0.75 + fastrand::f64() / 2.0))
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
