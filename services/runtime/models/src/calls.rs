//! Makes the calls of a whole reply into what the model meant, on any API.

use std::collections::{HashMap, HashSet};
use std::iter;

use reins_proto::v1::ToolCall;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::{Prompt, json};

const MAX_ID_BYTES: usize = 128;

pub(crate) fn complete(calls: &mut Vec<ToolCall>, prompt: &Prompt<'_>) {
    for call in calls.iter_mut() {
        normalize(call);
        decode_members(call, prompt);
    }
    while let Some(position) = find_repeat(calls) {
        calls.remove(position);
    }
    let mut ids = HashSet::new();
    for call in calls {
        let usable = (1..=MAX_ID_BYTES).contains(&call.id.len())
            && call.id.bytes().all(|byte| byte.is_ascii_graphic())
            && !prompt
                .messages
                .iter()
                .flat_map(|message| &*message.tool_calls)
                .any(|c| c.id == call.id);
        if !usable || !ids.insert(call.id.clone()) {
            call.id = "call_".into();
            call.id.extend(iter::repeat_with(fastrand::alphanumeric).take(24));
        }
    }
}

/// A call that the server has sent again under the same id, with its arguments or without any.
/// It must not run twice.
pub(crate) fn find_repeat(calls: &[ToolCall]) -> Option<usize> {
    // Parsing rounds long numbers, so their digits are compared too.
    let meaning = |call: &ToolCall| {
        let digits = String::from_iter(call.arguments.matches(char::is_numeric));
        serde_json::from_str::<Value>(&call.arguments).ok().map(|parsed| (parsed, digits))
    };
    let repeats = |call: &ToolCall, earlier: &ToolCall| {
        (!call.id.is_empty() && (&call.id, &call.name) == (&earlier.id, &earlier.name))
            && (matches!(call.arguments.trim(), "" | "{}")
                || meaning(call).is_some_and(|it| Some(it) == meaning(earlier)))
    };
    (1..calls.len()).find(|&at| calls[..at].iter().any(|earlier| repeats(&calls[at], earlier)))
}

/// Servers of gpt-oss can leave the next control token on the name. Others leave out the arguments
/// where a tool takes none, or encode them twice.
fn normalize(call: &mut ToolCall) {
    call.name.truncate(call.name.find("<|").unwrap_or(call.name.len()));
    if matches!(call.arguments.trim(), "" | "null" | r#""""#) {
        call.arguments = "{}".into();
    } else if let Ok(inner) = serde_json::from_str::<String>(&call.arguments)
        && json::object(&inner).is_some()
    {
        call.arguments = inner;
    }
}

/// Some models write a list or an object as a string of JSON, and do so again when told of it. It
/// is decoded where the schema wants exactly that type. The rest of the text is not touched.
fn decode_members(call: &mut ToolCall, prompt: &Prompt<'_>) {
    let text = &call.arguments;
    if !text.contains("\"[") && !text.contains("\"{") {
        return;
    }
    let Some(tool) = prompt.tools.iter().find(|tool| tool.name == call.name) else { return };
    let schema: Value = serde_json::from_str(&tool.parameters).unwrap_or_default();
    let members: HashMap<String, &RawValue> = serde_json::from_str(text).unwrap_or_default();
    let mut changes = Vec::from_iter(members.iter().filter_map(|(name, written)| {
        let inner: String = serde_json::from_str(written.get()).ok()?;
        let kind = match serde_json::from_str(&inner).ok()? {
            Value::Array(_) => "array",
            Value::Object(_) => "object",
            _ => return None,
        };
        let start = written.get().as_ptr().addr() - text.as_ptr().addr();
        (schema["properties"][name]["type"] == kind)
            .then_some((start..start + written.get().len(), inner))
    }));
    changes.sort_by_key(|(range, _)| range.start);
    for (range, inner) in changes.into_iter().rev() {
        call.arguments.replace_range(range, &inner);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repeat_that_is_written_differently_is_dropped() {
        let call = |name: &str, arguments: &str| ToolCall {
            id: "c".into(),
            name: name.into(),
            arguments: arguments.into(),
        };
        let first = call("pay", r#"{"sum":1}"#);
        for repeat in [call("pay<|call|>", r#"{"sum":1}"#), call("pay", r#""{\"sum\":1}""#)] {
            let mut calls = vec![first.clone(), repeat];
            complete(&mut calls, &Prompt::default());
            assert_eq!(calls, std::slice::from_ref(&first));
        }
    }
}
