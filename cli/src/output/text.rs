//! Values as text for a person.

use std::borrow::Cow;
use std::time::Duration;

use jiff::tz::TimeZone;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// Whether a terminal would obey `c`, reorder the text around it or hide it.
pub fn is_deceptive(c: char) -> bool {
    let reorders = matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let is_tag = matches!(c, '\u{e0000}'..='\u{e007f}');
    (c.is_control() && c != '\n' && c != '\t') || reorders || is_tag
}

/// `text` with such characters spelled out, so that it cannot move the cursor or hide anything.
pub fn safe(text: &str) -> Cow<'_, str> {
    if !text.contains(is_deceptive) {
        return text.into();
    }
    let mut shown = String::with_capacity(text.len());
    for c in text.replace("\r\n", "\n").chars() {
        if is_deceptive(c) { shown.extend(c.escape_default()) } else { shown.push(c) }
    }
    shown.into()
}

/// `text` on one line of at most `columns` terminal columns.
pub fn line(text: &str, columns: usize) -> String {
    let flat = safe(&text.split_whitespace().collect::<Vec<_>>().join(" ")).into_owned();
    if flat.width() <= columns {
        return flat;
    }
    let mut used = 0;
    let fits = |c: &char| {
        used += c.width().unwrap_or(0);
        used < columns
    };
    flat.chars().take_while(fits).chain(['…']).collect()
}

/// A protobuf enum value in words: `Ending::TurnLimit` is `turn-limit`, and unspecified is `-`.
pub fn enum_word(value: impl std::fmt::Debug) -> String {
    let word = reins_proto::word(value).replace('_', "-");
    if word == "unspecified" { "-".into() } else { word }
}

/// A time in the local zone, or `-`.
pub fn time(time: Option<prost_types::Timestamp>) -> String {
    match time.and_then(|time| jiff::Timestamp::from_second(time.seconds).ok()) {
        Some(time) => TimeZone::system().to_datetime(time).strftime("%F %T").to_string(),
        None => "-".into(),
    }
}

/// A duration to the precision that a person cares about.
pub fn duration(duration: Duration) -> String {
    match duration.as_secs() {
        0 => format!("{} ms", duration.as_millis()),
        1..60 => format!("{:.1} s", duration.as_secs_f64()),
        seconds => humantime::format_duration(Duration::from_secs(seconds)).to_string(),
    }
}

/// The same for a protobuf field, which counts as zero if it is absent.
pub fn took(field: Option<prost_types::Duration>) -> String {
    duration(reins_proto::time::duration(field).unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escape_sequences_and_reordering_marks_are_spelled_out() {
        assert_eq!(safe("a\x1b[2Jb\rc\u{202e}d\u{9b}"), r"a\u{1b}[2Jb\rc\u{202e}d\u{9b}");
        assert_eq!(safe("张三\tok\r\n"), "张三\tok\n");
    }

    #[test]
    fn a_line_is_cut_by_columns_and_not_by_characters() {
        assert_eq!(line("张三\n下周有空", 8), "张三 下…");
        assert_eq!(line("short", 5), "short");
    }
}
