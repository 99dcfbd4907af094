//! Reading messages whose type is known only by its descriptor.

use std::borrow::Cow;

use prost::DecodeError;
use prost_reflect::{DynamicMessage, Value};
use reins_mesh::error;
use tonic::{Code, Status};

pub(crate) fn malformed(error: DecodeError) -> Status {
    error::status(Code::InvalidArgument, "MALFORMED_REQUEST", error.to_string())
}

pub(crate) fn unreadable(error: DecodeError) -> Status {
    Status::internal(format!("a service sent a response that cannot be read: {error}"))
}

/// The message at a path of field names, if it is set.
pub(crate) fn message_at<'a>(
    root: &'a DynamicMessage,
    path: &[&str],
) -> Option<&'a DynamicMessage> {
    path.iter().try_fold(root, |message, name| field(message, name)?.as_message())
}

/// The string at a path of field names, if it is set.
pub(crate) fn text_at<'a>(root: &'a DynamicMessage, path: &[&str]) -> Option<&'a str> {
    let (name, parents) = path.split_last()?;
    field(message_at(root, parents)?, name)?.as_str().filter(|text| !text.is_empty())
}

fn field<'a>(message: &'a DynamicMessage, name: &str) -> Option<&'a Value> {
    match message.get_field_by_name(name)? {
        Cow::Borrowed(value) => Some(value),
        Cow::Owned(_default) => None,
    }
}

/// The value of a field, or each of its values if it has many.
pub(crate) fn values(value: &mut Value) -> impl Iterator<Item = &mut Value> {
    let (list, map) = match value {
        Value::List(list) => (list.as_mut_slice(), None),
        Value::Map(map) => (&mut [][..], Some(map.values_mut())),
        single => (std::slice::from_mut(single), None),
    };
    list.iter_mut().chain(map.into_iter().flatten())
}
