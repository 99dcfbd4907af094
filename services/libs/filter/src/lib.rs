//! Detectors and rules for text that enters or leaves.
//!
//! A tenant's policies compile to [`Rules`]. For a stage and an agent these give a [`Filter`],
//! which reviews whole texts, or opens a [`Stream`] for a text that arrives in pieces.

mod classifier;
mod detectors;
mod filter;
mod fold;
mod hidden;
mod matcher;
mod openings;
mod rules;
mod stream;
#[cfg(test)]
mod tests;

pub use detectors::without_credentials;
pub use filter::{Filter, Review, UNAVAILABLE};
pub use hidden::without_hidden_text;
pub use rules::{InvalidRule, MAX_RULES, Rules, is_built_in, version};
pub use stream::Stream;
