//! A tool executor, with the checks in the part of the registry.

mod command;
mod http;
mod mcp;

use super::prelude::*;

pub const GROUPS: &[Group] = &[OWN, http::CHECKS, command::CHECKS, mcp::CHECKS];

/// None of these calls a tool that the executor implements, since that could have real effects.
const OWN: Group = Group::required(
    "own tools",
    checks![
        each_has_a_name_of_its_own_and_a_schema,
        a_tool_that_it_lacks_is_an_error,
        a_call_without_a_deadline_is_invalid,
    ],
);

/// A request to perform a write.
fn order(cx: &Session, more: Value) -> Value {
    let base = json!({
        "name": "conformance_probe",
        "arguments": ORDER,
        "idempotency_key": "key-1",
        "deadline": in_seconds(50),
        "tenant": cx.caller.tenant,
        "user": cx.caller.user,
        "roles": ["user", "finance"],
        "run_id": "run-1",
        "effect": "EFFECT_WRITE",
        "applied_by_operator": true,
    });
    with(base, more)
}

async fn execute(cx: &Session, more: Value) -> Result<Answer> {
    cx.call("ExecuteTool", order(cx, more)).await
}

async fn each_has_a_name_of_its_own_and_a_schema(cx: Session) -> Result<()> {
    let described = cx.call("DescribeTools", json!({"tenant": cx.caller.tenant})).await?;
    let mut names = std::collections::HashSet::new();
    for tool in described.items("tools") {
        let name = tool.text("name")?;
        tool.text("tool.description")?;
        let schema = serde_json::from_str(&tool.text("tool.parameters")?);
        let schema = schema.with_context(|| format!("the parameters of `{name}` are not JSON"))?;
        Answer::new(&format!("the schema of `{name}`"), schema).has(json!({"type": "object"}))?;
        ensure!(names.insert(name.clone()), "two tools are named `{name}`");
    }
    Ok(())
}

async fn a_tool_that_it_lacks_is_an_error(cx: Session) -> Result<()> {
    execute(&cx, json!({})).await?.text("error").map(drop)
}

async fn a_call_without_a_deadline_is_invalid(cx: Session) -> Result<()> {
    let request = order(&cx, json!({"deadline": null}));
    cx.refuses("ExecuteTool", request, Code::InvalidArgument).await.map(drop)
}
