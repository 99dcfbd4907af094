//! The process's own use of the machine, under the names that every Prometheus client uses.

use std::fs;

use super::{Counter, Gauge};

static CPU: Counter<0> = Counter::new("process_cpu_seconds_total", "User and system CPU time.", []);
static MEMORY: Gauge<0> = Gauge::new("process_resident_memory_bytes", "Resident memory.", []);
static FILES: Gauge<0> = Gauge::new("process_open_fds", "Open file descriptors.", []);

/// Linux's `USER_HZ`, the unit of times in `/proc`.
const TICKS_PER_SECOND: f64 = 100.0;

/// Reads `/proc`. On a system without it, these metrics are absent.
pub(super) fn refresh() -> Option<()> {
    let stat = fs::read_to_string("/proc/self/stat").ok()?;
    // The program's name comes first, in brackets, and may hold spaces.
    let times = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
    let ticks: f64 = times.filter_map(|time| time.parse::<f64>().ok()).sum();
    CPU.0.update([], |seconds| seconds.0.set(ticks / TICKS_PER_SECOND));

    let status = fs::read_to_string("/proc/self/status").ok()?;
    let resident = status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?;
    MEMORY.set([], resident.split_whitespace().next()?.parse::<f64>().ok()? * 1024.0);

    FILES.set([], fs::read_dir("/proc/self/fd").ok()?.count() as f64);
    Some(())
}
