//! Keeps refusals that cost their sender nothing from filling the disk.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use reins_proto::v1::AuditEntry;

const WINDOW: Duration = Duration::from_secs(3600);
/// In each window, this many refusals of a kind have their own entries. After that one is
/// written each time the total doubles.
const IN_FULL: u64 = 64;

/// The refusals of the current window, by tenant, credential and decision.
#[derive(Default)]
pub(super) struct Floods {
    since: Option<Instant>,
    kinds: HashMap<[String; 3], Flood>,
}

#[derive(Default)]
struct Flood {
    total: u64,
    /// The latest that has no entry, standing for the earlier ones in its `repeats`.
    unrecorded: Option<AuditEntry>,
}

impl Floods {
    /// Counts a refusal, and returns the entries that are due.
    pub fn count(&mut self, mut entry: AuditEntry) -> Vec<AuditEntry> {
        let ended = self.since.get_or_insert_with(Instant::now).elapsed() > WINDOW;
        let mut due = if ended { self.drain() } else { Vec::new() };
        let kind = [&entry.tenant, &entry.credential, &entry.decision].map(String::clone);
        let flood = self.kinds.entry(kind).or_default();
        flood.total += 1;
        entry.repeats = flood.unrecorded.take().map_or(0, |earlier| earlier.repeats + 1);
        if flood.total <= IN_FULL || flood.total.is_power_of_two() {
            due.push(entry);
        } else {
            flood.unrecorded = Some(entry);
        }
        due
    }

    /// Ends the window.
    pub fn drain(&mut self) -> Vec<AuditEntry> {
        self.since = None;
        self.kinds.drain().filter_map(|(_, flood)| flood.unrecorded).collect()
    }
}
