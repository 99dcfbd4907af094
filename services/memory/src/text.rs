//! Cutting, hashing and quoting text.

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
