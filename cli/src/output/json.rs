//! Protobuf messages in the proto3 JSON mapping.

use anyhow::{Context, Result};
use prost_reflect::{DescriptorPool, DynamicMessage, SerializeOptions};
use serde_json::Value;

use super::text::is_deceptive;

/// The descriptors of `reins.v1`, with their options.
pub fn descriptors() -> &'static DescriptorPool {
    &reins_contract::DESCRIPTORS
}

/// A message as JSON. Empty fields are kept, so that scripts need no special case for them.
pub fn to_json<M: prost::Name>(message: &M) -> Result<Value> {
    let descriptor = descriptors().get_message_by_name(&M::full_name());
    let descriptor = descriptor.context("the message is not one of reins.v1")?;
    let message = DynamicMessage::decode(descriptor, message.encode_to_vec().as_slice())?;
    let options = SerializeOptions::new().skip_default_fields(false);
    Ok(message.serialize_with_options(serde_json::value::Serializer, &options)?)
}

/// Prints a message as the command's one JSON value.
pub fn json(message: &impl prost::Name) -> Result<()> {
    print_json(&to_json(message)?);
    Ok(())
}

/// Prints a message on one line, for a stream of them.
pub fn json_line(message: &impl prost::Name) -> Result<()> {
    print_json_text(&to_json(message)?.to_string());
    Ok(())
}

/// Prints any JSON value.
pub fn print_json(value: &Value) {
    print_json_text(&format!("{value:#}"));
}

/// Prints JSON text as it is spelt.
pub fn print_json_text(json: &str) {
    super::raw((escape_deceptive(json) + "\n").as_bytes());
}

/// The same JSON value, with escapes for the characters that JSON allows and a terminal obeys.
fn escape_deceptive(json: &str) -> String {
    let mut escaped = String::with_capacity(json.len());
    for c in json.chars() {
        if is_deceptive(c) {
            escaped.extend(c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")));
        } else {
            escaped.push(c);
        }
    }
    escaped
}
