//! The types of event that a Webhook can be told of.

/// A call waits for a person, or for the run's caller.
pub const CALL_WAITING: &str = "call.waiting";
/// Such a wait will soon lapse.
pub const CALL_EXPIRING: &str = "call.expiring";
/// A wait is over, or a read has settled a write that was in doubt.
pub const CALL_SETTLED: &str = "call.settled";
/// A top-level run has ended.
pub const RUN_ENDED: &str = "run.ended";
/// A quality alert has fired or ended.
pub const ALERT_CHANGED: &str = "alert.changed";
/// A release has been given to users, or rolled back.
pub const RELEASE_CHANGED: &str = "release.changed";

/// Every type.
pub const EVENTS: [&str; 6] =
    [CALL_WAITING, CALL_EXPIRING, CALL_SETTLED, RUN_ENDED, ALERT_CHANGED, RELEASE_CHANGED];
