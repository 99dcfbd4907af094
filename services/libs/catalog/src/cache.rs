//! The snapshots that a replica keeps in memory.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use crate::Snapshot;

const MAX_TENANTS: usize = 1024;
const MAX_REVISIONS: usize = 16;

/// A bounded set of tenants. The one that was used longest ago makes room.
pub(crate) struct Cache<T>(Mutex<HashMap<String, Slot<T>>>);

struct Slot<T> {
    used: Instant,
    tenant: Arc<Tenant<T>>,
}

impl<T> Cache<T> {
    pub fn new() -> Self {
        Self(Mutex::default())
    }

    pub fn tenant(&self, name: &str) -> Arc<Tenant<T>> {
        let mut slots = self.0.lock();
        if let Some(slot) = slots.get_mut(name) {
            slot.used = Instant::now();
            return slot.tenant.clone();
        }
        if slots.len() >= MAX_TENANTS {
            let oldest = slots.values().map(|slot| slot.used).min();
            slots.retain(|_, slot| Some(slot.used) != oldest);
        }
        let tenant = Arc::new(Tenant {
            snapshots: Mutex::default(),
            loading: tokio::sync::Mutex::default(),
            writing: tokio::sync::Mutex::default(),
        });
        slots.insert(name.to_owned(), Slot { used: Instant::now(), tenant: tenant.clone() });
        tenant
    }
}

pub(crate) struct Tenant<T> {
    /// The most recently used comes first.
    snapshots: Mutex<Vec<Arc<Snapshot<T>>>>,
    /// Held while compiling a revision, so that a burst of runs compiles it once.
    pub loading: tokio::sync::Mutex<()>,
    /// Held during a change, so that a replica's writers do not compete with each other.
    pub writing: tokio::sync::Mutex<()>,
}

impl<T> Tenant<T> {
    pub fn get(&self, revision: i64) -> Option<Arc<Snapshot<T>>> {
        let mut snapshots = self.snapshots.lock();
        let index = snapshots.iter().position(|snapshot| snapshot.revision() == revision)?;
        snapshots[..=index].rotate_right(1);
        snapshots.first().cloned()
    }

    /// The snapshot from which `revision` is likely to differ least.
    pub fn nearest(&self, revision: i64) -> Arc<Snapshot<T>> {
        let snapshots = self.snapshots.lock();
        let nearest = snapshots.iter().min_by_key(|near| near.revision().abs_diff(revision));
        nearest.cloned().unwrap_or_else(|| Arc::new(Snapshot::empty()))
    }

    pub fn insert(&self, snapshot: Arc<Snapshot<T>>) {
        let mut snapshots = self.snapshots.lock();
        snapshots.retain(|other| other.revision() != snapshot.revision());
        snapshots.insert(0, snapshot);
        snapshots.truncate(MAX_REVISIONS);
    }
}
