//! Checks the earlier messages that a caller brings, so that every model API will take them.

use std::collections::HashSet;

use reins_mesh::error::invalid;
use reins_proto::v1::{EarlierMessage, Role};
use tonic::Status;

use super::check_length;
use super::start::MAX_INPUT;
use crate::text::is_plain_name;

const MAX_MESSAGES: usize = 2000;

pub(super) fn check(history: &[EarlierMessage]) -> Result<(), Status> {
    if history.len() > MAX_MESSAGES {
        return Err(invalid("spec.history", format!("may have at most {MAX_MESSAGES} messages")));
    }
    let (mut ids, mut open) = (HashSet::new(), Vec::<&String>::new());
    for (index, message) in history.iter().enumerate() {
        let field = format!("spec.history[{index}]");
        check_length(&field, &message.text, MAX_INPUT)?;
        check_length(&field, &message.output, MAX_INPUT)?;
        check_parts(message).map_err(|problem| invalid(&field, problem))?;
        if message.role() == Role::Tool {
            let answered = open.iter().position(|id| **id == message.call_id);
            open.remove(answered.ok_or_else(|| invalid(&field, "is the result of no open call"))?);
            continue;
        }
        check_closed(&open)?;
        for call in &message.tool_calls {
            if !is_plain_name(&call.name) || !is_plain_name(&call.id) || !ids.insert(&call.id) {
                let problem = "each call needs a name and an id of its own, of 1 to 64 letters, digits, `_` and `-`";
                return Err(invalid(&field, problem));
            }
            open.push(&call.id);
        }
    }
    check_closed(&open)
}

fn check_parts(message: &EarlierMessage) -> Result<(), &'static str> {
    let (has_text, has_calls) = (!message.text.trim().is_empty(), !message.tool_calls.is_empty());
    let has_result = !message.call_id.is_empty() || !message.output.is_empty();
    let has_attachments = !message.attachments.is_empty();
    match message.role() {
        Role::Unspecified => Err("needs a `role`"),
        Role::User if has_calls || has_result || !(has_text || has_attachments) => {
            Err("a user's message needs `text` or `attachments`, and takes nothing else")
        }
        Role::Assistant if has_attachments || has_result || !(has_text || has_calls) => {
            Err("an assistant's message needs `text` or `tool_calls`, and takes nothing else")
        }
        Role::Tool if has_text || has_calls => {
            Err("a tool's message takes only `call_id`, `output` and `attachments`")
        }
        _ => Ok(()),
    }
}

fn check_closed(open: &[&String]) -> Result<(), Status> {
    let unanswered =
        |id| invalid("spec.history", format!("the call {id} is not followed by its result"));
    open.first().map_or(Ok(()), |id| Err(unanswered(id)))
}

#[cfg(test)]
mod tests {
    use reins_proto::v1::ToolCall;

    use super::*;

    fn calls(ids: &[&str]) -> EarlierMessage {
        let call =
            |id: &&str| ToolCall { id: (*id).into(), name: "find".into(), arguments: "{}".into() };
        let tool_calls = ids.iter().map(call).collect();
        EarlierMessage { role: Role::Assistant.into(), tool_calls, ..Default::default() }
    }

    fn result(id: &str) -> EarlierMessage {
        EarlierMessage { role: Role::Tool.into(), call_id: id.into(), ..Default::default() }
    }

    #[test]
    fn each_call_has_exactly_one_result_right_after_it() {
        let user =
            EarlierMessage { role: Role::User.into(), text: "Hi".into(), ..Default::default() };
        assert!(check(&[user.clone(), calls(&["a", "b"]), result("b"), result("a")]).is_ok());
        for (history, problem) in [
            (vec![calls(&["a"])], "a is not followed"),
            (vec![calls(&["a"]), user, result("a")], "a is not followed"),
            (vec![calls(&["a"]), result("a"), result("a")], "no open call"),
            (vec![calls(&["a"]), result("a"), calls(&["a"])], "an id of its own"),
            (vec![calls(&[])], "needs `text` or `tool_calls`"),
        ] {
            assert!(check(&history).unwrap_err().message().contains(problem), "{problem}");
        }
    }
}
