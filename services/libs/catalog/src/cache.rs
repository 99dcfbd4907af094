//! The snapshots that a replica keeps in memory.

use std::sync::Arc;

use moka::policy::EvictionPolicy;
use parking_lot::Mutex;

use crate::Snapshot;

const MAX_TENANTS: u64 = 1024;
const MAX_REVISIONS: usize = 16;
const MAX_PINNED: u64 = 4096;

/// The tenants, and the pinned revisions, that were used last.
pub(crate) struct Cache<T> {
    tenants: moka::sync::Cache<String, Arc<Tenant<T>>>,
    pinned: moka::sync::Cache<(String, i64), Arc<Snapshot<T>>>,
}

impl<T: Send + Sync + 'static> Cache<T> {
    pub fn new() -> Self {
        let tenants = moka::sync::Cache::builder().eviction_policy(EvictionPolicy::lru());
        let pinned = moka::sync::Cache::builder().eviction_policy(EvictionPolicy::lru());
        Self {
            tenants: tenants.max_capacity(MAX_TENANTS).build(),
            pinned: pinned.max_capacity(MAX_PINNED).build(),
        }
    }

    pub fn tenant(&self, name: &str) -> Arc<Tenant<T>> {
        self.tenants.get_with_by_ref(name, || {
            let (snapshots, loading, writing) = Default::default();
            Arc::new(Tenant { snapshots, loading, writing })
        })
    }

    pub fn pinned(&self, tenant: &str, revision: i64) -> Option<Arc<Snapshot<T>>> {
        self.pinned.get(&(tenant.to_owned(), revision))
    }

    pub fn keep_pinned(&self, tenant: &str, snapshot: Arc<Snapshot<T>>) {
        self.pinned.insert((tenant.to_owned(), snapshot.revision()), snapshot);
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
