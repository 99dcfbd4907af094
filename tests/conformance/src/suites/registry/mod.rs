//! The tool registry, with the checks in the part of the runtime and of the gateway. Calls go
//! through its own executors to the witness.

mod calls;
mod catalogue;
mod policy;

use super::prelude::*;

pub const GROUPS: &[Group] =
    &[catalogue::CHECKS, policy::CHECKS, calls::CHECKS, catalogue::PINS, calls::SETTLING];

fn read() -> Value {
    json!({"effect": "EFFECT_READ"})
}

/// Defines the tool `t`.
async fn define(cx: &Session, does: Tool, more: Value) -> Result<()> {
    apply(cx, json!([tool(cx, "t", does, more)])).await.map(drop)
}

/// A call to `t` by an agent that lists it.
fn invocation(more: Value) -> Value {
    let scope = json!({"patterns": ["t"], "agent": "clerk"});
    let base = json!({"run_id": "run-1", "call_id": "call-1", "tool": "t", "arguments": ORDER, "scope": scope});
    with(base, more)
}

fn request(more: Value) -> Value {
    json!({
        "invocation": invocation(more),
        "idempotency_key": "key-1",
        "deadline": in_seconds(50),
        "dispatched": true,
    })
}

async fn call(cx: &Session, more: Value) -> Result<Answer> {
    cx.call("CallTool", request(more)).await
}

fn finished(status: &str) -> Value {
    json!({"result": {"status": format!("CALL_STATUS_{status}")}})
}
