//! JSON as a person can read it. Many programs write all that is not ASCII as `\uXXXX`.

use serde::de::IgnoredAny;
use unicode_width::UnicodeWidthChar;

use super::is_deceptive;

const ESCAPE_BYTES: usize = r"\uXXXX".len();

/// A tool's arguments or result, with JSON's escapes of visible characters decoded.
///
/// The JSON may follow a few words, as in `HTTP 404 Not Found: {…}`, and may be cut short. It is
/// not written anew, which would round numbers and hide a repeated key. Other text stays as it is.
pub fn unescape(text: &str) -> String {
    let (words, mut rest) = text.split_at(text.find(['{', '[', '"']).unwrap_or(text.len()));
    if serde_json::from_str::<IgnoredAny>(rest).is_err_and(|error| !error.is_eof()) {
        return text.to_owned();
    }
    let mut shown = words.to_owned();
    while let Some(at) = rest.find('\\') {
        let (plain, escape) = rest.split_at(at);
        shown += plain;
        if let Some(c) = decode(escape).filter(|c| is_visible(*c)) {
            shown.push(c);
            rest = &escape[ESCAPE_BYTES * c.len_utf16()..];
        } else {
            // The second backslash of a pair begins no escape.
            let kept = if escape.starts_with(r"\\") { 2 } else { 1 };
            shown += &escape[..kept];
            rest = &escape[kept..];
        }
    }
    shown + rest
}

/// The character that `text` begins with, as one `\uXXXX` or as a surrogate pair of them.
fn decode(text: &str) -> Option<char> {
    let unit = |text: &str| u16::from_str_radix(text.strip_prefix(r"\u")?.get(..4)?, 16).ok();
    let second = text.get(ESCAPE_BYTES..).and_then(unit);
    char::decode_utf16([unit(text)?].into_iter().chain(second)).next()?.ok()
}

/// Whether a reader would see `c`, and see it as part of its string.
fn is_visible(c: char) -> bool {
    let takes_room = c.width().is_some_and(|columns| columns > 0);
    takes_room && !is_deceptive(c) && !c.is_whitespace() && !matches!(c, '"' | '\\')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn visible_characters_are_decoded_and_the_rest_of_the_text_is_kept() {
        for (json, shown) in [
            (r#"{"\u540D": "\u5f20\u4e09 \ud83c\udf75"}"#, r#"{"名": "张三 🍵"}"#),
            (r#"{"n": 1.10, "n": "\\\u003c\n"}"#, r#"{"n": 1.10, "n": "\\<\n"}"#),
            (r#"HTTP 404 Not Found: ["\u65e0"]"#, r#"HTTP 404 Not Found: ["无"]"#),
            (r#"{"cut": "\u5f20\u4e"#, r#"{"cut": "张\u4e"#),
        ] {
            assert_eq!(unescape(json), shown);
        }
    }

    #[test]
    fn what_could_mislead_stays_escaped() {
        for text in [
            r#"["\u001b[2J", "\u009b", "\u000a", "\u2028"]"#,
            r#"["\u202e", "\u2066", "\u200f", "\u200b", "\udb40\udc41"]"#,
            r#"["\u0022, \u005c", "\\u5f20", "\ud83c"]"#,
            r"C:\u5f20",
            r#"print("\u5f20")"#,
        ] {
            assert_eq!(unescape(text), text);
        }
    }
}
