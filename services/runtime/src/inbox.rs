//! What waits for a person in each tenant. One task reads it, however many watch.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use reins_fair::Flow;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use crate::journal::{Journal, PendingSummary};

const POLL: Duration = Duration::from_millis(500);
/// A large inbox is read less often: the pause is this many times as long as the read took.
const MOST_BUSY: u32 = 20;

#[derive(Clone, Default)]
pub struct Inboxes(Arc<Mutex<HashMap<String, watch::Sender<Arc<Inbox>>>>>);

#[derive(Default)]
pub struct Inbox {
    /// Grows by one with each change. It is zero until the first reading.
    pub version: u64,
    pub calls: BTreeMap<String, PendingSummary>,
    /// The calls that have come or gone since the version before.
    pub changed: Vec<PendingSummary>,
}

impl Inboxes {
    pub fn watch(&self, journal: &Journal, tenant: &str) -> watch::Receiver<Arc<Inbox>> {
        let mut inboxes = self.0.lock();
        let inbox = inboxes.entry(tenant.to_owned()).or_insert_with(|| {
            let inbox = watch::Sender::default();
            let follow = self.clone().follow(journal.clone(), tenant.to_owned(), inbox.clone());
            tokio::spawn(Flow::new(tenant, "").scope(follow));
            inbox
        });
        inbox.subscribe()
    }

    async fn follow(self, journal: Journal, tenant: String, inbox: watch::Sender<Arc<Inbox>>) {
        loop {
            let started = Instant::now();
            match journal.pending_summaries(&tenant).await {
                Ok(calls) => publish(&inbox, calls),
                Err(error) => tracing::debug!(%error, "cannot read the calls that wait"),
            }
            sleep((started.elapsed() * MOST_BUSY).clamp(POLL, 10 * POLL)).await;
            let mut inboxes = self.0.lock();
            if inbox.is_closed() {
                inboxes.remove(&tenant);
                return;
            }
        }
    }
}

fn publish(inbox: &watch::Sender<Arc<Inbox>>, calls: BTreeMap<String, PendingSummary>) {
    let before = inbox.borrow().clone();
    let come = calls.iter().filter(|(position, _)| !before.calls.contains_key(*position));
    let gone = before.calls.iter().filter(|(position, _)| !calls.contains_key(*position));
    let changed: Vec<_> = come.chain(gone).map(|(_, call)| call.clone()).collect();
    if before.version == 0 || !changed.is_empty() {
        inbox.send_replace(Arc::new(Inbox { version: before.version + 1, calls, changed }));
    }
}
