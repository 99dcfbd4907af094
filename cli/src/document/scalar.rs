//! Single values as a file spells them.

use base64::prelude::{BASE64_STANDARD, Engine};
use prost_reflect::{DynamicMessage, EnumDescriptor, Kind, MessageDescriptor, Value};

use super::{DURATION, Node, fold, unknown, word_of};

/// Protobuf's times begin with the year 1, and its durations reach 10,000 years.
const EARLIEST_SECOND: i128 = -62_135_596_800;
const LONGEST_SECONDS: u64 = 315_576_000_000;

/// The value of a field of this kind, or what is wrong with the node.
pub(super) fn parse(kind: &Kind, node: &Node) -> Result<Value, String> {
    let expected = |what: &str| format!("expected {what}, found {}", node.describe());
    let text = node.as_str();
    let whole = || text.and_then(integer).ok_or_else(|| expected("a whole number"));
    let number = || text.and_then(number).ok_or_else(|| expected("a number"));
    let in_range = |_| format!("{} is out of range", node.describe());
    Ok(match kind {
        Kind::String => Value::String(text.ok_or_else(|| expected("text"))?.into()),
        Kind::Bool => match text.map(str::to_lowercase).as_deref() {
            Some("true" | "yes" | "on") => Value::Bool(true),
            Some("false" | "no" | "off") => Value::Bool(false),
            _ => return Err(expected("true or false")),
        },
        Kind::Int32 | Kind::Sint32 | Kind::Sfixed32 => {
            Value::I32(whole()?.try_into().map_err(in_range)?)
        }
        Kind::Int64 | Kind::Sint64 | Kind::Sfixed64 => {
            Value::I64(whole()?.try_into().map_err(in_range)?)
        }
        Kind::Uint32 | Kind::Fixed32 => Value::U32(whole()?.try_into().map_err(in_range)?),
        Kind::Uint64 | Kind::Fixed64 => Value::U64(whole()?.try_into().map_err(in_range)?),
        Kind::Double => Value::F64(number()?),
        Kind::Float => Value::F32(number()? as f32),
        Kind::Enum(values) => variant(values, text.ok_or_else(|| expected("a word"))?)?,
        Kind::Message(message) if message.full_name() == DURATION => {
            let duration = (text.and_then(duration))
                .ok_or_else(|| expected("a duration with its unit, such as 30s or 5m"))?;
            well_known::<prost_types::Duration>(message, &duration)
        }
        Kind::Message(message) => {
            let time = (text.and_then(|text| text.parse::<jiff::Timestamp>().ok()))
                .filter(|time| time.as_duration().as_nanos() >= EARLIEST_SECOND * 1_000_000_000)
                .ok_or_else(|| expected("a time with its offset, such as 2030-01-31T09:00:00Z"))?;
            let stamp = prost_types::Timestamp {
                seconds: time.as_second(),
                nanos: time.subsec_nanosecond(),
            };
            well_known(message, &stamp.normalized())
        }
        Kind::Bytes => {
            let bytes = text.and_then(|text| BASE64_STANDARD.decode(text).ok());
            Value::Bytes(bytes.ok_or_else(|| expected("Base64"))?.into())
        }
    })
}

fn well_known<M: prost::Message>(descriptor: &MessageDescriptor, message: &M) -> Value {
    let mut dynamic = DynamicMessage::new(descriptor.clone());
    dynamic.transcode_from(message).expect("the descriptor is the message's own");
    Value::Message(dynamic)
}

fn duration(text: &str) -> Option<prost_types::Duration> {
    // humantime panics on a sum of exactly 2^64 seconds, which so few digits cannot reach.
    let digits = |part: &str| part.chars().filter(char::is_ascii_digit).count();
    let mut numbers = text.split(|c: char| c.is_alphabetic() || c == '.');
    let is_short = text.len() <= 100 && numbers.all(|number| digits(number) <= 10);
    // It also reads `M` as months, where a person may well mean minutes.
    let text = Some(text).filter(|text| is_short && !text.contains('M'))?;
    let duration = humantime::parse_duration(text).ok()?;
    (duration.as_secs() <= LONGEST_SECONDS).then(|| duration.try_into().ok())?
}

/// Takes `200_000` and `2e5`, but not `200,000`, which much of the world reads as 200.
fn integer(text: &str) -> Option<i128> {
    let exact = |number: &f64| number.fract() == 0.0 && number.abs() < 2f64.powi(53);
    text.replace('_', "").parse().ok().or_else(|| Some(number(text).filter(exact)? as i128))
}

fn number(text: &str) -> Option<f64> {
    text.replace('_', "").parse().ok().filter(|number: &f64| number.is_finite())
}

fn variant(values: &EnumDescriptor, text: &str) -> Result<Value, String> {
    let named = || values.values().filter(|value| value.number() != 0);
    match named().find(|value| fold(&word_of(value)) == fold(text) || value.name() == text) {
        Some(value) => Ok(Value::EnumNumber(value.number())),
        None => Err(unknown("value", text, &named().map(|v| word_of(&v)).collect::<Vec<_>>())),
    }
}
