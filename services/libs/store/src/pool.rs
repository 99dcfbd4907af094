//! A few connections for reading, opened as they are needed.

use parking_lot::Mutex;
use reins_fair::{Capacity, FairSemaphore, Flow, Permit};

/// However slow one user's queries are, they leave a connection for another user, and a tenant's
/// leave one for another tenant.
const CONNECTIONS: Capacity = Capacity { slots: 5, reserve: 1 };

pub(crate) struct Pool<C> {
    idle: Mutex<Vec<C>>,
    slots: FairSemaphore,
}

impl<C> Pool<C> {
    pub fn new() -> Self {
        Self { idle: Mutex::default(), slots: FairSemaphore::with_capacity(CONNECTIONS) }
    }

    /// Waits for a slot. Without an idle connection, the holder opens one.
    pub async fn take(&self) -> (Permit, Option<C>) {
        let slot = self.slots.acquire(Flow::current()).await;
        (slot, self.idle.lock().pop())
    }

    pub fn put_back(&self, connection: C) {
        self.idle.lock().push(connection);
    }
}
