//! The queue in front of a provider's rate limit.
//!
//! Calls wait their turn, and users take turns. The pace comes from the limits that a Model states,
//! and from the provider's refusals: each one pauses all calls and halves the pace, and each reply
//! raises it a little.

use std::fmt;
use std::time::Duration;

use parking_lot::Mutex;
use reins_fair::{FairSemaphore, Flow};
use tokio::time::{Instant, sleep_until};

const MINUTE: Duration = Duration::from_secs(60);
/// The time between calls after the first refusal, and at the most.
const FIRST_GAP: Duration = Duration::from_millis(20);
const LONGEST_GAP: Duration = Duration::from_secs(10);
const GAP_AFTER_REPLY: f64 = 0.97;
/// The pause after a refusal that names none.
const DEFAULT_PAUSE: Duration = Duration::from_secs(1);

pub struct RateLimiter {
    requests_per_minute: Option<i64>,
    tokens_per_minute: Option<i64>,
    turnstile: FairSemaphore,
    pace: Mutex<Pace>,
}

struct Pace {
    paused_until: Instant,
    refused_at: Option<Instant>,
    /// The time between calls that refusals have taught.
    gap: Duration,
    next_call: Instant,
    /// When the calls so far are paid for, in requests and in tokens.
    requests_paid: Instant,
    tokens_paid: Instant,
    /// The replicas that share the stated limits.
    replicas: u32,
}

impl RateLimiter {
    pub(crate) fn new(requests_per_minute: Option<i64>, tokens_per_minute: Option<i64>) -> Self {
        let now = Instant::now();
        let pace = Mutex::new(Pace {
            paused_until: now,
            refused_at: None,
            gap: Duration::ZERO,
            next_call: now,
            requests_paid: now,
            tokens_paid: now,
            replicas: 1,
        });
        Self { requests_per_minute, tokens_per_minute, turnstile: FairSemaphore::new(1), pace }
    }

    /// Waits until a call with a prompt of so many `tokens` may be sent.
    pub(crate) async fn turn(&self, tokens: impl FnOnce() -> i64) {
        let tokens = if self.tokens_per_minute.is_some() { tokens() } else { 0 };
        if self.turnstile.in_use() == 0 && self.try_start(tokens).is_ok() {
            return;
        }
        let _first_in_line = self.turnstile.acquire(Flow::current()).await;
        while let Err(at) = self.try_start(tokens) {
            sleep_until(at).await;
        }
    }

    /// Books a call, or says when to ask again. Providers allow bursts of about a second's requests
    /// and a minute's tokens.
    fn try_start(&self, tokens: i64) -> Result<(), Instant> {
        let (mut pace, now) = (self.pace.lock(), Instant::now());
        if pace.refused_at.is_some_and(|at| at.max(pace.paused_until) + MINUTE < now) {
            pace.gap = Duration::ZERO;
        }
        let request = pace.price(1, self.requests_per_minute);
        let tokens = pace.price(tokens, self.tokens_per_minute);
        let affordable = |paid: Instant, price: Duration, burst: Duration| {
            now + paid.saturating_duration_since(now).saturating_sub(burst.saturating_sub(price))
        };
        let at = (pace.paused_until.max(pace.next_call))
            .max(affordable(pace.requests_paid, request, Duration::from_secs(1)))
            .max(affordable(pace.tokens_paid, tokens, MINUTE));
        if at > now {
            return Err(at);
        }
        pace.next_call = now + pace.gap;
        pace.requests_paid = pace.requests_paid.max(now) + request;
        pace.tokens_paid = pace.tokens_paid.max(now) + tokens;
        Ok(())
    }

    pub(crate) fn note_reply(&self, output_tokens: i64) {
        let mut pace = self.pace.lock();
        let price = pace.price(output_tokens, self.tokens_per_minute);
        pace.tokens_paid += price;
        pace.gap = pace.gap.mul_f64(GAP_AFTER_REPLY);
    }

    /// The provider has refused a call that was sent at `sent_at`, and perhaps named a pause.
    pub(crate) fn note_refusal(&self, sent_at: Instant, pause: Option<Duration>) {
        let (mut pace, now) = (self.pace.lock(), Instant::now());
        // The calls that were in flight together are all refused for one reason.
        if pace.refused_at.is_none_or(|at| at <= sent_at) {
            pace.gap = (pace.gap * 2).clamp(FIRST_GAP, LONGEST_GAP);
            pace.refused_at = Some(now);
        }
        pace.paused_until = pace.paused_until.max(now + pause.unwrap_or(DEFAULT_PAUSE));
    }

    /// How much longer the provider wants no calls.
    pub fn pause_left(&self) -> Duration {
        self.pace.lock().paused_until.saturating_duration_since(Instant::now())
    }

    /// Takes in what other replicas know: how many there are in all, and a pause that one was told.
    pub fn share(&self, replicas: usize, pause: Duration) {
        let mut pace = self.pace.lock();
        pace.replicas = replicas.max(1) as u32;
        pace.paused_until = pace.paused_until.max(Instant::now() + pause);
    }
}

impl Pace {
    /// The time that `amount` takes of this replica's part of a limit.
    fn price(&self, amount: i64, per_minute: Option<i64>) -> Duration {
        let minutes = per_minute.map_or(0.0, |limit| amount.max(0) as f64 / limit as f64);
        MINUTE.mul_f64(minutes.min(1.0)) * self.replicas
    }
}

impl fmt::Debug for RateLimiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RateLimiter").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn seconds_for(limiter: &RateLimiter, calls: usize, tokens: i64) -> u64 {
        let start = Instant::now();
        for _ in 0..calls {
            limiter.turn(|| tokens).await;
        }
        start.elapsed().as_secs_f64().round() as u64
    }

    #[tokio::test(start_paused = true)]
    async fn stated_limits_set_the_pace_and_replicas_divide_them() {
        assert_eq!(seconds_for(&RateLimiter::new(None, None), 1000, 500).await, 0);
        assert_eq!(seconds_for(&RateLimiter::new(Some(600), None), 110, 500).await, 10);
        assert_eq!(seconds_for(&RateLimiter::new(None, Some(6000)), 24, 500).await, 60);
        let shared = RateLimiter::new(Some(600), None);
        shared.share(2, Duration::ZERO);
        assert_eq!(seconds_for(&shared, 105, 500).await, 20);
    }

    #[tokio::test(start_paused = true)]
    async fn a_refusal_pauses_every_call_and_is_forgotten_in_time() {
        let (limiter, sent_at) = (RateLimiter::new(None, None), Instant::now());
        tokio::time::advance(Duration::from_millis(1)).await;
        (0..50).for_each(|_| limiter.note_refusal(sent_at, Some(Duration::from_secs(7))));
        assert_eq!(seconds_for(&limiter, 101, 0).await, 7 + 2);
        tokio::time::advance(2 * MINUTE).await;
        assert_eq!(seconds_for(&limiter, 101, 0).await, 0);
    }
}
