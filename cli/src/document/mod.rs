//! Files that people write, read as protobuf messages and written back.
//!
//! The mapping follows the descriptors, so a new field needs no code here. It is the proto3 JSON
//! mapping made comfortable: keys as in the `.proto` file, enums as `idempotent-write`, durations
//! as `30s`, and a `(json)` field as a plain value.

mod decode;
mod encode;
mod json;
mod mcp_servers;
mod node;
mod parse;
#[cfg(test)]
pub(crate) mod reference;
pub mod resource;
mod scalar;
pub mod schema;
mod yaml;

use prost_reflect::{EnumValueDescriptor, FieldDescriptor, MessageDescriptor};

pub use decode::decode;
pub use encode::encode;
pub use node::{Data, Entry, Node};

use crate::error::BadInput;
use crate::output::descriptors;

const DURATION: &str = "google.protobuf.Duration";
const TIMESTAMP: &str = "google.protobuf.Timestamp";

/// Something wrong at one line of a file.
#[derive(Debug, Clone, PartialEq)]
pub struct Problem {
    pub line: usize,
    pub message: String,
}

impl Problem {
    pub fn new(line: usize, message: impl Into<String>) -> Self {
        Self { line, message: message.into() }
    }

    /// As compilers print it, so that editors can jump there.
    pub fn at(&self, file: &str) -> String {
        format!("{file}:{}: {}", self.line, self.message)
    }
}

/// One error for all the problems that were found, under a headline.
pub fn report(headline: &str, problems: &[String]) -> BadInput {
    const SHOWN: usize = 50;
    let mut lines = vec![headline.to_owned()];
    lines.extend(problems.iter().take(SHOWN).cloned());
    lines.extend((problems.len() > SHOWN).then(|| format!("and {} more", problems.len() - SHOWN)));
    BadInput(lines.join("\n"))
}

/// As [`report`], for problems that are all in one file.
pub fn report_in(file: &str, headline: &str, problems: &[Problem]) -> BadInput {
    report(headline, &Vec::from_iter(problems.iter().map(|problem| problem.at(file))))
}

/// The complaint about an unknown `what`, with the nearest valid one, or else all of them.
pub fn unknown(what: &str, given: &str, valid: &[impl AsRef<str>]) -> String {
    let valid: Vec<&str> = valid.iter().map(AsRef::as_ref).collect();
    let given = crate::output::line(given, 60);
    let likeness = |name: &str| strsim::jaro_winkler(&fold(&given), &fold(name));
    match valid.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
        Some(name) if likeness(name) > 0.7 => {
            format!("unknown {what} `{given}`; did you mean `{name}`?")
        }
        _ => format!("unknown {what} `{given}`; expected one of: {:.2000}", valid.join(", ")),
    }
}

/// A name without the case and the separators that people vary.
fn fold(name: &str) -> String {
    name.trim().to_lowercase().replace(['_', '-'], "")
}

fn descriptor_of<M: prost::Name>() -> MessageDescriptor {
    descriptors().get_message_by_name(&M::full_name()).expect("the message is in reins.v1")
}

/// Whether the field is a string that holds JSON text.
fn holds_json(field: &FieldDescriptor) -> bool {
    let option = descriptors().get_extension_by_name("reins.v1.json");
    option.is_some_and(|json| field.options().get_extension(&json).as_bool() == Some(true))
}

/// `EFFECT_IDEMPOTENT_WRITE` as a file spells it: `idempotent-write`.
fn word_of(value: &EnumValueDescriptor) -> String {
    let prefix = value.parent_enum().default_value().name().trim_end_matches("UNSPECIFIED").len();
    value.name().get(prefix..).unwrap_or(value.name()).to_lowercase().replace('_', "-")
}
