//! A file's bytes as text, however an editor saved it.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{Encoding, GBK, UTF_8};
use reins_text::{Decoded, file_encoding};

use crate::error::BadInput;

/// Reads a file of Unicode text of up to `most_mib`, or standard input for `-`.
pub fn read_text(path: &Path, most_mib: u64) -> Result<String, BadInput> {
    decode_unicode(&path.display().to_string(), &read_bytes(path, most_mib)?)
}

pub fn decode_unicode(name: &str, bytes: &[u8]) -> Result<String, BadInput> {
    decode(name, bytes, UTF_8)
}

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

pub fn encoding_named(name: &str) -> Result<&'static Encoding, String> {
    Encoding::for_label_no_replacement(name.as_bytes())
        .ok_or_else(|| "expected a name such as gbk, big5 or windows-1252".into())
}

/// Whether the bytes are Chinese text as Excel saves it. No other legacy encoding is guessed.
pub fn is_gbk(bytes: &[u8]) -> bool {
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    detector.feed(bytes, true);
    detector.guess(None, Utf8Detection::Allow) == GBK
}

/// The text of the file `name`, with its lines ending in `\n`. It is read as `encoding` unless its
/// first bytes show that it is Unicode.
pub fn decode(name: &str, bytes: &[u8], encoding: &'static Encoding) -> Result<String, BadInput> {
    let Decoded { text, encoding, is_malformed } =
        reins_text::decode(bytes, file_encoding(bytes, encoding));
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    match text.find(|c| c == '\0' || (is_malformed && c == char::REPLACEMENT_CHARACTER)) {
        Some(at) => {
            let line = text[..at].matches('\n').count() + 1;
            let expected = match encoding.output_encoding() == UTF_8 {
                true => "UTF-8 or UTF-16",
                false => encoding.name(),
            };
            Err(BadInput(format!("{name}:{line}: this is not {expected} text; save it as UTF-8")))
        }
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
                assert_eq!(decode("f", &bytes, UTF_8).unwrap(), text);
            }
        }
    }

    #[test]
    fn a_legacy_encoding_is_refused_at_its_line() {
        let error = decode("f", &GBK.encode("a: 1\nb: 张三\n").0, UTF_8).unwrap_err();
        assert!(error.0.starts_with("f:2: "), "{error}");
    }
}
