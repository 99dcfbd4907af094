//! What a scripted model is asked, as JSON. It gets no request, so this stands in for one.

use reins_proto::v1::Role;
use serde_json::{Value, json};

use crate::{Message, Prompt};

pub(crate) fn request(prompt: &Prompt<'_>) -> serde_json::Result<Vec<u8>> {
    let tools = prompt.tools.iter().map(|tool| {
        let parameters = serde_json::from_str::<Value>(&tool.parameters).unwrap_or_default();
        json!({"name": tool.name, "description": tool.description, "parameters": parameters})
    });
    serde_json::to_vec(&json!({
        "instructions": prompt.instructions,
        "tools": Value::from_iter(tools),
        "messages": Value::from_iter(prompt.messages.iter().map(message)),
    }))
}

fn message(message: &Message) -> Value {
    let role = match message.role {
        Role::Assistant => "assistant",
        Role::Tool => "tool",
        Role::User | Role::Unspecified => "user",
    };
    let calls = (message.tool_calls.iter())
        .map(|call| json!({"id": call.id, "name": call.name, "arguments": call.arguments}));
    let fields = [
        ("role", role.into()),
        ("call_id", (*message.call_id).into()),
        ("note", message.note.text().into()),
        ("content", message.content.text().into()),
        ("attachments", message.content.attachments().iter().map(|it| &*it.id).collect()),
        ("tool_calls", calls.collect::<Value>()),
    ];
    fields.into_iter().filter(|(_, value)| value != "" && *value != json!([])).collect()
}
