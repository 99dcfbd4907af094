//! What must hold for any input to the parsers. Each module has a [`Target`] that panics where it
//! does not. The tests give the targets their seeds and past findings, and `./run` looks for more.

pub mod attachment;
pub mod challenge;
pub mod condition;
pub mod dataset;
pub mod document;
pub mod filter;
pub mod html;
pub mod openai;
pub mod openapi;
pub mod passages;
pub mod pattern;
pub mod pdf;
pub mod resource;
pub mod schema;
pub mod stream;

use fastrand::Rng;

pub const TARGETS: [Target; 15] = [
    stream::TARGET,
    document::TARGET,
    resource::TARGET,
    dataset::TARGET,
    filter::TARGET,
    pattern::TARGET,
    openapi::TARGET,
    condition::TARGET,
    schema::TARGET,
    attachment::TARGET,
    passages::TARGET,
    html::TARGET,
    pdf::TARGET,
    openai::TARGET,
    challenge::TARGET,
];

pub struct Target {
    pub name: &'static str,
    pub run: fn(&[u8]),
    /// Inputs to start from.
    pub seeds: fn() -> Vec<Vec<u8>>,
    /// Pieces that mean something to the parser, for the fuzzer to insert.
    pub words: fn() -> Vec<String>,
}

/// The words of a list in which `¦` or a line break parts them.
fn words(list: &str) -> Vec<String> {
    let words = list.lines().flat_map(|line| line.trim_start_matches(' ').split('¦'));
    words.filter(|word| !word.is_empty()).map(|word| word.replace('⏎', "\n")).collect()
}

/// The sizes of the pieces in which to cut an input of this length. Repeatable, so that a finding is.
fn piece_sizes(length: usize) -> impl Iterator<Item = usize> {
    let mut rng = Rng::with_seed(length as u64);
    std::iter::repeat_with(move || {
        let most = [2, 8, 64][rng.usize(..3)];
        rng.usize(1..=most)
    })
}
