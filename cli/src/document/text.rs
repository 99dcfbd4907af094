//! A file's bytes as text, however an editor saved it.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};

use crate::error::BadInput;

/// Reads a file of up to `most_mib`, or standard input for `-`. Lines come back ending in `\n`.
pub fn read_text(path: &Path, most_mib: u64) -> Result<String, BadInput> {
    decode_text(&path.display().to_string(), &read_bytes(path, most_mib)?)
}

/// As [`read_text`], for a caller that knows more encodings.
pub fn read_bytes(path: &Path, most_mib: u64) -> Result<Vec<u8>, BadInput> {
    let name = path.display();
    let unreadable = |error| BadInput(format!("cannot read {name}: {error}"));
    let source: Box<dyn Read> = match path.to_str() {
        Some("-") => Box::new(io::stdin()),
        _ => Box::new(File::open(path).map_err(unreadable)?),
    };
    let mut bytes = Vec::new();
    source.take((most_mib << 20) + 1).read_to_end(&mut bytes).map_err(unreadable)?;
    if bytes.len() as u64 > most_mib << 20 {
        return Err(BadInput(format!("{name} is larger than {most_mib} MiB; split it")));
    }
    Ok(bytes)
}

/// The bytes of the file `name` as text whose lines end in `\n`.
pub fn decode_text(name: &str, bytes: &[u8]) -> Result<String, BadInput> {
    decode(bytes).map_err(|line| {
        BadInput(format!("{name}:{line}: this is not UTF-8 or UTF-16 text; save it as UTF-8"))
    })
}

/// The text, or the line at which it stops being text. Legacy encodings cannot be told apart.
fn decode(bytes: &[u8]) -> Result<String, usize> {
    // Without a mark, the zero half of the first character gives UTF-16 away, as YAML specifies.
    let (encoding, mark) = Encoding::for_bom(bytes).unwrap_or(match bytes {
        [0, ..] => (UTF_16BE, 0),
        [_, 0, ..] => (UTF_16LE, 0),
        _ => (UTF_8, 0),
    });
    let (text, malformed) = encoding.decode_without_bom_handling(&bytes[mark..]);
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    match text.find(|c| c == '\0' || (malformed && c == char::REPLACEMENT_CHARACTER)) {
        Some(at) => Err(text[..at].matches('\n').count() + 1),
        // Files that were joined with `cat` have a mark at the start of each.
        None => Ok(text.replace("\n\u{feff}", "\n")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn marks_line_ends_and_utf16_all_give_the_same_text() {
        let (saved, text) = ("a: 张三\r\nb: 1\r\n", "a: 张三\nb: 1\n");
        for saved in [saved.to_owned(), format!("\u{feff}{saved}")] {
            let little: Vec<u8> = saved.encode_utf16().flat_map(u16::to_le_bytes).collect();
            let big: Vec<u8> = saved.encode_utf16().flat_map(u16::to_be_bytes).collect();
            for bytes in [saved.into_bytes(), little, big] {
                assert_eq!(decode(&bytes).as_deref(), Ok(text));
            }
        }
    }

    #[test]
    fn a_legacy_encoding_is_refused_at_its_line() {
        assert_eq!(decode(&encoding_rs::GBK.encode("a: 1\nb: 张三\n").0), Err(2));
    }
}
