//! Conversions between protobuf times and milliseconds since the Unix epoch, the form in which
//! Reins stores and compares them.

use std::time::{Duration, SystemTime};

use prost_types::Timestamp;

/// The current time in milliseconds.
pub fn now() -> i64 {
    millis(&SystemTime::now().into())
}

/// A timestamp in milliseconds.
pub fn millis(time: &Timestamp) -> i64 {
    time.seconds.saturating_mul(1000).saturating_add(i64::from(time.nanos / 1_000_000))
}

/// The timestamp of a time in milliseconds.
pub fn timestamp(millis: i64) -> Timestamp {
    Timestamp {
        seconds: millis.div_euclid(1000),
        nanos: (millis.rem_euclid(1000) * 1_000_000) as i32,
    }
}

/// An optional field's duration, unless it is absent or negative.
pub fn duration(field: Option<prost_types::Duration>) -> Option<Duration> {
    field?.try_into().ok()
}

/// A duration as the value of an optional field.
pub fn duration_field(duration: Duration) -> Option<prost_types::Duration> {
    duration.try_into().ok()
}
