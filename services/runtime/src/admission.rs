//! How much work a replica takes on, and for whom.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use reins_fair::{Capacity, FairSemaphore, Held, Permit};
use reins_mesh::error::exhausted;
use reins_mesh::retry::Backoff;
use reins_proto::v1::Caller;
use tokio::sync::watch;
use tonic::Status;

const RETRY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, clap::Args)]
#[group(id = "admission")]
pub struct Limits {
    /// The most runs that one tenant may have at work, across replicas. Runs that wait for a person
    /// or for an earlier turn do not count, nor does one child of each run
    #[arg(long, env = "REINS_MAX_RUNS_PER_TENANT", default_value_t = 16_384, value_name = "N")]
    max_runs_per_tenant: usize,
    /// The most runs at work on one replica, for all tenants together
    #[arg(long, env = "REINS_MAX_RUNS", default_value_t = 32_768, value_name = "N")]
    max_runs: usize,
    /// The most tool calls that one replica has in flight. Further ones wait their turn
    #[arg(long, env = "REINS_MAX_OPEN_TOOL_CALLS", default_value_t = 4096, value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    max_open_tool_calls: u32,
    /// How many audit events may wait for the gateway before runs are refused and tool calls wait
    #[arg(long, env = "REINS_MAX_AUDIT_BACKLOG", default_value_t = 200_000, value_name = "N")]
    pub max_audit_backlog: usize,
}

pub struct Admission {
    pub limits: Limits,
    here: Mutex<Counts>,
    /// As of the last look at the database.
    elsewhere: Mutex<Counts>,
    audit_backlog: watch::Sender<Counts>,
    calls: FairSemaphore,
}

/// A number for each user, with its sums.
#[derive(Default)]
pub struct Counts {
    total: usize,
    tenants: HashMap<String, (usize, HashMap<String, usize>)>,
}

/// One of a user's concurrent runs.
pub struct Slot {
    admission: Arc<Admission>,
    tenant: String,
    user: String,
}

impl Admission {
    pub fn new(limits: Limits) -> Self {
        let (here, elsewhere, audit_backlog) = Default::default();
        let calls = FairSemaphore::new(limits.max_open_tool_calls as usize);
        Self { limits, here, elsewhere, audit_backlog, calls }
    }

    /// A slot for a new run, if there is one.
    pub fn admit(self: &Arc<Self>, caller: &Caller) -> Result<Slot, Status> {
        if !self.audit_keeps_up(&self.audit_backlog.borrow(), &caller.tenant) {
            let message = "the audit log is too far behind (`--max-audit-backlog`); check the gateway and its database";
            return Err(exhausted("AUDIT_BACKLOG", message, 5 * RETRY));
        }
        self.try_occupy(caller)
    }

    fn try_occupy(self: &Arc<Self>, caller: &Caller) -> Result<Slot, Status> {
        let Limits { max_runs, max_runs_per_tenant, .. } = self.limits;
        let mut counts = self.here.lock();
        let (here, elsewhere) = (counts.held(caller), self.elsewhere.lock().held(caller));
        let total = here.by_tenant + elsewhere.by_tenant;
        let by_user = here.by_user + elsewhere.by_user;
        let problem = if total >= max_runs_per_tenant {
            format!(
                "the tenant has {max_runs_per_tenant} runs at work, which is its limit (`--max-runs-per-tenant`)"
            )
        } else if !Capacity::of(max_runs_per_tenant).has_room(Held { total, by_tenant: 0, by_user })
        {
            format!(
                "the user has {by_user} runs at work, which is their share of `--max-runs-per-tenant`"
            )
        } else if !Capacity::of(max_runs).has_room(here) {
            format!(
                "the caller has its share of the {max_runs} runs that a runtime has room for (`--max-runs`)"
            )
        } else {
            counts.add(&caller.tenant, &caller.user, 1);
            return Ok(self.slot(caller));
        };
        Err(exhausted("TOO_MANY_RUNS", problem, RETRY))
    }

    /// A slot for a run that was accepted earlier, which is never refused.
    pub fn occupy(self: &Arc<Self>, caller: &Caller) -> Slot {
        self.here.lock().add(&caller.tenant, &caller.user, 1);
        self.slot(caller)
    }

    pub async fn wait_for_slot(self: &Arc<Self>, caller: &Caller) -> Slot {
        let mut backoff = Backoff::default();
        loop {
            match self.try_occupy(caller) {
                Ok(slot) => return slot,
                Err(_) => backoff.wait().await,
            }
        }
    }

    /// Waits until a tool call may begin. No action is taken that the audit log could not record.
    pub async fn wait_for_call(&self, caller: &Caller) -> Permit {
        let mut backlog = self.audit_backlog.subscribe();
        drop(backlog.wait_for(|backlog| self.audit_keeps_up(backlog, &caller.tenant)).await);
        self.calls.acquire(reins_mesh::flow(caller)).await
    }

    /// A tenant that fills the backlog is held up first.
    fn audit_keeps_up(&self, backlog: &Counts, tenant: &str) -> bool {
        let by_tenant = backlog.tenants.get(tenant).map_or(0, |(events, _)| *events);
        let held = Held { total: backlog.total, by_tenant, by_user: 0 };
        Capacity::of(self.limits.max_audit_backlog).has_room(held)
    }

    pub fn observe(&self, elsewhere: Counts, audit_backlog: Counts) {
        *self.elsewhere.lock() = elsewhere;
        self.audit_backlog.send_replace(audit_backlog);
    }

    fn slot(self: &Arc<Self>, caller: &Caller) -> Slot {
        Slot { admission: self.clone(), tenant: caller.tenant.clone(), user: caller.user.clone() }
    }
}

impl Counts {
    pub fn add(&mut self, tenant: &str, user: &str, count: usize) {
        let (of_tenant, users) = self.tenants.entry(tenant.to_owned()).or_default();
        for sum in [&mut self.total, of_tenant, users.entry(user.to_owned()).or_default()] {
            *sum += count;
        }
    }

    fn held(&self, caller: &Caller) -> Held {
        let tenant = self.tenants.get(&caller.tenant);
        let by_user = tenant.and_then(|(_, users)| users.get(&caller.user)).copied().unwrap_or(0);
        Held { total: self.total, by_tenant: tenant.map_or(0, |(sum, _)| *sum), by_user }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let Counts { total, tenants } = &mut *self.admission.here.lock();
        let Some((of_tenant, users)) = tenants.get_mut(&self.tenant) else { return };
        *total -= 1;
        *of_tenant -= 1;
        match users.get_mut(&self.user) {
            Some(runs) if *runs > 1 => *runs -= 1,
            _ => drop(users.remove(&self.user)),
        }
        if users.is_empty() {
            tenants.remove(&self.tenant);
        }
    }
}
