//! Applies a tenant's filter rules to requests and responses.
//!
//! Messages are walked by their descriptors. Every string is filtered, in both directions, unless
//! its field has the option `(filter)`. So a new field or RPC is covered without anyone thinking of it.

mod input;
mod internals;
mod output;
mod status;
mod stream;

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::LazyLock;

use prost_reflect::{FieldDescriptor, MessageDescriptor, Value};
use reins_contract::DESCRIPTORS;
use reins_filter::{Filter, Review};
use reins_proto::v1::FilterException;

pub(crate) use self::input::input;
pub(crate) use self::output::Output;
pub(crate) use self::status::error;
pub(crate) use self::stream::RunStream;
use crate::audit::Record;

/// The fields of a message that its proto makes an exception of, by their numbers.
fn exceptions_of(message: &MessageDescriptor) -> &'static [(u32, FilterException)] {
    type ByMessage = HashMap<String, Vec<(u32, FilterException)>>;
    static DECLARED: LazyLock<ByMessage> = LazyLock::new(|| {
        let mut declared = ByMessage::new();
        for (field, value) in fields_with_option("reins.v1.filter") {
            let exception = value.as_enum_number().and_then(|number| number.try_into().ok());
            let of_message = declared.entry(field.parent_message().full_name().into()).or_default();
            of_message.extend(exception.map(|exception| (field.number(), exception)));
        }
        declared
    });
    DECLARED.get(message.full_name()).map_or(&[], Vec::as_slice)
}

/// How the proto says that a field is filtered, if it makes an exception of it.
fn exception(field: &FieldDescriptor) -> Option<FilterException> {
    let declared = exceptions_of(field.parent_message()).iter();
    declared.copied().find_map(|(number, it)| (number == field.number()).then_some(it))
}

/// The fields that have an option, with its value.
fn fields_with_option(name: &str) -> impl Iterator<Item = (FieldDescriptor, Value)> {
    let option = DESCRIPTORS.get_extension_by_name(name).expect("the option exists");
    let fields = DESCRIPTORS.all_messages().flat_map(|message| Vec::from_iter(message.fields()));
    fields.filter_map(move |field| {
        let value = field.options().take_extension(&option)?;
        Some((field, value))
    })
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
