//! The input filter. It has finished before the backend hears of the request.

use std::collections::HashSet;
use std::sync::LazyLock;

use prost_reflect::{DynamicMessage, FieldDescriptor, MapKey, Value};
use reins_filter::{Rules, UNAVAILABLE};
use reins_mesh::error;
use reins_proto::v1::{FilterException, FilterStage};
use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};

use super::{Verdict, apply, exception, fields_with_option};
use crate::audit::Record;
use crate::limits::check_json_depth;
use crate::message::{text_at, values};

const RUN_INPUT: &str = "reins.v1.RunSpec.input";

/// The fields that hold JSON text.
static JSON: LazyLock<HashSet<String>> = LazyLock::new(|| {
    fields_with_option("reins.v1.json").map(|(field, _)| field.full_name().to_owned()).collect()
});

/// Redacts a request in place, or refuses it.
pub(crate) async fn input(
    request: &mut DynamicMessage,
    rules: &Rules,
    agent: Option<&str>,
    record: &mut Record,
) -> Result<(), Status> {
    let calls_tool = text_at(request, &["spec", "tool"]).is_some();
    let mut found = Found { calls_tool, ..Found::default() };
    collect(request, "", false, &mut found)?;
    let Found { texts, mut keys, results, .. } = found;
    // A result that is blocked still completes its call, with a marker in place of its text.
    if !results.is_empty() {
        apply(rules.select(FilterStage::ToolResult, agent), results, record).await;
    }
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
    /// Whether the run's input is a tool's arguments.
    calls_tool: bool,
    texts: Vec<(String, &'a mut String)>,
    /// The results of the caller's own tools.
    results: Vec<&'a mut String>,
    /// Copies of the keys of maps.
    keys: Vec<(String, String)>,
}

/// Finds the texts to filter, and on the way checks the depth of any JSON. An exception for a field
/// holds for all that is within it.
fn collect<'a>(
    message: &'a mut DynamicMessage,
    prefix: &str,
    is_exempt: bool,
    found: &mut Found<'a>,
) -> Result<(), Status> {
    for (field, value) in message.fields_mut() {
        let name = field.full_name();
        let is_exempt = is_exempt || exception(&field).is_some();
        if let Some(map) = value.as_map()
            && !is_exempt
        {
            let keys = map.keys().filter_map(MapKey::as_str);
            found.keys.extend(keys.map(|key| (path(prefix, &field, 0), key.to_owned())));
        }
        for (index, value) in values(value).enumerate() {
            let path = || path(prefix, &field, index);
            match value {
                Value::Message(inner) => collect(inner, &(path() + "."), is_exempt, found)?,
                Value::String(text) => {
                    if JSON.contains(name) || (found.calls_tool && name == RUN_INPUT) {
                        check_json_depth(&path(), text)?;
                    }
                    if exception(&field) == Some(FilterException::ToolResult) {
                        found.results.push(text);
                    } else if !is_exempt {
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
    use std::collections::BTreeSet;

    use prost_reflect::{Kind, MessageDescriptor};

    use super::*;

    /// The strings of the public requests that the input filter reads.
    fn filtered(message: &MessageDescriptor, found: &mut BTreeSet<String>) {
        for field in message.fields().filter(|field| exception(field).is_none()) {
            let name = field.full_name().trim_start_matches("reins.v1.").to_owned();
            match field.kind() {
                Kind::Message(inner) if !field.is_map() => filtered(&inner, found),
                Kind::Message(_) | Kind::String => drop(found.insert(name)),
                _ => {}
            }
        }
    }

    /// A new field shows up here, so that its author decides whether it may be redacted.
    #[test]
    fn the_filtered_fields_are_those_whose_text_a_model_may_read() {
        let mut found = BTreeSet::new();
        for service in crate::methods::services() {
            let service = reins_contract::DESCRIPTORS.get_service_by_name(&service).unwrap();
            service.methods().for_each(|method| filtered(&method.input(), &mut found));
        }
        let expected = [
            "AddReplyRequest.author",
            "AddReplyRequest.text",
            "Attachment.name",
            "Attachment.text",
            "ClientTool.description",
            "ClientTool.parameters",
            "CompleteCallRequest.answer",
            "DecideCallRequest.comment",
            "Document.text",
            "EarlierMessage.text",
            "Feedback.comment",
            "ForkRunRequest.input",
            "Memory.source",
            "Memory.speaker",
            "Memory.text",
            "ResolveCallRequest.output",
            "RunSpec.input",
            "RunSpec.instructions",
            "RunSpec.output_schema",
            "SendMessageRequest.text",
            "ToolCall.arguments",
            "ToolCall.name",
            "UpdateConversationStateRequest.values",
        ];
        assert_eq!(Vec::from_iter(found), expected);
        assert!(JSON.contains("reins.v1.Tool.parameters"));
    }
}
