//! A tenant's calls per second, with a part that is assured to each of its users.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use governor::clock::Clock;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use moka::sync::Cache;
use reins_fair::Flow;
use reins_mesh::error::exhausted;
use tonic::Status;

const BURST_SECONDS: NonZeroU32 = NonZeroU32::new(10).expect("not zero");
/// While the tenant is over its rate, each user still gets 1/100 of that rate, and all users
/// together get 1/4.
const ASSURED_TO_EACH: u32 = 100;
const ASSURED_TO_ALL: u32 = 4;

pub(super) struct Rate {
    per_second: NonZeroU32,
    tenant: DefaultDirectRateLimiter,
    reserve: Option<DefaultDirectRateLimiter>,
    users: Cache<Flow, Arc<DefaultDirectRateLimiter>>,
}

impl Rate {
    pub fn new(per_second: NonZeroU32) -> Self {
        let users =
            Cache::builder().time_to_idle(Duration::from_secs(BURST_SECONDS.get().into())).build();
        let reserve = NonZeroU32::new(per_second.get() / ASSURED_TO_ALL).map(limiter);
        Self { per_second, tenant: limiter(per_second), reserve, users }
    }

    /// No call costs more than a second's worth, so that any can be afforded in time.
    pub fn spend(&self, calls: u32) -> Result<(), Status> {
        let (rate, calls) = (self.per_second, NonZeroU32::new(calls).unwrap_or(NonZeroU32::MIN));
        let Ok(Err(until)) = self.tenant.check_n(calls.min(rate)) else { return Ok(()) };
        let message = format!(
            "the tenant may make {rate} calls a second (`--tenant-rate`), or fewer large ones; slow down"
        );
        Err(exhausted("RATE_LIMITED", message, until.wait_time_from(self.tenant.clock().now())))
    }

    /// Charges the calls to the user's assured share, for when the tenant is over its rate.
    pub fn spend_assured(&self, flow: Flow, calls: u32) -> Result<(), ()> {
        let calls = NonZeroU32::new(calls).ok_or(())?;
        let reserve = self.reserve.as_ref().ok_or(())?;
        let each =
            NonZeroU32::new(self.per_second.get() / ASSURED_TO_EACH).unwrap_or(NonZeroU32::MIN);
        self.users
            .get_with(flow, || Arc::new(limiter(each)))
            .check_n(calls)
            .map_err(drop)?
            .map_err(drop)?;
        reserve.check_n(calls).map_err(drop)?.map_err(drop)
    }
}

fn limiter(per_second: NonZeroU32) -> DefaultDirectRateLimiter {
    RateLimiter::direct(
        Quota::per_second(per_second).allow_burst(per_second.saturating_mul(BURST_SECONDS)),
    )
}
