//! A few connections for reading, opened as they are needed and closed when they are not.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use reins_fair::{Capacity, FairSemaphore, Flow, Permit};
use tokio::time::{Instant, sleep};

/// However slow one user's queries are, they leave a connection for another user, and a tenant's
/// leave one for another tenant.
const CONNECTIONS: Capacity = Capacity { slots: 5, reserve: 1 };
const IDLE_LIFETIME: Duration = Duration::from_secs(30);

pub(crate) struct Pool<C> {
    /// The one that was used last is at the end, so a light load keeps only that one busy.
    idle: Arc<Mutex<Vec<(Instant, C)>>>,
    slots: FairSemaphore,
}

impl<C: Send + 'static> Pool<C> {
    pub fn new() -> Self {
        let idle = Arc::<Mutex<Vec<(Instant, C)>>>::default();
        let watched = Arc::downgrade(&idle);
        tokio::spawn(async move {
            loop {
                sleep(IDLE_LIFETIME).await;
                let Some(idle) = watched.upgrade() else { return };
                idle.lock().retain(|(since, _)| since.elapsed() < IDLE_LIFETIME);
            }
        });
        Self { idle, slots: FairSemaphore::with_capacity(CONNECTIONS) }
    }

    /// Waits for a slot. Without an idle connection, the holder opens one.
    pub async fn take(&self) -> (Permit, Option<C>) {
        let slot = self.slots.acquire(Flow::current()).await;
        (slot, self.idle.lock().pop().map(|(_, connection)| connection))
    }

    pub fn put_back(&self, connection: C) {
        self.idle.lock().push((Instant::now(), connection));
    }
}

#[cfg(test)]
#[tokio::test(start_paused = true)]
async fn only_the_connections_that_are_needed_stay_open() {
    let pool = Pool::new();
    ["spare", "busy"].into_iter().for_each(|name| pool.put_back(name));
    for _ in 0..3 {
        sleep(IDLE_LIFETIME * 3 / 4).await;
        pool.put_back(pool.take().await.1.unwrap());
    }
    assert_eq!([pool.take().await.1, pool.take().await.1], [Some("busy"), None]);
}
