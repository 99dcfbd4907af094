//! Keeps from end users what a model's server said, and where it is. Admins see it all.

use prost_reflect::{DynamicMessage, Value};
use reins_proto::v1::{Ending, Grade, Scorer};

use crate::message::values;

const WITHHELD: &str = "the model failed; an admin can see why";

/// Fields that explain a failed model call.
const CAUSES: &[(&str, &str)] = &[
    ("ModelReplied", "failed_attempts"),
    ("SummaryWritten", "error"),
    ("ContextOverflowed", "error"),
];

/// Replaces the causes in one message of the given kind, and not in those within it.
pub(super) fn withhold(kind: &str, message: &mut DynamicMessage) {
    if matches!(kind, "Run" | "RunEnded")
        && let Some(words) = ending(message).and_then(Ending::public_error)
    {
        replace(message, "error", words);
    }
    // These reasons quote the error of the run, or of its judge.
    if kind == "Score"
        && (number(message, "scorer") == Some(Scorer::Ending.into())
            || number(message, "grade") == Some(Grade::Error.into()))
    {
        replace(message, "reason", "an admin can see why");
    }
    // The read that settles a write is not bound by its tool's roles.
    if kind == "SettlingRead" {
        message.clear_field_by_name("result");
    }
    for (_, field) in CAUSES.iter().filter(|(owner, _)| *owner == kind) {
        replace(message, field, WITHHELD);
    }
}

fn ending(message: &DynamicMessage) -> Option<Ending> {
    number(message, "ending")?.try_into().ok()
}

fn number(message: &DynamicMessage, field: &str) -> Option<i32> {
    message.get_field_by_name(field)?.as_enum_number()
}

fn replace(message: &mut DynamicMessage, field: &str, words: &str) {
    if message.has_field_by_name(field) {
        for value in message.get_field_by_name_mut(field).into_iter().flat_map(values) {
            *value = Value::String(words.to_owned());
        }
    }
}
