//! Enum values as the words that labels, webhooks and reports use.

use std::fmt::Debug;

/// An enum's value as a word, such as `time_limit`.
pub fn word(value: impl Debug) -> String {
    let mut word = String::new();
    for letter in format!("{value:?}").chars() {
        word.extend((letter.is_uppercase() && !word.is_empty()).then_some('_'));
        word.push(letter.to_ascii_lowercase());
    }
    word
}
