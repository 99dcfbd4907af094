//! Reading messages whose type is known only by its descriptor.

use std::borrow::Cow;
use std::fmt::Display;

use bytes::Bytes;
use prost::DecodeError;
use prost_reflect::{DynamicMessage, MessageDescriptor, Value};
use reins_contract::CURRENT;
use reins_mesh::{Service, error};
use tonic::{Code, Status};

pub(crate) fn malformed(error: impl Display) -> Status {
    error::status(Code::InvalidArgument, "MALFORMED_REQUEST", error.to_string())
}

pub(crate) fn unreadable(error: DecodeError) -> Status {
    Status::internal(format!("a service sent a response that cannot be read: {error}"))
}

/// A client's request. What this version does not know cannot be filtered, so it is refused or, if
/// it is advisory, dropped.
pub(crate) fn decode_request(
    descriptor: MessageDescriptor,
    encoded: &[u8],
) -> Result<DynamicMessage, Status> {
    let refuse = |unknown| {
        let message = format!("this version of Reins does not know {unknown}");
        error::status(Code::InvalidArgument, "UNKNOWN_FIELD", message)
    };
    CURRENT.check(descriptor.name(), encoded).map_err(refuse)?;
    let pruned = CURRENT.prune(descriptor.name(), encoded).map_err(refuse)?;
    DynamicMessage::decode(descriptor, pruned.as_deref().unwrap_or(encoded)).map_err(malformed)
}

/// A backend's response, without the fields that this version does not know and so cannot review.
pub(crate) fn decode_response(
    descriptor: MessageDescriptor,
    encoded: Bytes,
) -> Result<DynamicMessage, Status> {
    let encoded = readable_part(descriptor.name(), encoded)?;
    DynamicMessage::decode(descriptor, encoded).map_err(unreadable)
}

pub(crate) fn readable_part(message: &str, encoded: Bytes) -> Result<Bytes, Status> {
    let pruned = CURRENT.prune(message, &encoded);
    let pruned = pruned.map_err(|unknown| reins_mesh::too_old(Service::Gateway, &unknown))?;
    Ok(pruned.map_or(encoded, Bytes::from))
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
