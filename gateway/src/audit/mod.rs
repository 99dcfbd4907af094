//! The audit log: for each tenant a hash chain, signed at the end of every batch.
//!
//! Entries queue in memory and one task appends them. Replicas need no lock: an entry's sequence
//! number is its primary key, so of two that extend the same head, one fails and tries again.

mod chain;
mod feed;
mod floods;
mod keys;
mod query;
mod record;
mod retention;
mod table;
#[cfg(test)]
mod tests;
mod verify;
mod writer;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use reins_mesh::error;
use reins_proto::time;
use reins_proto::v1::AuditEntry;
use reins_store::Db;
use tokio::sync::{Notify, oneshot};
use tokio::time::Instant;
use tonic::{Code, Status};

pub(crate) use self::chain::Signer;
use self::floods::Floods;
use self::keys::Keys;
pub(crate) use self::record::{Record, attribute};
pub(crate) use self::table::TABLES;
pub use self::verify::{Break, Verifier};

/// With more entries than this in the queue, calls are refused.
const MAX_QUEUED: usize = 100_000;
const MAX_FIELD_BYTES: usize = 320;
const CLOSE_TIMEOUT: Duration = Duration::from_secs(3);

/// A cheap handle to the log.
#[derive(Clone)]
pub(crate) struct Log(Arc<Shared>);

struct Shared {
    db: Db,
    keys: Keys,
    queue: Mutex<Queue>,
    /// The queue is no longer empty.
    queued: Notify,
    /// Someone waits for it to be written.
    awaited: Notify,
    floods: Mutex<Floods>,
    /// When the last take of the runtime's events for a reader began, or failed.
    caught_up_to: tokio::sync::Mutex<Instant>,
}

#[derive(Default)]
struct Queue {
    entries: Vec<Pending>,
    waiters: Vec<oneshot::Sender<()>>,
    /// Whether the last write failed.
    failing: bool,
}

/// An entry that has no place in a chain yet.
struct Pending {
    /// Unique, so that it is chained once however often it is delivered or retried.
    origin: String,
    entry: AuditEntry,
}

impl Log {
    /// Starts the writer. `other` is the key before or after `signer`, while one replaces the other.
    pub async fn open(db: Db, signer: Signer, other: Option<Signer>) -> anyhow::Result<Self> {
        let keys = Keys::open(&db, signer, other).await?;
        let log = Self(Arc::new(Shared {
            db,
            keys,
            queue: Mutex::default(),
            queued: Notify::new(),
            awaited: Notify::new(),
            floods: Mutex::default(),
            caught_up_to: Instant::now().into(),
        }));
        tokio::spawn(reins_fair::Flow::URGENT.scope(writer::run(log.clone())));
        Ok(log)
    }

    /// Queues an entry for the next batch.
    pub fn record(&self, entry: AuditEntry) {
        self.record_once(uuid::Uuid::now_v7().simple().to_string(), entry);
    }

    /// Queues an entry, which is dropped if the log has one from the same `origin`.
    pub fn record_once(&self, origin: String, mut entry: AuditEntry) {
        entry.time.get_or_insert_with(|| time::timestamp(time::now()));
        // Clients and models choose these names.
        for name in [&mut entry.resource, &mut entry.run_id, &mut entry.call_id] {
            *name = harmless(name);
        }
        let mut queue = self.0.queue.lock();
        queue.entries.push(Pending { origin, entry });
        if queue.entries.len() == 1 {
            self.0.queued.notify_one();
        }
    }

    /// Records a refusal of the kind that comes in floods, unless enough like it are recorded.
    fn record_flood(&self, entry: AuditEntry) {
        let entries = self.0.floods.lock().count(entry);
        entries.into_iter().for_each(|entry| self.record(entry));
    }

    /// Returns once all that was queued before is on disk. After a failure it stays queued.
    pub async fn flush(&self) -> Result<(), Status> {
        let (waiter, written) = oneshot::channel();
        self.0.queue.lock().waiters.push(waiter);
        self.0.queued.notify_one();
        self.0.awaited.notify_one();
        written.await.map_err(|_| unavailable())
    }

    /// Without a log there is no action.
    pub fn check_health(&self) -> Result<(), Status> {
        let queue = self.0.queue.lock();
        if queue.failing || queue.entries.len() > MAX_QUEUED { Err(unavailable()) } else { Ok(()) }
    }

    /// Writes what is left, as the process ends.
    pub async fn close(&self) {
        let uncounted = self.0.floods.lock().drain();
        uncounted.into_iter().for_each(|entry| self.record(entry));
        if !matches!(tokio::time::timeout(CLOSE_TIMEOUT, self.flush()).await, Ok(Ok(()))) {
            tracing::error!("stopped with audit entries unwritten");
        }
    }
}

/// A name as the log keeps it: short, printable, and without anything that looks like a secret.
fn harmless(name: &str) -> String {
    if name.is_empty() {
        return String::new();
    }
    let name = &name[..name.floor_char_boundary(2 * MAX_FIELD_BYTES)];
    let name = reins_filter::without_credentials(name);
    name[..name.floor_char_boundary(MAX_FIELD_BYTES)].replace(char::is_control, "\u{fffd}")
}

fn unavailable() -> Status {
    let message =
        "the audit log cannot be written, so no call is served; check the gateway's database";
    error::status(Code::Unavailable, "AUDIT_UNAVAILABLE", message)
}
