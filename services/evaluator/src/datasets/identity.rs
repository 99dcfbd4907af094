//! Who asks in a case, and what their conversation holds before it.

use std::collections::HashMap;

use reins_proto::role;
use reins_proto::v1::{Attachment, Caller, Case, Message, Role};
use serde_json::{Map, Value};

use crate::text::check_name;

const MAX_ROLES: usize = 64;
const MAX_ATTACHMENTS: usize = 32;
const MAX_STATE_BYTES: usize = 8 << 10;

/// The caller of a case's runs, in an experiment that `starter` has started.
pub fn caller(case: &Case, starter: &Caller) -> Caller {
    let mut caller = Caller { delegate: starter.user.clone(), ..starter.clone() };
    // The runs of a recorded case repeat its user's words, so erasing that user must find them.
    match &case.recording {
        Some(recording) => caller.user.clone_from(&recording.user),
        None if !case.user.is_empty() => caller.user.clone_from(&case.user),
        None if case.roles.is_empty() => return starter.clone(),
        None => {}
    }
    if !case.roles.is_empty() {
        caller.roles.clone_from(&case.roles);
    } else if !case.user.is_empty() {
        caller.roles = vec![role::USER.into()];
    }
    // An admin can make a key with any other role, and so gains nothing by naming it in a case.
    caller.roles.retain(|held| held != role::OPERATOR || starter.has_role(role::OPERATOR));
    caller
}

/// The members of a JSON object, with each value that is no string written as JSON. A null
/// counts as left out.
pub fn texts(object: &str) -> HashMap<String, String> {
    let members: Map<String, Value> = serde_json::from_str(object).unwrap_or_default();
    let text = |value: Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let given = members.into_iter().filter(|(_, value)| !value.is_null());
    given.map(|(name, value)| (name, text(value))).collect()
}

/// The error names the field that is wrong.
pub fn validate(case: &Case) -> Result<(), String> {
    if !case.user.is_empty() {
        check_name(&case.user).map_err(|problem| format!("user: {problem}"))?;
    }
    if case.roles.len() > MAX_ROLES {
        return Err(format!("roles: a case may have at most {MAX_ROLES}"));
    }
    case.roles.iter().try_for_each(|role| check_name(role).map_err(|it| format!("roles: {it}")))?;
    if let Some(name) = case.roles.iter().chain([&case.user]).find(|name| name.trim() != *name) {
        return Err(format!("user or roles: remove the outer spaces from {name:?}"));
    }
    for (field, object) in [("variables", &case.variables), ("state", &case.state)] {
        if !object.is_empty() && serde_json::from_str::<Map<_, _>>(object).is_err() {
            return Err(format!("{field}: must be a mapping, such as {{\"plan\": \"gold\"}}"));
        }
    }
    let state = texts(&case.state);
    let bytes: usize = state.iter().map(|(key, value)| key.len() + value.len()).sum();
    if bytes > MAX_STATE_BYTES || state.contains_key("") {
        return Err("state: may take 8 KiB, and no key may be empty".into());
    }
    if case.history.first().is_some_and(|first| first.role() != Role::User)
        || case.history.iter().any(|message| message.role() == Role::Unspecified)
    {
        return Err("history: must begin with the user, and each message needs a role".into());
    }
    let is_silent = |it: &Message| {
        it.role() != Role::Tool && it.text.trim().is_empty() && it.tool_calls.is_empty()
    };
    if case.recording.is_none() && case.history.iter().any(is_silent) {
        return Err("history: a message has no text".into());
    }
    let calls: usize = case.history.iter().map(|message| message.tool_calls.len()).sum();
    if calls != case.history.iter().filter(|message| message.role() == Role::Tool).count() {
        return Err("history: each call needs one result, from the role `tool`".into());
    }
    if case.history.iter().flat_map(|message| &message.attachments).any(|it| it.id.is_empty()) {
        return Err("history: a message cannot attach a file; give it to the case instead".into());
    }
    let is_empty = |it: &Attachment| it.id.len() + it.data.len() + it.text.len() == 0;
    if case.attachments.len() > MAX_ATTACHMENTS || case.attachments.iter().any(is_empty) {
        return Err(format!("attachments: there may be {MAX_ATTACHMENTS}, and none may be empty"));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_case_cannot_give_an_admin_the_operators_role() {
        let starter =
            Caller { user: "root".into(), roles: vec!["admin".into()], ..Default::default() };
        let case = Case {
            user: "ann".into(),
            roles: vec!["operator".into(), "gold".into()],
            ..Default::default()
        };
        let Caller { user, roles, delegate, .. } = caller(&case, &starter);
        assert_eq!((&*user, &*delegate, roles), ("ann", "root", vec!["gold".to_owned()]));
    }

    #[test]
    fn a_wrong_identity_names_its_field() {
        let said = |role: Role, text: &str| {
            vec![Message { role: role.into(), text: text.into(), ..Default::default() }]
        };
        for (case, field) in [
            (Case { roles: vec![" gold".into()], ..Default::default() }, "user or roles"),
            (Case { state: "[1]".into(), ..Default::default() }, "state"),
            (Case { history: said(Role::Assistant, "Hello"), ..Default::default() }, "history"),
            (Case { history: said(Role::User, " "), ..Default::default() }, "history"),
        ] {
            assert!(validate(&case).unwrap_err().starts_with(field), "{case:?}");
        }
        assert_eq!(texts(r#"{"a": null, "b": 2}"#), [("b".into(), "2".into())].into());
    }
}
