//! What the runtime tells Prometheus.

use reins_proto::v1::PendingKind;
use reins_telemetry::metrics::{Counter, Gauge, Histogram, SECONDS, on_scrape};

use crate::journal::Journal;

pub static RUNS: Counter<3> =
    Counter::new("reins_runs_total", "Runs that ended.", ["agent", "state", "ending"]);
pub static RUN_DURATION: Histogram<1> = Histogram::new(
    "reins_run_duration_seconds",
    "Running time of runs, without queues and waits for a person.",
    ["agent"],
    SECONDS,
);
pub static TAKEOVERS: Counter<0> =
    Counter::new("reins_run_takeovers_total", "Runs taken over from an owner that died.", []);
pub static ACTIVE: Gauge<0> =
    Gauge::new("reins_runs_active", "Top-level runs that this replica drives.", []);
pub static AUDIT_BACKLOG: Gauge<0> =
    Gauge::new("reins_audit_backlog", "Audit events that the gateway has yet to take.", []);
static QUEUED: Gauge<0> =
    Gauge::new("reins_runs_queued", "Runs that wait for an earlier turn or for an owner.", []);
static APPROVALS: Gauge<0> =
    Gauge::new("reins_approvals_pending", "Calls that wait for approval.", []);
static UNKNOWN_OUTCOMES: Gauge<0> =
    Gauge::new("reins_unknown_outcomes_pending", "Writes that wait to be resolved.", []);

/// Has each scrape read the gauges that are the same for all replicas.
pub fn register(journal: Journal) {
    TAKEOVERS.add([], 0.0);
    ACTIVE.add([], 0.0);
    on_scrape(move || {
        let journal = journal.clone();
        async move {
            let counts = [
                (&QUEUED, journal.count_queued().await),
                (&APPROVALS, journal.count_pending(PendingKind::Approval).await),
                (&UNKNOWN_OUTCOMES, journal.count_pending(PendingKind::UnknownOutcome).await),
            ];
            for (gauge, count) in counts {
                count.map_or_else(|_| gauge.clear(), |count| gauge.set([], count as f64));
            }
        }
    });
}
