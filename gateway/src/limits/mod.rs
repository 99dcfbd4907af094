//! What a replica admits. Tenants and users have fair shares of each limit, and a call past one is
//! refused at once.

mod rate;
mod shape;

use std::sync::Arc;
use std::time::Duration;

use moka::sync::Cache;
use reins_fair::{FairSemaphore, Flow, Permit};
use reins_mesh::error::{self, exhausted};
use reins_proto::role;
use reins_proto::v1::Caller;
use tonic::{Code, Status};

use self::rate::Rate;
pub(crate) use self::shape::{check_field_count, check_json_depth, check_value_count};
use crate::config::LimitsConfig;

/// The requests that a tenant may have in the gateway's memory.
const TENANT_BYTES: usize = 256 << 20;
/// Filtering takes time, so each part of a request of this size counts as one more call. Smaller
/// requests take no share of the memory, so large ones cannot lock them out.
const BYTES_PER_CALL: u32 = 16 << 10;
const RETRY: Duration = Duration::from_secs(1);

/// Calls that stay open have slots of their own, so that they cannot lock brief ones out.
#[derive(Clone, Copy)]
pub(crate) enum Lifetime {
    Brief,
    /// A stream, or a call that waits for a run.
    Open,
}

pub(crate) struct Limits {
    config: LimitsConfig,
    slots: [FairSemaphore; 2],
    tenants: Cache<String, Arc<Allowance>>,
}

struct Allowance {
    config: LimitsConfig,
    rate: Rate,
    slots: [FairSemaphore; 2],
    /// A slot for each [`BYTES_PER_CALL`] of the open requests.
    bytes: FairSemaphore,
}

/// A call's share of the limits, given back when it is dropped.
pub(crate) struct Admission {
    allowance: Arc<Allowance>,
    /// The slots of the tenant and of the replica.
    slots: [FairSemaphore; 2],
    permits: Vec<Permit>,
    request: Vec<Permit>,
    flow: Flow,
    is_delegate: bool,
    /// The calls that the tenant's rate could not afford.
    unpaid: u32,
    /// Set while a delegate's call is over the tenant's rate, and its end user is not yet known.
    pub rate_refusal: Option<Status>,
}

impl Limits {
    pub fn new(config: LimitsConfig) -> Self {
        let tenants = Cache::builder().time_to_idle(Duration::from_secs(24 * 3600)).build();
        Self { config, slots: slots(config.open_calls.get()), tenants }
    }

    /// Admits a call for the holder of a credential.
    pub fn admit(&self, caller: &Caller, lifetime: Lifetime) -> Result<Admission, Status> {
        let allowance = self.tenants.get_with_by_ref(&caller.tenant, || {
            let (config, rate) = (self.config, Rate::new(self.config.tenant_rate));
            let slots = slots(config.tenant_open_calls.get());
            let bytes = FairSemaphore::new(TENANT_BYTES / BYTES_PER_CALL as usize);
            Arc::new(Allowance { config, rate, slots, bytes })
        });
        let mut admission = Admission {
            slots: [&allowance.slots, &self.slots].map(|slots| slots[lifetime as usize].clone()),
            allowance,
            permits: Vec::new(),
            request: Vec::new(),
            flow: reins_mesh::flow(caller),
            is_delegate: caller.has_role(role::DELEGATE),
            unpaid: 0,
            rate_refusal: None,
        };
        admission.spend(1)?;
        admission.take_slots()?;
        Ok(admission)
    }
}

fn slots(count: u32) -> [FairSemaphore; 2] {
    [(); 2].map(|()| FairSemaphore::new(count as usize))
}

impl Admission {
    /// Counts the call as that of the user whom it is for, who may be a delegate's end user.
    pub fn count_for(&mut self, caller: &Caller) -> Result<(), Status> {
        self.flow = reins_mesh::flow(caller);
        self.spend_assured()?;
        if !caller.delegate.is_empty() {
            self.take_slots()?;
            self.take_bytes(self.request.len())?;
        }
        Ok(())
    }

    fn spend(&mut self, calls: u32) -> Result<(), Status> {
        if let Err(refusal) = self.allowance.rate.spend(calls) {
            self.rate_refusal = Some(refusal);
            self.unpaid += calls;
        }
        if self.is_delegate { Ok(()) } else { self.spend_assured() }
    }

    fn spend_assured(&mut self) -> Result<(), Status> {
        let Some(refusal) = self.rate_refusal.take() else { return Ok(()) };
        self.allowance
            .rate
            .spend_assured(self.flow, std::mem::take(&mut self.unpaid))
            .map_err(|()| refusal)
    }

    fn take_bytes(&mut self, slots: usize) -> Result<(), Status> {
        self.request.clear();
        let permits = (0..slots).map(|_| self.allowance.bytes.try_acquire(self.flow.user_only()));
        self.request = permits.collect::<Option<_>>().ok_or_else(|| {
            let message =
                "the user has their share of the tenant's 256 MiB of open requests; let some end";
            exhausted("TOO_MANY_BYTES", message, RETRY)
        })?;
        Ok(())
    }

    fn take_slots(&mut self) -> Result<(), Status> {
        let flow = self.flow;
        self.permits.clear();
        let [of_tenant, of_replica] = &self.slots;
        let own = of_tenant.try_acquire(flow.user_only()).ok_or_else(|| {
            let most = self.allowance.config.tenant_open_calls;
            let message = format!("the user has their share of the tenant's {most} open calls (`--tenant-open-calls`); let some end");
            exhausted("TOO_MANY_OPEN_CALLS", message, RETRY)
        })?;
        let shared = of_replica.try_acquire(flow).ok_or_else(|| {
            exhausted(
                "OVERLOADED",
                "the gateway is full (`--open-calls`); try again shortly",
                RETRY,
            )
        })?;
        self.permits.extend([own, shared]);
        Ok(())
    }

    /// Makes room for a request of `length` bytes.
    pub fn reserve(&mut self, length: u32) -> Result<(), Status> {
        let limit = self.max_request_bytes();
        if length > limit {
            let message =
                format!("the request has {length} bytes, and the limit is {limit}; split it");
            return Err(error::status(Code::ResourceExhausted, "REQUEST_TOO_LARGE", message));
        }
        let parts = length / BYTES_PER_CALL;
        if parts > 0 {
            self.spend(parts)?;
        }
        self.take_bytes(parts as usize)
    }

    pub fn max_request_bytes(&self) -> u32 {
        self.allowance.config.max_request_bytes
    }

    /// The request has been passed on, though the call stays open.
    pub fn drop_request(&mut self) {
        self.request.clear();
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

    fn caller(tenant: &str, user: &str) -> Caller {
        Caller { tenant: tenant.into(), user: user.into(), ..Default::default() }
    }

    fn admit(limits: &Limits, tenant: &str, user: &str) -> Result<Admission, Status> {
        limits.admit(&caller(tenant, user), Lifetime::Open)
    }

    #[test]
    fn one_users_streams_lock_out_neither_other_users_nor_brief_calls() {
        let limits = limits(100_000, 12_000, 24_000);
        let _streams: Vec<_> = std::iter::from_fn(|| admit(&limits, "a", "li").ok()).collect();
        assert!(admit(&limits, "a", "wang").is_ok());
        assert!(limits.admit(&caller("a", "li"), Lifetime::Brief).is_ok());
    }

    #[test]
    fn one_end_users_flood_leaves_a_delegates_other_users_their_share() {
        let limits = limits(1000, 10, 10);
        let backend = Caller { roles: vec![role::DELEGATE.into()], ..caller("a", "shop") };
        let call = |user| {
            let end_user = Caller { delegate: "shop".into(), ..caller("a", user) };
            limits.admit(&backend, Lifetime::Brief)?.count_for(&end_user)
        };
        assert_eq!(reason((0..1_000_000).try_for_each(|_| call("li"))), "RATE_LIMITED");
        assert!((0..50).all(|_| call("wang").is_ok()));
    }

    fn reason<T>(refused: Result<T, Status>) -> String {
        let status = refused.err().unwrap();
        assert!(status.get_details_retry_info().is_some());
        error::reason(&status).unwrap()
    }

    #[test]
    fn load_is_shed_for_the_tenant_first_and_then_for_all() {
        let limits = limits(100, 2, 3);
        let held = [admit(&limits, "a", "li").unwrap(), admit(&limits, "a", "li").unwrap()];
        assert_eq!(reason(admit(&limits, "a", "li")), "TOO_MANY_OPEN_CALLS");
        let _other = admit(&limits, "b", "li").unwrap();
        assert_eq!(reason(admit(&limits, "c", "li")), "OVERLOADED");
        drop(held);
        assert!(admit(&limits, "a", "li").is_ok());
    }

    #[test]
    fn the_defaults_admit_thousands_of_waiting_runs_at_once() {
        use clap::{Args, Command, FromArgMatches};
        let flags = LimitsConfig::augment_args(Command::new("gateway")).get_matches_from([""]);
        let limits = Limits::new(LimitsConfig::from_arg_matches(&flags).unwrap());
        let mut open: Vec<_> = (0..10_000).map(|_| admit(&limits, "a", "li").unwrap()).collect();
        assert!(open.iter_mut().all(|call| call.reserve(4096).is_ok()));
        assert!(admit(&limits, "b", "li").is_ok());
    }

    #[test]
    fn a_tenant_cannot_fill_the_memory_with_large_requests() {
        let limits = limits(100, 10, 10);
        let mut first = admit(&limits, "a", "li").unwrap();
        first.reserve(200 << 20).unwrap();
        assert_eq!(reason(admit(&limits, "a", "li").unwrap().reserve(100 << 20)), "TOO_MANY_BYTES");
        assert!(admit(&limits, "b", "li").unwrap().reserve(100 << 20).is_ok());
    }

    #[test]
    fn a_large_request_counts_as_many_calls() {
        let limits = limits(100, 10, 10);
        let send = |length| admit(&limits, "a", "li")?.reserve(length);
        assert_eq!(reason((0..500).try_for_each(|_| send(100 * BYTES_PER_CALL))), "RATE_LIMITED");
    }
}
