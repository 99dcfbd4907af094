//! Repeats work, and times it.

use std::time::{Duration, Instant};

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};

/// Does `work` `count` times, `at_once` of them at a time.
pub async fn many<T>(
    count: usize,
    at_once: usize,
    work: impl AsyncFn() -> Result<T>,
) -> Result<Vec<T>> {
    stream::iter(0..count).map(|_| work()).buffer_unordered(at_once).try_collect().await
}

pub async fn timed<T>(work: impl Future<Output = Result<T>>) -> Result<Duration> {
    let start = Instant::now();
    work.await.map(|_| start.elapsed())
}

/// The time that `percent` of `times` stay below. There must be at least one.
pub fn percentile(times: &mut [Duration], percent: usize) -> Duration {
    times.sort_unstable();
    times[times.len() * percent / 100]
}

pub fn report(what: &str, mut times: Vec<Duration>) {
    let [median, p95, p99] = [50, 95, 99].map(|percent| percentile(&mut times, percent));
    println!("{what}: median {median:.1?}, p95 {p95:.1?}, p99 {p99:.1?}, {} times", times.len());
}
