//! Reads PDF, Word and HTML files as Markdown.
//!
//! A parser can be made to loop or to eat memory, so call these only in a process that may be killed.

mod html;
mod pdf;

use std::io::Cursor;

use anyhow::{Result, anyhow, ensure};
use office_oxide::{Document, DocumentFormat};

pub use self::html::html;
pub use self::pdf::pdf;

/// What comes before a Word 97 file, and before a newer one that has a password.
const COMPOUND_FILE: &[u8] = b"\xd0\xcf\x11\xe0";

pub struct Converted {
    /// If the file has pages, a form feed ends each.
    pub markdown: String,
    /// The parts of the file that could not be read.
    pub warnings: Vec<String>,
}

/// A `.docx` or a `.doc`.
pub fn word(bytes: Vec<u8>) -> Result<Converted> {
    let is_compound = bytes.starts_with(COMPOUND_FILE);
    let stream = Vec::from_iter("EncryptedPackage".encode_utf16().flat_map(u16::to_le_bytes));
    let is_encrypted = is_compound && bytes.windows(stream.len()).any(|part| part == stream);
    ensure!(!is_encrypted, "it is encrypted; save a copy without its password");
    let format = if is_compound { DocumentFormat::Doc } else { DocumentFormat::Docx };
    let document = Document::from_reader(Cursor::new(bytes), format)
        .map_err(|error| anyhow!("it is broken, or is no Word file: {error}"))?;
    let losses = document.damage().into_iter().filter(|damage| damage.is_loss());
    let warnings = losses.map(|loss| format!("a part of it is broken: {loss}")).collect();
    Ok(Converted { markdown: document.to_markdown().replace('\x0c', "\n"), warnings })
}
