//! When new work is refused: a tenant has too much of it, or the audit log cannot keep up.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use reins_mesh::error::exhausted;
use tonic::Status;

pub struct Admission {
    max_runs: usize,
    tenants: Mutex<Tenants>,
    audit_is_behind: AtomicBool,
}

#[derive(Default)]
struct Tenants {
    here: HashMap<String, usize>,
    /// As of the last look at the database.
    elsewhere: HashMap<String, usize>,
}

/// One of a tenant's concurrent runs.
pub struct Slot {
    admission: Arc<Admission>,
    tenant: String,
}

impl Admission {
    pub fn new(max_runs: usize) -> Self {
        Self { max_runs, tenants: Mutex::default(), audit_is_behind: AtomicBool::new(false) }
    }

    /// A slot for a new run, if there is one.
    pub fn admit(self: &Arc<Self>, tenant: &str) -> Result<Slot, Status> {
        self.check_audit()?;
        let slot = self.occupy(tenant);
        let runs = {
            let tenants = self.tenants.lock();
            tenants.here.get(tenant).into_iter().chain(tenants.elsewhere.get(tenant)).sum::<usize>()
        };
        if runs > self.max_runs {
            let message =
                format!("the tenant has {} runs at work, which is its limit", self.max_runs);
            return Err(exhausted("TOO_MANY_RUNS", message, Duration::from_secs(1)));
        }
        Ok(slot)
    }

    /// A slot for a run that was accepted earlier, which is never refused.
    pub fn occupy(self: &Arc<Self>, tenant: &str) -> Slot {
        *self.tenants.lock().here.entry(tenant.to_owned()).or_default() += 1;
        Slot { admission: self.clone(), tenant: tenant.to_owned() }
    }

    /// No action without a record of it.
    pub fn check_audit(&self) -> Result<(), Status> {
        if !self.audit_is_behind.load(Ordering::Relaxed) {
            return Ok(());
        }
        let message = "the audit log is too far behind; check the gateway and its database";
        Err(exhausted("AUDIT_BACKLOG", message, Duration::from_secs(5)))
    }

    pub fn observe(&self, elsewhere: HashMap<String, usize>, audit_is_behind: bool) {
        self.tenants.lock().elsewhere = elsewhere;
        self.audit_is_behind.store(audit_is_behind, Ordering::Relaxed);
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let here = &mut self.admission.tenants.lock().here;
        match here.get_mut(&self.tenant) {
            Some(runs) if *runs > 1 => *runs -= 1,
            _ => drop(here.remove(&self.tenant)),
        }
    }
}
