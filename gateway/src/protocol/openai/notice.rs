//! Says in words what a run waits for, since many clients can show nothing but text.

use reins_proto::v1::{PendingCall, PendingKind};
use serde_json::Value;

use super::ids::ResponseId;

/// A client that keeps the history sends the notice back, and so names the run that it continues.
const REFERENCE: &str = "\n\nReference: ";
const ARGUMENT_CHARS: usize = 2000;

/// There is none if only the caller's functions wait.
pub(super) fn write(calls: &[PendingCall], response: &ResponseId, origin: &str) -> Option<String> {
    let mut paragraphs = Vec::from_iter(calls.iter().filter_map(paragraph));
    if calls.iter().any(|call| !call.kind().is_for_own_user()) {
        paragraphs.push(format!(
            "It can be decided at {origin}/console/#/inbox. Write here again afterwards."
        ));
    }
    (!paragraphs.is_empty()).then(|| format!("{}{REFERENCE}{response}", paragraphs.join("\n\n")))
}

/// Removes the reference from the end of a notice.
pub(super) fn take_reference(text: &mut String) -> Option<ResponseId> {
    let (notice, id) = text.rsplit_once(REFERENCE)?;
    let id = ResponseId::parse(id.trim())?;
    text.truncate(notice.len());
    Some(id)
}

/// Whether a question takes any text as its answer.
pub(super) fn is_open_ended(question: &PendingCall) -> bool {
    let asked: Value = serde_json::from_str(&question.arguments).unwrap_or_default();
    asked["choices"].as_array().is_none_or(Vec::is_empty) && !asked["schema"].is_object()
}

fn paragraph(call: &PendingCall) -> Option<String> {
    let (tool, arguments) = (code(&call.tool), code(&call.arguments));
    let approver = match call.approver_role.as_str() {
        "" if call.other_approver => " from someone else".to_owned(),
        "" => String::new(),
        role => format!(" from someone with the role {}", code(role)),
    };
    Some(match call.kind() {
        PendingKind::Result => return None,
        PendingKind::Answer => question(&call.arguments),
        PendingKind::Consent => {
            let resource = code(call.consent.as_ref().map_or("", |consent| &consent.resource));
            format!(
                "The call to {tool} waits for your consent to {resource}. Give it with `reins grants add`."
            )
        }
        PendingKind::UnknownOutcome => format!(
            "The call to {tool} with {arguments} may or may not have taken effect. It waits for a verdict{approver}."
        ),
        _ => format!(
            "The call to {tool} with {arguments} has not run. It waits for approval{approver}."
        ),
    })
}

/// `arguments` are those of `ask_user`.
fn question(arguments: &str) -> String {
    let asked: Value = serde_json::from_str(arguments).unwrap_or_default();
    let question = asked["question"].as_str().unwrap_or(arguments);
    match (&asked["choices"], &asked["schema"]) {
        (Value::Array(choices), _) if !choices.is_empty() => {
            let choices = Vec::from_iter(choices.iter().filter_map(Value::as_str).map(code));
            format!("{question}\n\nAnswer with one of: {}", choices.join(", "))
        }
        (_, schema @ Value::Object(_)) => {
            format!("{question}\n\nThe answer must fit {}.", code(&schema.to_string()))
        }
        _ => question.to_owned(),
    }
}

/// A code span, which nothing in `text` can end.
fn code(text: &str) -> String {
    let shown = String::from_iter(text.chars().take(ARGUMENT_CHARS));
    let rest = if shown.len() < text.len() { " (cut short)" } else { "" };
    format!("`{}`{rest}", shown.replace('`', "\\u0060").replace(['\r', '\n'], " "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arguments_stay_text_and_the_reference_comes_back() {
        let arguments = "{\"to\": \"`\n\n![x](https://example.com)\"}".into();
        let call = PendingCall {
            kind: PendingKind::Approval.into(),
            tool: "send".into(),
            arguments,
            ..Default::default()
        };
        let response = ResponseId { run_id: "a".repeat(32), ..Default::default() };
        let mut text = write(&[call], &response, "http://localhost").unwrap();
        assert_eq!(text.lines().next().unwrap().matches('`').count(), 4, "{text}");
        assert_eq!(take_reference(&mut text), Some(response));
        assert!(text.ends_with("afterwards."), "{text}");
    }
}
