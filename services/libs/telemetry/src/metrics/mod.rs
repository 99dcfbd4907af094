//! The process's Prometheus metrics.
//!
//! A metric is a `static` beside the code that it measures, and appears once it is first used:
//!
//! ```text
//! static RUNS: Counter<1> = Counter::new("reins_runs_total", "Runs that ended.", ["ending"]);
//! RUNS.inc(["completed"]);
//! ```
//!
//! No label value can make a metric grow past [`MAX_SERIES`].

mod family;
mod listener;
mod process;

use std::sync::atomic::AtomicU64;
use std::time::Duration;

use family::Family;
pub(crate) use family::set_component;
pub use family::{MAX_SERIES, render};
pub use listener::{on_scrape, serve};
use prometheus_client::encoding::{EncodeMetric, MetricEncoder};
use prometheus_client::metrics::family::MetricConstructor;
use prometheus_client::metrics::{MetricType, TypedMetric, gauge, histogram};

/// Bucket bounds in seconds, from an internal call to a slow model.
pub const SECONDS: &[f64] = &[
    0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0,
];
/// Bucket bounds for scores from 0 to 1.
pub const SCORES: &[f64] = &[0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0];

/// A total that only grows, with `N` labels. Its name ends in `_total`.
pub struct Counter<const N: usize>(Family<Number<true>, N>);

impl<const N: usize> Counter<N> {
    /// Declares a counter.
    pub const fn new(name: &'static str, help: &'static str, labels: [&'static str; N]) -> Self {
        Self(Family::new(name, help, labels, Default::default))
    }

    /// Adds one.
    pub fn inc(&'static self, labels: [&str; N]) {
        self.add(labels, 1.0);
    }

    /// Adds `amount`, unless it is negative. Add zero at start-up for a rare event: Prometheus
    /// sees no increase in a series that is born at one.
    pub fn add(&'static self, labels: [&str; N], amount: f64) {
        if amount >= 0.0 {
            self.0.update(labels, |number| number.0.inc_by(amount));
        }
    }
}

/// A value that goes up and down, with `N` labels.
pub struct Gauge<const N: usize>(Family<Number<false>, N>);

impl<const N: usize> Gauge<N> {
    /// Declares a gauge.
    pub const fn new(name: &'static str, help: &'static str, labels: [&'static str; N]) -> Self {
        Self(Family::new(name, help, labels, Default::default))
    }

    /// Replaces the value.
    pub fn set(&'static self, labels: [&str; N], value: f64) {
        self.0.update(labels, |number| number.0.set(value));
    }

    /// Adds `amount`, which may be negative.
    pub fn add(&'static self, labels: [&str; N], amount: f64) {
        self.0.update(labels, |number| number.0.inc_by(amount));
    }

    /// Adds one until the result is dropped.
    pub fn hold(&'static self, labels: [&'static str; N]) -> Held<N> {
        self.add(labels, 1.0);
        Held { gauge: self, labels }
    }

    /// Removes every series, for a gauge whose labels name things that come and go.
    pub fn clear(&self) {
        self.0.clear();
    }
}

/// One unit of a [`Gauge`], given back on drop.
#[must_use]
pub struct Held<const N: usize> {
    gauge: &'static Gauge<N>,
    labels: [&'static str; N],
}

impl<const N: usize> Drop for Held<N> {
    fn drop(&mut self) {
        self.gauge.add(self.labels, -1.0);
    }
}

/// A distribution, with `N` labels.
pub struct Histogram<const N: usize>(Family<histogram::Histogram, N, Bounds>);

impl<const N: usize> Histogram<N> {
    /// Declares a histogram with ascending bucket `bounds`, such as [`SECONDS`].
    pub const fn new(
        name: &'static str,
        help: &'static str,
        labels: [&'static str; N],
        bounds: &'static [f64],
    ) -> Self {
        Self(Family::new(name, help, labels, Bounds(bounds)))
    }

    /// Records a value, unless it is not finite, which would spoil the sum for good.
    pub fn observe(&'static self, labels: [&str; N], value: f64) {
        if value.is_finite() {
            self.0.update(labels, |buckets| buckets.observe(value));
        }
    }

    /// Records a duration in seconds.
    pub fn observe_duration(&'static self, labels: [&str; N], duration: Duration) {
        self.observe(labels, duration.as_secs_f64());
    }
}

/// The value of a counter or a gauge. The library's own are written as OpenMetrics has them, which
/// names a counter without its `_total`, and Prometheus's format does not.
#[derive(Debug, Default)]
struct Number<const IS_COUNTER: bool>(gauge::Gauge<f64, AtomicU64>);

impl<const IS_COUNTER: bool> TypedMetric for Number<IS_COUNTER> {
    const TYPE: MetricType = if IS_COUNTER { MetricType::Counter } else { MetricType::Gauge };
}

impl<const IS_COUNTER: bool> EncodeMetric for Number<IS_COUNTER> {
    fn encode(&self, mut encoder: MetricEncoder<'_>) -> std::fmt::Result {
        match self.0.get() {
            whole if whole as i64 as f64 == whole => encoder.encode_gauge(&(whole as i64)),
            value => encoder.encode_gauge(&value),
        }
    }

    fn metric_type(&self) -> MetricType {
        Self::TYPE
    }
}

/// The bounds of a histogram's buckets.
#[derive(Clone)]
struct Bounds(&'static [f64]);

impl MetricConstructor<histogram::Histogram> for Bounds {
    fn new_metric(&self) -> histogram::Histogram {
        histogram::Histogram::new(self.0.iter().copied())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn samples(name: &str) -> Vec<String> {
        render().lines().filter(|line| line.starts_with(name)).map(str::to_owned).collect()
    }

    #[test]
    fn label_values_stay_text() {
        static HITS: Counter<1> = Counter::new("escaped_total", "Hits.", ["rule"]);
        HITS.inc(["张\"} 9\n\\"]);
        assert_eq!(samples("escaped"), [r#"escaped_total{rule="张\"} 9\n\\"} 1"#]);
    }

    #[test]
    fn series_past_the_limit_are_counted_together() {
        static CALLS: Counter<1> = Counter::new("bounded_total", "Calls.", ["tool"]);
        (0..MAX_SERIES + 7).for_each(|n| CALLS.inc([&n.to_string()]));
        CALLS.inc(["0"]);
        let samples = samples("bounded");
        assert_eq!(samples.len(), MAX_SERIES + 1);
        assert!(samples.contains(&r#"bounded_total{tool="_other"} 7"#.to_owned()));
        assert!(samples.contains(&r#"bounded_total{tool="0"} 2"#.to_owned()));
    }

    #[test]
    fn buckets_are_cumulative_and_include_their_bound() {
        static WAIT: Histogram<0> = Histogram::new("wait_seconds", "Waits.", [], &[1.0, 2.0]);
        [1.0, 1.5, 9.0, f64::NAN].into_iter().for_each(|value| WAIT.observe([], value));
        let expected = [
            "wait_seconds_sum 11.5",
            "wait_seconds_count 3",
            r#"wait_seconds_bucket{le="1.0"} 1"#,
            r#"wait_seconds_bucket{le="2.0"} 2"#,
            r#"wait_seconds_bucket{le="+Inf"} 3"#,
        ];
        assert_eq!(samples("wait_seconds"), expected);
    }

    #[test]
    fn a_held_unit_is_given_back() {
        static BUSY: Gauge<0> = Gauge::new("busy", "Calls in flight.", []);
        let held = BUSY.hold([]);
        assert_eq!(samples("busy"), ["busy 1"]);
        drop(held);
        assert_eq!(samples("busy"), ["busy 0"]);
    }
}
