//! A protobuf message as the tree that would be read back into it.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use prost_reflect::{DynamicMessage, FieldDescriptor, Kind, ReflectMessage, Value};

use super::parse::DEEPEST;
use super::{DURATION, Data, Entry, Node, TIMESTAMP, descriptor_of, holds_json, word_of};

/// The fields of `message` that are set.
pub fn encode<M: prost::Name>(message: &M) -> Node {
    Data::Map(entries(&reflect(message))).into()
}

pub(super) fn reflect<M: prost::Name>(message: &M) -> DynamicMessage {
    let mut dynamic = DynamicMessage::new(descriptor_of::<M>());
    dynamic.transcode_from(message).expect("the descriptor is the message's own");
    dynamic
}

pub(super) fn entries(message: &DynamicMessage) -> Vec<Entry> {
    message.fields().map(|(field, value)| Entry::new(field.name(), data(&field, value))).collect()
}

fn data(field: &FieldDescriptor, value: &Value) -> Data {
    match (value, field.kind()) {
        (Value::List(items), _) => {
            Data::List(items.iter().map(|item| data(field, item).into()).collect())
        }
        (Value::Map(pairs), Kind::Message(pair)) => {
            let values = pair.map_entry_value_field();
            let mut entries: Vec<_> = (pairs.iter())
                .map(|(key, value)| {
                    Entry::new(key.as_str().unwrap_or_default(), data(&values, value))
                })
                .collect();
            entries.sort_by(|a, b| a.key.cmp(&b.key));
            Data::Map(entries)
        }
        (Value::String(text), _) => {
            let json = holds_json(field).then(|| Node::parse(text).ok()?.pop()).flatten();
            // Deeply nested JSON stays text, or the whole document might be too deep to read back.
            let json = json.filter(|node| !text.starts_with('{') || node.depth() <= DEEPEST / 2);
            json.map_or_else(|| Data::Text(text.clone()), |node| node.data)
        }
        (Value::Bytes(bytes), _) => Data::Text(BASE64_STANDARD.encode(bytes)),
        (Value::EnumNumber(number), Kind::Enum(values)) => {
            Data::Plain(values.get_value(*number).map_or(number.to_string(), |v| word_of(&v)))
        }
        (Value::Message(message), _) => match message.descriptor().full_name() {
            DURATION => {
                let stored: prost_types::Duration = message.transcode_to().unwrap_or_default();
                let duration: Duration = stored.try_into().unwrap_or_default();
                Data::Plain(humantime::format_duration(duration).to_string())
            }
            TIMESTAMP => {
                let time: prost_types::Timestamp = message.transcode_to().unwrap_or_default();
                Data::Text(time.to_string())
            }
            _ => Data::Map(entries(message)),
        },
        (other, _) => Data::Plain(match other {
            Value::Bool(value) => value.to_string(),
            Value::I32(value) => value.to_string(),
            Value::I64(value) => value.to_string(),
            Value::U32(value) => value.to_string(),
            Value::U64(value) => value.to_string(),
            Value::F32(value) => value.to_string(),
            Value::F64(value) => value.to_string(),
            _ => return Data::Null,
        }),
    }
}
