//! A few connections for reading, opened as they are needed.

use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};

const SIZE: usize = 4;

pub(crate) struct Pool<C> {
    idle: Mutex<Vec<C>>,
    slots: Semaphore,
}

impl<C> Pool<C> {
    pub fn new() -> Self {
        Self { idle: Mutex::default(), slots: Semaphore::new(SIZE) }
    }

    /// Waits for a slot. Without an idle connection, the holder opens one.
    pub async fn take(&self) -> (SemaphorePermit<'_>, Option<C>) {
        let slot = self.slots.acquire().await.expect("the semaphore is never closed");
        (slot, self.idle.lock().pop())
    }

    pub fn put_back(&self, connection: C) {
        self.idle.lock().push(connection);
    }
}
