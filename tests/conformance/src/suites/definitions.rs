//! The resources that checks apply.

use anyhow::Result;
use reins_mesh::Service;
use serde_json::{Value, json};

use crate::answer::Answer;
use crate::session::Session;
use crate::witness::Tool;

/// `base` with the keys of `more` in place of its own.
pub fn with(mut base: Value, more: Value) -> Value {
    for (key, value) in more.as_object().into_iter().flatten() {
        base[key] = value.clone();
    }
    base
}

/// Applies resources as the gateway would. It takes an operator, since the witness has a private
/// address.
pub async fn apply(cx: &Session, resources: Value) -> Result<Answer> {
    let operator = cx.with_role("admin").with_role("operator");
    operator.call("ApplyResources", json!({"resources": resources})).await
}

/// A Tool that the witness serves, and that takes an `order`. It is a write, unless `more` says
/// otherwise.
pub fn tool(cx: &Session, name: &str, does: Tool, more: Value) -> Value {
    let order = json!({"type": "string", "description": "The order's number"});
    let schema = json!({"type": "object", "properties": {"order": order}, "required": ["order"]});
    let base = json!({
        "description": format!("The tool {name}"),
        "parameters": schema.to_string(),
        "http": {"url": cx.tools.url(does)},
    });
    json!({"name": name, "tool": with(base, more)})
}

/// Arguments for such a tool.
pub const ORDER: &str = r#"{"order":"A-17"}"#;

/// Sets up the agent `clerk`, whose scripted model calls the tool that the input names.
///
/// | Input | What it does |
/// |---|---|
/// | `look`, `pay`, `lose` | Calls a read, a write, or a write that hangs up; says the result |
/// | `loop` | Calls `look` for ever |
/// | `stall` | Takes a minute to answer |
/// | `recall` | Says what it was told before |
/// | any other | Says `heard` and the input |
pub async fn hire_clerk(cx: &Session) -> Result<()> {
    let tools = json!([
        tool(cx, "look", Tool::Echo, json!({"effect": "EFFECT_READ"})),
        tool(cx, "pay", Tool::Echo, json!({})),
        tool(
            cx,
            "lose",
            Tool::Break,
            json!({"approval": "APPROVAL_POLICY_NEVER", "timeout": "10s"})
        ),
    ]);
    apply(&cx.at(Service::ToolRegistry), tools).await?;

    let call = |name: &str| json!({"calls": [{"name": name, "arguments": ORDER}]});
    let uses = |name: &str| json!({"input": format!("^{name}$"), "replies": [call(name), {"text": "{{result}}"}]});
    let script = json!([
        uses("look"),
        uses("pay"),
        uses("lose"),
        {"input": "^loop$", "replies": [call("look")]},
        {"input": "^stall$", "replies": [{"text": "late", "delay": "60s"}]},
        {"input": "^recall$", "replies": [{"text": "{{note}} {{history}}"}]},
        {"replies": [{"text": "heard {{input}}"}]},
    ]);
    let resources = json!([model("main", script), clerk(json!({}))]);
    apply(&cx.at(Service::Runtime), resources).await.map(drop)
}

pub fn model(name: &str, script: Value) -> Value {
    json!({"name": name, "model": {"api": "MODEL_API_SCRIPTED", "script": script}})
}

pub fn clerk(more: Value) -> Value {
    let base = json!({"model": "main", "tools": ["look", "pay", "lose"]});
    json!({"name": "clerk", "agent": with(base, more)})
}

/// A request that starts a run of the clerk.
pub fn ask(input: &str) -> Value {
    json!({"spec": {"agent": "clerk", "input": input}})
}

/// Erases a user as the gateway would.
pub async fn erase(cx: &Session, user: &str) -> Result<()> {
    let admin = cx.as_user("root").with_role("admin");
    admin.until("EraseUser", json!({"user": user}), json!({"done": true})).await.map(drop)
}
