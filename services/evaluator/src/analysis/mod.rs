//! From trials to metrics, comparisons and gates, without I/O.

pub mod comparison;
pub mod gates;
pub mod measure;
pub mod metrics;
pub mod sides;
pub mod stats;
#[cfg(test)]
mod tests;
