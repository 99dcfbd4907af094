//! Bounded quotations, names, digests and ids.

/// `text`, or its start and an ellipsis if it is longer than `max` bytes.
pub fn cut(text: &str, max: usize) -> String {
    if text.len() <= max {
        return text.to_owned();
    }
    let end = text.floor_char_boundary(max.saturating_sub('…'.len_utf8()));
    format!("{}…", &text[..end])
}

/// A short quotation for a reason or an error.
pub fn quote(text: &str) -> String {
    format!("\"{}\"", cut(text.trim(), 160))
}

/// Refuses what cannot serve as a name or an id.
pub fn check_name(name: &str) -> Result<(), String> {
    const MAX_BYTES: usize = 256;
    if name.trim().is_empty() {
        Err("must not be empty".into())
    } else if name.len() > MAX_BYTES {
        Err(format!("has {} bytes; shorten it to {MAX_BYTES}", name.len()))
    } else if name.contains(char::is_control) {
        Err(format!("{name:?} holds a control character; remove it"))
    } else {
        Ok(())
    }
}

/// SHA-256 of some parts, each of which is delimited by its length.
pub fn digest<P: AsRef<[u8]>>(parts: impl IntoIterator<Item = P>) -> Vec<u8> {
    let mut context = ring::digest::Context::new(&ring::digest::SHA256);
    for part in parts {
        context.update(&(part.as_ref().len() as u64).to_be_bytes());
        context.update(part.as_ref());
    }
    context.finish().as_ref().to_vec()
}

/// An id that sorts by creation time.
pub fn new_id(prefix: &str) -> String {
    format!("{prefix}_{}", uuid::Uuid::now_v7().simple())
}
