//! The input filter. It has finished before the backend hears of the request.

use std::collections::HashSet;
use std::sync::LazyLock;

use prost_reflect::{DynamicMessage, FieldDescriptor, MapKey, Value};
use reins_filter::{Rules, UNAVAILABLE};
use reins_mesh::error;
use reins_proto::v1::FilterStage;
use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};

use super::{Verdict, apply, text_at, values};
use crate::api::DESCRIPTORS;
use crate::audit::Record;
use crate::limits::check_json_depth;

const RUN_INPUT: &str = "reins.v1.RunSpec.input";

/// The fields whose text a model may come to read.
const FILTERED: &[&str] = &[
    RUN_INPUT,
    "reins.v1.DecideCallRequest.comment",
    "reins.v1.ResolveCallRequest.output",
    "reins.v1.Feedback.comment",
    "reins.v1.Memory.text",
    "reins.v1.Memory.speaker",
    "reins.v1.Memory.source",
    "reins.v1.UpdateConversationStateRequest.values",
];

/// The fields with the option `(json)`.
static JSON: LazyLock<HashSet<String>> = LazyLock::new(|| {
    let option = DESCRIPTORS.get_extension_by_name("reins.v1.json").expect("the option exists");
    let fields =
        DESCRIPTORS.all_messages().flat_map(|message| message.fields().collect::<Vec<_>>());
    let marked = fields.filter(|field| field.options().has_extension(&option));
    marked.map(|field| field.full_name().to_owned()).collect()
});

/// Redacts a request in place, or refuses it.
pub(crate) async fn input(
    request: &mut DynamicMessage,
    rules: &Rules,
    agent: Option<&str>,
    record: &mut Record,
) -> Result<(), Status> {
    let calls_tool = text_at(request, &["spec", "tool"]).is_some();
    let mut found = Found::default();
    collect(request, "", calls_tool, &mut found)?;
    let Found { texts, mut keys } = found;
    // A tool is never called with arguments other than those that were asked for, and keys that
    // were redacted could no longer be told apart.
    let redactable = if calls_tool { 0 } else { texts.len() };
    let mut texts: Vec<(String, &mut String)> = texts;
    texts.extend(keys.iter_mut().map(|(path, key)| (path.clone(), key)));
    let (paths, texts): (Vec<_>, _) = texts.into_iter().unzip();
    let verdicts = apply(rules.select(FilterStage::Input, agent), texts, record).await;
    for (index, (path, verdict)) in paths.iter().zip(verdicts).enumerate() {
        match verdict {
            Verdict::Blocked(rule) | Verdict::Redacted(rule) if rule.ends_with(UNAVAILABLE) => {
                let rule = rule.trim_end_matches(UNAVAILABLE);
                let message =
                    format!("the classifier of the rule `{rule}` is down; try again later");
                return Err(error::status(Code::Unavailable, "CLASSIFIER_UNAVAILABLE", message));
            }
            Verdict::Blocked(rule) => return Err(blocked(path, &rule)),
            Verdict::Redacted(rule) if index >= redactable => return Err(blocked(path, &rule)),
            Verdict::Passed | Verdict::Redacted(_) => {}
        }
    }
    Ok(())
}

/// What a request has to be filtered, each with its path.
#[derive(Default)]
struct Found<'a> {
    texts: Vec<(String, &'a mut String)>,
    /// Copies of the keys of maps.
    keys: Vec<(String, String)>,
}

/// Finds the texts to filter, and on the way checks the depth of any JSON.
fn collect<'a>(
    message: &'a mut DynamicMessage,
    prefix: &str,
    calls_tool: bool,
    found: &mut Found<'a>,
) -> Result<(), Status> {
    for (field, value) in message.fields_mut() {
        let name = field.full_name();
        if let Some(map) = value.as_map().filter(|_| FILTERED.contains(&name)) {
            let keys = map.keys().filter_map(MapKey::as_str);
            found.keys.extend(keys.map(|key| (path(prefix, &field, 0), key.to_owned())));
        }
        for (index, value) in values(value).enumerate() {
            let path = || path(prefix, &field, index);
            match value {
                Value::Message(inner) => collect(inner, &(path() + "."), calls_tool, found)?,
                Value::String(text) => {
                    if JSON.contains(name) || (calls_tool && name == RUN_INPUT) {
                        check_json_depth(&path(), text)?;
                    }
                    if FILTERED.contains(&name) {
                        found.texts.push((path(), text));
                    }
                }
                _ => {}
            }
        }
    }
    Ok(())
}

fn path(prefix: &str, field: &FieldDescriptor, index: usize) -> String {
    let name = field.name();
    if field.is_list() { format!("{prefix}{name}[{index}]") } else { format!("{prefix}{name}") }
}

fn blocked(path: &str, rule: &str) -> Status {
    let problem = format!("blocked by the filter rule `{rule}`; remove what it matches");
    let about = [("rule".to_owned(), rule.to_owned())];
    let mut details = ErrorDetails::with_error_info("INPUT_BLOCKED", error::DOMAIN, about);
    details.add_bad_request_violation(path, &problem);
    Status::with_error_details(Code::InvalidArgument, format!("{path}: {problem}"), details)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_filtered_fields_exist() {
        for (message, field) in FILTERED.iter().filter_map(|name| name.rsplit_once('.')) {
            let message = DESCRIPTORS.get_message_by_name(message).unwrap();
            assert!(message.get_field_by_name(field).is_some(), "{field}");
        }
        assert!(JSON.contains("reins.v1.Tool.parameters"));
    }
}
