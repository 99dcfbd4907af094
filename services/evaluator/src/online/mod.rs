//! Watching real traffic, off the request path.
//!
//! The [`feed`] becomes [`records`], and a [`monitor`] marks some of them for the [`sampler`] to
//! score. [`quality`] adds them up, [`alerts`] compares versions, [`share`] compares the
//! two sides of a release, and the [`alert_feed`] tells the gateway.

mod alert_feed;
pub mod alerts;
pub mod feed;
pub mod monitor;
pub mod quality;
pub mod records;
pub mod sampler;
pub mod share;
#[cfg(test)]
mod tests;
