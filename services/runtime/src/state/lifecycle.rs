//! Whether a run is at work, for how long it has been, and how many of its owners have died.

use reins_proto::v1::RunEnded;
use reins_proto::v1::run_event::Kind;

use super::Calls;

/// How many owners in a row may die without the run getting any further.
pub const MAX_CRASHES: usize = 5;

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Status {
    /// An earlier turn of the conversation is not over.
    #[default]
    Queued,
    Running,
    /// Every open call waits for a person.
    Paused,
    Ended(RunEnded),
}

/// Times are in milliseconds since the Unix epoch.
#[derive(Clone, Debug, Default)]
pub struct Lifecycle {
    pub status: Status,
    pub accepted_at: i64,
    pub last_event_at: i64,
    pub cancelled_at: Option<i64>,
    /// Milliseconds of work up to the last event. Queues, pauses, settling and outages do not count.
    pub elapsed: i64,
    /// The owners that have died since the run last made progress.
    pub crashes: usize,
    /// How often the current step has been started over.
    pub restarts: i32,
}

impl Lifecycle {
    pub(super) fn apply(&mut self, kind: &Kind, now: i64, calls: &Calls) {
        if self.status == Status::Running
            && !matches!(kind, Kind::RunResumed(_))
            && !calls.only_settles()
        {
            self.elapsed += (now - self.last_event_at).max(0);
        }
        self.last_event_at = now;

        match kind {
            Kind::RunAccepted(accepted) => {
                self.status = if accepted.queued { Status::Queued } else { Status::Running };
                self.accepted_at = now;
            }
            Kind::RunPaused(_) => self.status = Status::Paused,
            Kind::RunResumed(resumed) => {
                self.status = Status::Running;
                self.restarts += 1;
                if resumed.taken_over && calls.may_have_crashed_owner() {
                    self.crashes += 1;
                }
            }
            Kind::ContextOverflowed(_) => self.restarts += 1,
            Kind::ModelReplied(_) => {
                self.crashes = 0;
                self.restarts = 0;
            }
            // A run that is already stopping for its crashes is not revived by its last results.
            Kind::CallFinished(_) if self.crashes < MAX_CRASHES => self.crashes = 0,
            Kind::CancelRequested(_) if !self.is_cancelled() => self.cancelled_at = Some(now),
            Kind::RunEnded(ended) => self.status = Status::Ended(ended.clone()),
            _ => {}
        }
    }

    pub fn ended(&self) -> Option<&RunEnded> {
        match &self.status {
            Status::Ended(ended) => Some(ended),
            _ => None,
        }
    }

    /// Whether the run has left the queue, and has not ended.
    pub fn is_active(&self) -> bool {
        matches!(self.status, Status::Running | Status::Paused)
    }

    pub fn is_cancelled(&self) -> bool {
        self.cancelled_at.is_some()
    }
}
