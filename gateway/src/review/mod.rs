//! Applies a tenant's filter rules to requests and responses.
//!
//! Messages are walked by their descriptors. On the way out every string is reviewed unless it is
//! known to be an identifier, so a new field or RPC is covered without anyone thinking of it.

mod input;
mod internals;
mod output;
mod status;
mod stream;

use std::borrow::Cow;

use bytes::Bytes;
use prost_reflect::{DynamicMessage, MessageDescriptor, Value};
use reins_filter::{Filter, Review};
use tonic::Status;

pub(crate) use self::input::input;
pub(crate) use self::output::Output;
pub(crate) use self::status::error;
pub(crate) use self::stream::RunStream;
use crate::audit::Record;

/// A backend's response.
pub(crate) fn decode(
    descriptor: MessageDescriptor,
    encoded: Bytes,
) -> Result<DynamicMessage, Status> {
    DynamicMessage::decode(descriptor, encoded).map_err(unreadable)
}

fn unreadable(error: prost::DecodeError) -> Status {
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
fn values(value: &mut Value) -> impl Iterator<Item = &mut Value> {
    let (list, map) = match value {
        Value::List(list) => (list.as_mut_slice(), None),
        Value::Map(map) => (&mut [][..], Some(map.values_mut())),
        single => (std::slice::from_mut(single), None),
    };
    list.iter_mut().chain(map.into_iter().flatten())
}

/// What a filter did to a text.
enum Verdict {
    Passed,
    Redacted(String),
    Blocked(String),
}

/// Filters texts in place, and records the hits. A verdict other than `Passed` names its rule.
async fn apply(filter: &Filter, mut texts: Vec<&mut String>, record: &mut Record) -> Vec<Verdict> {
    let borrowed: Vec<&str> = texts.iter().map(|text| text.as_str()).collect();
    let reviews = filter.review_all(&borrowed).await;
    let outcomes = reviews.into_iter().map(|Review { text, hits, blocked }| {
        let strictest = hits.iter().max_by_key(|hit| hit.action).map(|hit| hit.rule.clone());
        record.add_filter_hits(hits);
        match (text, blocked) {
            (Cow::Borrowed(_), _) => (None, Verdict::Passed),
            (Cow::Owned(text), Some(rule)) => (Some(text), Verdict::Blocked(rule)),
            (Cow::Owned(text), None) => {
                (Some(text), Verdict::Redacted(strictest.unwrap_or_default()))
            }
        }
    });
    let (changes, verdicts): (Vec<_>, _) = outcomes.unzip();
    for (text, change) in texts.iter_mut().zip(changes) {
        if let Some(changed) = change {
            **text = changed;
        }
    }
    verdicts
}
