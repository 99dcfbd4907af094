//! Cutting, hashing and quoting text.

use std::borrow::Cow;

use ring::digest;

/// The start of `text`, in at most `bytes`.
pub fn clip(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

/// The first `N` bytes of a SHA-256 over `parts`.
pub fn hash<const N: usize>(parts: &[&str]) -> [u8; N] {
    let mut hasher = digest::Context::new(&digest::SHA256);
    for part in parts {
        hasher.update(&(part.len() as u64).to_le_bytes());
        hasher.update(part.as_bytes());
    }
    let digest = hasher.finish();
    std::array::from_fn(|index| digest.as_ref()[index])
}

/// One line of JSON that cannot close the tag that it stands in.
pub fn quote(value: &serde_json::Value) -> String {
    value.to_string().replace('<', "\\u003c")
}

/// The UTC date and time of a timestamp.
pub fn date_time(time: Option<prost_types::Timestamp>) -> jiff::civil::DateTime {
    let instant = jiff::Timestamp::from_second(time.unwrap_or_default().seconds);
    jiff::tz::Offset::UTC.to_datetime(instant.unwrap_or_default())
}

/// The start and the end of `text`, in at most `bytes`. A long message often ends with its question.
pub fn ends(text: &str, bytes: usize) -> Cow<'_, str> {
    if text.len() <= bytes {
        return text.into();
    }
    let end = &text[text.ceil_char_boundary(text.len() - bytes / 2 + 5)..];
    format!("{} … {end}", clip(text, bytes / 2)).into()
}

/// Roughly the tokens of a text, without a tokenizer.
pub fn estimate_tokens(text: &str) -> usize {
    let ascii = text.bytes().filter(u8::is_ascii).count();
    ascii.div_ceil(4) + (text.len() - ascii).div_ceil(3)
}

/// Whether a name could hide text from a person, or break out of its line.
pub fn has_invisible(name: &str) -> bool {
    name.contains(|c: char| c.is_control() || ('\u{e0000}'..='\u{e01ef}').contains(&c))
}
