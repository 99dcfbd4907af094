//! Turns bytes into text. Files, web pages and the attachments of tools all go through here.

use std::borrow::Cow;
use std::sync::LazyLock;

pub use encoding_rs::Encoding;
use encoding_rs::{UTF_8, UTF_16BE, UTF_16LE};
use regex::bytes::Regex;

/// How far into a page its charset is looked for. HTML asks for 1 KiB, and pages are not that tidy.
const HEAD_BYTES: usize = 64 << 10;

static IN_HEADER: LazyLock<Regex> = LazyLock::new(|| pattern(r#"charset\s*=\s*["']?([\w:.-]+)"#));
/// The first branch skips comments.
static IN_PAGE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r#"<!--.*?-->|<(?:meta\s[^>]*?charset|\?xml\s[^>]*?encoding)\s*=\s*["']?([\w:.-]+)"#)
});

fn pattern(source: &str) -> Regex {
    Regex::new(&format!("(?is-u){source}")).expect("a valid pattern")
}

/// Text, in which U+FFFD stands for bytes that are not valid in its encoding.
pub struct Decoded<'a> {
    pub text: Cow<'a, str>,
    pub encoding: &'static Encoding,
    pub is_malformed: bool,
}

impl Decoded<'_> {
    /// Whether the bytes were no text at all, as opposed to text with a stray byte.
    pub fn is_binary(&self) -> bool {
        self.is_malformed && self.text.contains('\0')
    }
}

/// Reads `bytes` as `encoding`, unless they start with a byte-order mark.
pub fn decode<'a>(bytes: &'a [u8], encoding: &'static Encoding) -> Decoded<'a> {
    let (text, encoding, is_malformed) = encoding.decode(bytes);
    Decoded { text, encoding, is_malformed }
}

/// The encoding of content of this media type, such as `text/html; charset=gbk`. As in a browser,
/// the type's charset overrides the one in the page. The default is UTF-8.
pub fn declared_encoding(media_type: &str, bytes: &[u8]) -> &'static Encoding {
    let named = |found: regex::bytes::Captures| {
        Encoding::for_label_no_replacement(found.get(1)?.as_bytes())
    };
    let in_page = || {
        let head = &bytes[..bytes.len().min(HEAD_BYTES)];
        // JSON may quote a page, and is UTF-8 whatever that says.
        if !head.trim_ascii_start().starts_with(b"<") && !media_type.contains("html") {
            return None;
        }
        // A declaration that could be read as ASCII is not in UTF-16.
        IN_PAGE.captures_iter(head).find_map(named).map(Encoding::output_encoding)
    };
    IN_HEADER.captures(media_type.as_bytes()).and_then(named).or_else(in_page).unwrap_or(UTF_8)
}

/// The encoding of a text file that has no byte-order mark. As YAML specifies, a zero among the
/// first two bytes means UTF-16.
pub fn file_encoding(bytes: &[u8], otherwise: &'static Encoding) -> &'static Encoding {
    match bytes {
        [0, ..] => UTF_16BE,
        [_, 0, ..] => UTF_16LE,
        _ => otherwise,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(media_type: &str, head: &str, encoding: &'static Encoding) -> String {
        let bytes = encoding.encode(&format!("{head}東京")).0.into_owned();
        decode(&bytes, declared_encoding(media_type, &bytes)).text.replace(head, "")
    }

    #[test]
    fn a_page_is_read_in_the_charset_that_it_declares() {
        for (head, encoding) in [
            ("<!doctype html><META CharSet=Shift_JIS>", encoding_rs::SHIFT_JIS),
            (
                "<meta http-equiv='content-type'\ncontent='text/html; charset=big5'>",
                encoding_rs::BIG5,
            ),
            ("<?xml version='1.0' encoding='EUC-KR'?>", encoding_rs::EUC_KR),
            ("<!-- <meta charset=gbk> --><meta charset=\"euc-jp\">", encoding_rs::EUC_JP),
            ("<meta charset=utf-16>", UTF_8),
            ("<meta charset=nonsense>", UTF_8),
        ] {
            assert_eq!(read("text/html", head, encoding), "東京", "{head}");
        }
        assert_eq!(read("application/json", "[\"<meta charset=gbk>", UTF_8), "東京");
    }

    #[test]
    fn the_header_counts_before_the_page() {
        assert_eq!(
            read("text/html; Charset=\"GBK\"", "<meta charset=utf-8>", encoding_rs::GBK),
            "東京"
        );
    }
}
