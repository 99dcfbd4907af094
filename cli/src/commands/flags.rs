//! Values of flags that several commands take.

use std::fmt::Debug;

use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan, civil};
use reins_proto::time;

use crate::document::unknown;
use crate::output::enum_word;

pub fn parse_pair(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE")?;
    Ok((key.into(), value.into()))
}

/// A value of a protobuf enum, as [`enum_word`] prints it.
pub fn parse_word<E: TryFrom<i32> + Debug>(text: &str) -> Result<E, String> {
    let values = || (1..).map_while(|number| E::try_from(number).ok());
    let word = text.replace('_', "-");
    (values().find(|value| enum_word(value).eq_ignore_ascii_case(&word)))
        .ok_or_else(|| unknown("value", text, &values().map(enum_word).collect::<Vec<_>>()))
}

/// The start of the day that is `days_later` after one such as `2026-11-01`, or an instant as it is.
pub fn day_or_instant(text: &str, zone: &TimeZone, days_later: i64) -> Result<Timestamp, String> {
    let day = || {
        let day = civil::Date::strptime("%F", text).ok()?.checked_add(days_later.days()).ok()?;
        Some(day.to_zoned_datetime(zone.clone()).ok()?.timestamp())
    };
    text.parse().ok().or_else(day).ok_or_else(|| {
        format!(
            "`{text}` is neither a day such as 2026-11-01 nor an instant such as 2026-11-01T08:00Z"
        )
    })
}

/// The time that a flag such as `--since 2h` means.
pub fn ago(duration: humantime::Duration) -> prost_types::Timestamp {
    time::timestamp((time::now() - duration.as_millis().try_into().unwrap_or(i64::MAX)).max(0))
}
