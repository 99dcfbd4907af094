//! Whose work something is.

use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

tokio::task_local! {
    static CURRENT: Flow;
}

/// One user of one tenant. The default stands for a service's own background work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Flow {
    pub(crate) tenant: u64,
    pub(crate) user: u64,
}

impl Flow {
    pub fn new(tenant: &str, user: &str) -> Self {
        // The hash has a random key, so nobody can choose a name that collides with another's.
        static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        Self { tenant: HASHER.hash_one(tenant), user: HASHER.hash_one((tenant, user)) }
    }

    /// Background work that must not wait behind the rest, such as renewing a lease.
    pub const URGENT: Self = Self { tenant: 1, user: 1 };

    /// The flow of the work in progress. A spawned task does not inherit it.
    pub fn current() -> Self {
        CURRENT.try_with(|flow| *flow).unwrap_or_default()
    }

    /// Makes this the [current](Self::current) flow of `work`.
    pub fn scope<F: Future>(self, work: F) -> impl Future<Output = F::Output> {
        CURRENT.scope(self, work)
    }

    /// The user as a tenant of its own, for slots that belong to one tenant anyway.
    pub fn user_only(self) -> Self {
        Self { tenant: self.user, ..self }
    }
}
