//! What a replica admits. Each tenant has its own allowance, so that one's flood leaves room for
//! the others, and a call past a limit is refused at once and never queued.

mod shape;

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use governor::clock::Clock;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use moka::sync::Cache;
use reins_mesh::error::{self, exhausted};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tonic::{Code, Status};

pub(crate) use self::shape::{check_field_count, check_json_depth};
use crate::config::LimitsConfig;

const BURST_SECONDS: NonZeroU32 = NonZeroU32::new(10).expect("not zero");
/// The requests that a tenant may have in the gateway's memory.
const TENANT_BYTES: usize = 256 << 20;
/// Filtering takes time, so each part of a request of this size counts as one more call.
const BYTES_PER_CALL: u32 = 16 << 10;
const RETRY: Duration = Duration::from_secs(1);

pub(crate) struct Limits {
    config: LimitsConfig,
    open: Arc<Semaphore>,
    tenants: Cache<String, Arc<Allowance>>,
}

struct Allowance {
    config: LimitsConfig,
    rate: DefaultDirectRateLimiter,
    open: Arc<Semaphore>,
    bytes: Arc<Semaphore>,
}

/// A call's share of the limits, given back when it is dropped.
pub(crate) struct Admission {
    allowance: Arc<Allowance>,
    _open: [OwnedSemaphorePermit; 2],
    request: Option<OwnedSemaphorePermit>,
}

impl Limits {
    pub fn new(config: LimitsConfig) -> Self {
        let tenants = Cache::builder().time_to_idle(Duration::from_secs(24 * 3600)).build();
        Self { config, open: semaphore(config.open_calls), tenants }
    }

    pub fn admit(&self, tenant: &str) -> Result<Admission, Status> {
        let new = || Arc::new(Allowance::new(self.config));
        let allowance = self.tenants.get_with_by_ref(tenant, new);
        allowance.spend(NonZeroU32::MIN)?;
        let own = allowance.open.clone().try_acquire_owned().map_err(|_| {
            let most = self.config.tenant_open_calls;
            exhausted(
                "TOO_MANY_OPEN_CALLS",
                format!("the tenant has {most} calls open; let some end"),
                RETRY,
            )
        })?;
        let shared = (self.open.clone().try_acquire_owned()).map_err(|_| {
            exhausted("OVERLOADED", "the gateway is full; try again shortly", RETRY)
        })?;
        Ok(Admission { allowance, _open: [own, shared], request: None })
    }
}

impl Allowance {
    fn new(config: LimitsConfig) -> Self {
        let burst = config.tenant_rate.saturating_mul(BURST_SECONDS);
        Self {
            config,
            rate: RateLimiter::direct(Quota::per_second(config.tenant_rate).allow_burst(burst)),
            open: semaphore(config.tenant_open_calls),
            bytes: Arc::new(Semaphore::new(TENANT_BYTES)),
        }
    }

    /// No call costs more than a second's worth, so that any can be afforded in time.
    fn spend(&self, calls: NonZeroU32) -> Result<(), Status> {
        let rate = self.config.tenant_rate;
        let Ok(Err(until)) = self.rate.check_n(calls.min(rate)) else { return Ok(()) };
        let message =
            format!("the tenant may make {rate} calls a second, or fewer large ones; slow down");
        Err(exhausted("RATE_LIMITED", message, until.wait_time_from(self.rate.clock().now())))
    }
}

fn semaphore(permits: NonZeroU32) -> Arc<Semaphore> {
    Arc::new(Semaphore::new(permits.get() as usize))
}

impl Admission {
    /// Makes room for a request of `length` bytes.
    pub fn reserve(&mut self, length: u32) -> Result<(), Status> {
        let limit = self.allowance.config.max_request_bytes;
        if length > limit {
            let message =
                format!("the request has {length} bytes, and the limit is {limit}; split it");
            return Err(error::status(Code::ResourceExhausted, "REQUEST_TOO_LARGE", message));
        }
        if let Some(calls) = NonZeroU32::new(length / BYTES_PER_CALL) {
            self.allowance.spend(calls)?;
        }
        let permit = self.allowance.bytes.clone().try_acquire_many_owned(length).map_err(|_| {
            exhausted(
                "TOO_MANY_BYTES",
                "the tenant has 256 MiB of requests open; let some end",
                RETRY,
            )
        })?;
        self.request = Some(permit);
        Ok(())
    }

    /// The request has been passed on, though the call stays open.
    pub fn drop_request(&mut self) {
        self.request = None;
    }
}

#[cfg(test)]
mod tests {
    use tonic_types::StatusExt;

    use super::*;

    fn limits(rate: u32, tenant_open: u32, open: u32) -> Limits {
        Limits::new(LimitsConfig {
            tenant_rate: rate.try_into().unwrap(),
            tenant_open_calls: tenant_open.try_into().unwrap(),
            open_calls: open.try_into().unwrap(),
            max_request_bytes: 200 << 20,
        })
    }

    fn reason<T>(refused: Result<T, Status>) -> String {
        let status = refused.err().unwrap();
        assert!(status.get_details_retry_info().is_some());
        error::reason(&status).unwrap()
    }

    #[test]
    fn load_is_shed_for_the_tenant_first_and_then_for_all() {
        let limits = limits(100, 2, 3);
        let held = [limits.admit("a").unwrap(), limits.admit("a").unwrap()];
        assert_eq!(reason(limits.admit("a")), "TOO_MANY_OPEN_CALLS");
        let _other = limits.admit("b").unwrap();
        assert_eq!(reason(limits.admit("c")), "OVERLOADED");
        drop(held);
        assert!(limits.admit("a").is_ok());
    }

    #[test]
    fn the_defaults_admit_thousands_of_waiting_runs_at_once() {
        use clap::{Args, Command, FromArgMatches};
        let flags = LimitsConfig::augment_args(Command::new("gateway")).get_matches_from([""]);
        let limits = Limits::new(LimitsConfig::from_arg_matches(&flags).unwrap());
        let mut open: Vec<_> = (0..10_000).map(|_| limits.admit("a").unwrap()).collect();
        assert!(open.iter_mut().all(|call| call.reserve(4096).is_ok()));
        assert!(limits.admit("b").is_ok());
    }

    #[test]
    fn a_tenant_cannot_fill_the_memory_with_large_requests() {
        let limits = limits(100, 10, 10);
        let mut first = limits.admit("a").unwrap();
        first.reserve(200 << 20).unwrap();
        assert_eq!(reason(limits.admit("a").unwrap().reserve(100 << 20)), "TOO_MANY_BYTES");
        assert!(limits.admit("b").unwrap().reserve(100 << 20).is_ok());
    }

    #[test]
    fn a_large_request_counts_as_many_calls() {
        let limits = limits(100, 10, 10);
        let send = |length| limits.admit("a")?.reserve(length);
        assert_eq!(reason((0..500).try_for_each(|_| send(100 * BYTES_PER_CALL))), "RATE_LIMITED");
    }
}
