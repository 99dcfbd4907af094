//! Undoes the ways of writing a text that a reader sees through and a pattern would not:
//! full-width and styled letters, invisible characters, and JSON's `\uXXXX` escapes.

use std::borrow::Cow;
use std::ops::Range;

use unicode_normalization::char::decompose_compatible;

const ESCAPE_LEN: usize = r"\u0000".len();

/// A text as the detectors see it, with the way back to the original.
pub(crate) struct Folded<'a> {
    pub text: Cow<'a, str>,
    /// Just after each character that changed: its offset in `text` and in the original.
    shifts: Vec<Shift>,
}

struct Shift {
    folded: usize,
    original: usize,
    /// Whether the character was dropped.
    dropped: bool,
}

impl<'a> Folded<'a> {
    pub fn new(original: &'a str) -> Self {
        let (mut text, mut shifts) = (String::new(), Vec::new());
        let (mut at, mut copied) = (0, 0);
        let suspect = |byte: &u8| *byte == b'\\' || !byte.is_ascii();
        while let Some(skip) = original.as_bytes()[at..].iter().position(suspect) {
            let start = at + skip;
            let rest = &original[start..];
            let escaped = unescape(rest);
            let Some(character) = escaped.or_else(|| rest.chars().next()) else { break };
            at = start + if escaped.is_some() { ESCAPE_LEN } else { character.len_utf8() };
            let folded = fold(character);
            if escaped.is_some() || folded != Some(character) {
                text.push_str(&original[copied..start]);
                text.extend(folded);
                copied = at;
                shifts.push(Shift { folded: text.len(), original: at, dropped: folded.is_none() });
            }
        }
        let text =
            if shifts.is_empty() { original.into() } else { (text + &original[copied..]).into() };
        Self { text, shifts }
    }

    /// Where the character at `offset` begins in the original.
    pub fn start(&self, offset: usize) -> usize {
        self.shifted(offset, self.shifts.partition_point(|shift| shift.folded <= offset))
    }

    /// The part of the original that `span` came from, less invisible characters at its ends.
    pub fn original(&self, span: &Range<usize>) -> Range<usize> {
        let inside =
            |shift: &Shift| shift.folded < span.end || (shift.folded == span.end && !shift.dropped);
        self.start(span.start)..self.shifted(span.end, self.shifts.partition_point(inside))
    }

    fn shifted(&self, offset: usize, shifts: usize) -> usize {
        self.shifts[..shifts].last().map_or(offset, |last| last.original + offset - last.folded)
    }
}

/// What a character counts as, or nothing if it is invisible.
pub(crate) fn fold(character: char) -> Option<char> {
    match character {
        '\0'..='\x7f' | '\u{4e00}'..='\u{9fff}' => Some(character),
        // Unicode's default ignorable code points.
        '\u{ad}'
        | '\u{34f}'
        | '\u{61c}'
        | '\u{115f}'..='\u{1160}'
        | '\u{17b4}'..='\u{17b5}'
        | '\u{180b}'..='\u{180f}'
        | '\u{200b}'..='\u{200f}'
        | '\u{202a}'..='\u{202e}'
        | '\u{2060}'..='\u{206f}'
        | '\u{3164}'
        | '\u{fe00}'..='\u{fe0f}'
        | '\u{feff}'
        | '\u{ffa0}'
        | '\u{fff0}'..='\u{fff8}'
        | '\u{1bca0}'..='\u{1bca3}'
        | '\u{1d173}'..='\u{1d17a}'
        | '\u{e0000}'..='\u{e0fff}' => None,
        '\u{2010}'..='\u{2013}' | '\u{2212}' => Some('-'),
        _ => {
            let (mut parts, mut last) = (0, character);
            decompose_compatible(character, |part| (parts, last) = (parts + 1, part));
            Some(if parts == 1 { last } else { character })
        }
    }
}

fn unescape(text: &str) -> Option<char> {
    let digits = text.strip_prefix(r"\u")?.get(..4)?;
    let code = digits.chars().try_fold(0, |code, digit| Some(code * 16 + digit.to_digit(16)?))?;
    char::from_u32(code)
}

/// `text` without the beginning of an escape at its end.
pub(crate) fn without_open_escape(text: &str) -> &str {
    let tail = text.len().saturating_sub(ESCAPE_LEN - 1);
    let Some(backslash) = text.as_bytes()[tail..].iter().rposition(|byte| *byte == b'\\') else {
        return text;
    };
    match &text.as_bytes()[tail + backslash + 1..] {
        [] => &text[..tail + backslash],
        [b'u', digits @ ..] if digits.iter().all(u8::is_ascii_hexdigit) => {
            &text[..tail + backslash]
        }
        _ => text,
    }
}
