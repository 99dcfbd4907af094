//! Digests, names and quotations.

use serde_json::Value;

/// SHA-256, by which approvals and audit events refer to content.
pub fn digest(text: &str) -> Vec<u8> {
    ring::digest::digest(&ring::digest::SHA256, text.as_bytes()).as_ref().to_vec()
}

/// Whether every model API takes `name` for a tool or a call.
pub fn is_plain_name(name: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
    name.chars().all(is_plain) && (1..=64).contains(&name.len())
}

/// Up to `bytes` of what someone else wrote, quoted for one of the runtime's lines in a note.
pub fn quoted(text: &str, bytes: usize) -> String {
    let start = &text[..text.floor_char_boundary(bytes)];
    let more = if start.len() < text.len() { "…" } else { "" };
    Value::from(reins_models::as_text(start) + more).to_string()
}
