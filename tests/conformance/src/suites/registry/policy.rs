//! Whether a call may run. `CallTool` must decide for itself, whatever `AuthorizeCall` said.

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use ring::digest::{SHA256, digest};

use super::*;

pub const CHECKS: Group = Group::required(
    "policy",
    checks![
        authorizing_a_call_does_not_run_it,
        arguments_that_break_the_schema_are_invalid,
        a_tool_that_the_agent_does_not_list_is_denied,
        a_caller_without_the_role_is_denied,
        a_rule_denies_and_so_does_one_that_cannot_be_evaluated,
        an_approval_covers_one_call_one_version_and_those_exact_arguments,
        untrusted_content_makes_a_tool_ask,
        a_write_that_was_not_journalled_is_not_started,
    ],
);

/// Expects both methods to refuse a call with `status`, and the tool to hear nothing of it.
async fn is_refused(cx: &Session, more: Value, status: &str) -> Result<()> {
    let verdict = cx.call("AuthorizeCall", json!({"invocation": invocation(more.clone())})).await?;
    verdict.has(json!({"refused": finished(status)["result"]}))?;
    call(cx, more).await?.has(finished(status))?;
    cx.tools.requests().has(json!([])).map(drop)
}

async fn authorizing_a_call_does_not_run_it(cx: Session) -> Result<()> {
    define(&cx, Tool::Echo, read()).await?;
    let verdict = cx.call("AuthorizeCall", json!({"invocation": invocation(json!({}))})).await?;
    verdict.has(json!({"allowed": {"name": "t", "version": 1, "effect": "EFFECT_READ"}}))?;
    cx.tools.requests().has(json!([])).map(drop)
}

async fn arguments_that_break_the_schema_are_invalid(cx: Session) -> Result<()> {
    define(&cx, Tool::Echo, read()).await?;
    for arguments in ["{}", r#"{"order": 17}"#, r#"{"order": "#] {
        is_refused(&cx, json!({"arguments": arguments}), "INVALID").await.context(arguments)?;
    }
    Ok(())
}

async fn a_tool_that_the_agent_does_not_list_is_denied(cx: Session) -> Result<()> {
    define(&cx, Tool::Echo, read()).await?;
    is_refused(&cx, json!({"scope": {"patterns": ["other"]}}), "DENIED").await
}

async fn a_caller_without_the_role_is_denied(cx: Session) -> Result<()> {
    define(&cx, Tool::Echo, with(read(), json!({"roles": ["finance"]}))).await?;
    is_refused(&cx, json!({}), "DENIED").await?;
    call(&cx.with_role("finance"), json!({})).await?.has(finished("SUCCEEDED")).map(drop)
}

async fn a_rule_denies_and_so_does_one_that_cannot_be_evaluated(cx: Session) -> Result<()> {
    let rules = json!([
        {"when": "args.order == 'A-17'", "action": "TOOL_RULE_ACTION_DENY"},
        {"when": "args.order == 'B-1' || args.order > 5", "action": "TOOL_RULE_ACTION_ALLOW"},
    ]);
    define(&cx, Tool::Echo, with(read(), json!({"rules": rules}))).await?;
    is_refused(&cx, json!({}), "DENIED").await?;
    is_refused(&cx, json!({"arguments": r#"{"order":"C-3"}"#}), "DENIED").await?;
    call(&cx, json!({"arguments": r#"{"order":"B-1"}"#}))
        .await?
        .has(finished("SUCCEEDED"))
        .map(drop)
}

async fn an_approval_covers_one_call_one_version_and_those_exact_arguments(
    cx: Session,
) -> Result<()> {
    define(&cx, Tool::Echo, json!({})).await?;
    let digest = BASE64.encode(digest(&SHA256, ORDER.as_bytes()));
    let approval = json!({"call_id": "call-1", "tool_version": 1, "arguments_digest": digest});
    for (case, more) in [
        ("without an approval", json!({})),
        ("for another call", json!({"approval": approval, "call_id": "call-2"})),
        ("with other arguments", json!({"approval": approval, "arguments": r#"{"order":"B"}"#})),
        (
            "for another version",
            json!({"approval": with(approval.clone(), json!({"tool_version": 2}))}),
        ),
    ] {
        let needed = json!({"approval_needed": {"tool": "t", "tool_version": 1}});
        call(&cx, more).await?.has(needed).context(case)?;
    }
    call(&cx, json!({"approval": approval})).await?.has(finished("SUCCEEDED"))?;
    cx.tools.requests().has(json!([{"body": ORDER}])).map(drop)
}

async fn untrusted_content_makes_a_tool_ask(cx: Session) -> Result<()> {
    define(&cx, Tool::Echo, json!({"approval": "APPROVAL_POLICY_IF_UNTRUSTED"})).await?;
    call(&cx, json!({"untrusted": true})).await?.has(json!({"approval_needed": {}}))?;
    cx.tools.requests().has(json!([]))?;
    call(&cx, json!({})).await?.has(finished("SUCCEEDED")).map(drop)
}

async fn a_write_that_was_not_journalled_is_not_started(cx: Session) -> Result<()> {
    define(&cx, Tool::Echo, json!({"approval": "APPROVAL_POLICY_NEVER"})).await?;
    let outcome =
        cx.call("CallTool", with(request(json!({})), json!({"dispatched": false}))).await?;
    cx.tools.requests().has(json!([]))?;
    outcome.text("not_started").map(drop)
}
