//! Gets one reply from a list of models: retries each, then falls back to the next.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use reins_address::{AddressRules, Clients};
use reins_proto::v1::Usage;
use tokio::time::{Instant, timeout_at};

use crate::attempt::Attempt;
use crate::fault::{Fault, Next, Wait};
use crate::quirks::Profile;
use crate::{Candidate, Failure, FailureKind, Model, Prompt, Reply, TextKind};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);
const BRIEF_WAIT: Duration = Duration::from_millis(250);
const LONGER_WAIT: Duration = Duration::from_secs(1);
const MAX_BACK_OFF: Duration = Duration::from_secs(16);
/// A server that asks for a longer wait than this counts as down.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(60);
/// A rate limit that asks for a longer pause is tried again after this long.
const LONGEST_PAUSE: Duration = Duration::from_secs(600);
/// How long a call waits for a rate limit while it has another model to try.
const FALL_BACK_AFTER: Duration = Duration::from_secs(5);
/// A call that waits in a queue can be refused any number of times.
const MAX_REPORTED_ATTEMPTS: usize = 64;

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
        on_text: &mut (dyn FnMut(i32, TextKind, &str) + Send),
    ) -> Result<Reply, Failure> {
        let mut call =
            Call { http: &self.http, prompt, usage, on_text, attempts: 0, failed: Vec::new() };
        let mut candidates = candidates.to_vec();
        loop {
            let (mut last_words, mut limited) = (Vec::new(), Vec::new());
            for &candidate in &candidates {
                match call.ask(candidate, candidates.len() == 1).await? {
                    Ok(reply) => return Ok(reply),
                    Err((fault, message)) => {
                        last_words.push(message);
                        if fault.is_rate_limit
                            && call.can_wait(candidate.model.limiter.pause_left())
                        {
                            limited.push(candidate);
                        }
                    }
                }
            }
            // No model has room now, so the call queues for the one that will have it first.
            match limited.into_iter().min_by_key(|it| it.model.limiter.pause_left()) {
                Some(soonest) => candidates = vec![soonest],
                None if last_words.is_empty() => {
                    return Err(failed("There is no model to ask.".into()));
                }
                None => return Err(failed(last_words.join(" "))),
            }
        }
    }
}

fn failed(message: String) -> Failure {
    Failure { kind: FailureKind::Failed, message }
}

/// The attempts at one reply.
struct Call<'a> {
    http: &'a Clients,
    prompt: &'a Prompt<'a>,
    usage: &'a mut Usage,
    on_text: &'a mut (dyn FnMut(i32, TextKind, &str) + Send),
    attempts: i32,
    failed: Vec<String>,
}

impl Call<'_> {
    /// Asks one model until it replies, or until it is another's turn. The outer error ends the call.
    async fn ask(
        &mut self,
        Candidate { model, key }: Candidate<'_>,
        is_only: bool,
    ) -> Result<Result<Reply, (Fault, String)>, Failure> {
        // A key that comes from a file usually ends with a line break.
        let key = key.map(str::trim).filter(|key| !key.is_empty());
        let queues = self.prompt.wait_until.is_some();
        let mut quirks = model.profile().map(Profile::quirks).unwrap_or_default();
        let (mut retries, mut refusals) = (0, 0);
        let fall_back_at = Instant::now() + FALL_BACK_AFTER;
        loop {
            if queues {
                let pause = model.limiter.pause_left();
                if !self.can_wait(pause) || (!is_only && Instant::now() + pause > fall_back_at) {
                    return Ok(Err(paused(model, pause)));
                }
                let turn = model.limiter.turn(|| self.prompt.size().likely_tokens as i64);
                if is_only {
                    turn.await;
                } else if timeout_at(fall_back_at.max(Instant::now() + BRIEF_WAIT), turn)
                    .await
                    .is_err()
                {
                    return Ok(Err(paused(model, pause)));
                }
            }
            self.attempts += 1;
            let number = self.attempts;
            let sent_at = Instant::now();
            let output_before = self.usage.output_tokens;
            let on_text = &mut |kind, text: &str| (self.on_text)(number, kind, text);
            let attempt = Attempt::new(Candidate { model, key }, self.prompt, self.usage);
            let (fault, message) = match attempt.run(self.http, quirks, on_text).await {
                (Ok(message), first_token) => {
                    model.profile().inspect(|profile| profile.learn(quirks));
                    let request_changes = model.profile().map_or(0, |it| it.changes(quirks));
                    model.limiter.note_reply(self.usage.output_tokens - output_before);
                    let model = model.name().to_owned();
                    let failed_attempts = mem::take(&mut self.failed);
                    return Ok(Ok(Reply {
                        message,
                        model,
                        first_token,
                        failed_attempts,
                        request_changes,
                    }));
                }
                (Err(explained), _) => explained,
            };
            if self.failed.len() < MAX_REPORTED_ATTEMPTS {
                self.failed.push(message.clone());
            }
            match fault.next {
                Next::End(kind) => return Err(Failure { kind, message }),
                Next::Repair(remedies) if let Some(more) = quirks.with_next(remedies) => {
                    quirks = more
                }
                Next::Retry(wait) if fault.is_rate_limit && queues => {
                    let asked = match wait {
                        Wait::For(asked) => Some(asked.min(LONGEST_PAUSE)),
                        _ => None,
                    };
                    refusals += 1;
                    if refusals == 1 {
                        model.limiter.note_refusal(sent_at, asked);
                        continue;
                    }
                    // The fault may lie with this one prompt, so from now on it waits by itself.
                    let pause = asked.or(delay(Wait::Longer, refusals - 2)).unwrap_or_default();
                    if !self.can_wait(pause) {
                        // Without its status 429, the fault does not queue the call again.
                        return Ok(Err((fault.with_status(0), message)));
                    }
                    if !is_only
                        && (refusals > model.max_retries || Instant::now() + pause > fall_back_at)
                    {
                        return Ok(Err((fault, message)));
                    }
                    tokio::time::sleep(pause).await;
                }
                Next::Retry(wait)
                    if retries < model.max_retries
                        && let Some(delay) = delay(wait, retries) =>
                {
                    retries += 1;
                    tokio::time::sleep(delay).await;
                }
                _ => return Ok(Err((fault, message))),
            }
        }
    }

    /// Whether a pause ends before the call's time is up.
    fn can_wait(&self, pause: Duration) -> bool {
        self.prompt
            .wait_until
            .is_some_and(|until| pause.is_zero() || Instant::now() + pause < until)
    }
}

fn paused(model: &Model, pause: Duration) -> (Fault, String) {
    let cause = format!("its provider's rate limit allows no call for {} s", pause.as_secs() + 1);
    let fault = Fault::passing(cause).with_status(429);
    let message = format!("Model `{}`: {}", model.name(), fault.explain(None));
    (fault, message)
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
