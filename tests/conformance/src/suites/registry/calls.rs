//! What becomes of a call that is allowed.

use super::*;

pub const CHECKS: Group = Group::required(
    "calls",
    checks![
        a_call_may_outlast_many_pings,
        the_tool_gets_the_key_and_the_caller_and_its_output_is_untrusted,
        a_tool_that_cannot_be_reached_is_not_started,
        a_write_whose_answer_is_lost_is_unknown_and_is_not_sent_again,
        no_call_starts_after_its_deadline,
        a_canned_result_stands_in_for_the_tool,
        a_secret_reaches_the_tool_and_not_the_result,
        results_are_filtered_by_the_rules_that_the_caller_names,
        no_tool_runs_under_rules_that_are_unknown,
    ],
);

pub const SETTLING: Group = Group::optional("settle", checks![a_write_is_settled_by_its_own_read]);

fn write() -> Value {
    json!({"approval": "APPROVAL_POLICY_NEVER"})
}

async fn a_call_may_outlast_many_pings(cx: Session) -> Result<()> {
    define(&cx, Tool::Slow, read()).await?;
    call(&cx, json!({})).await?.has(finished("SUCCEEDED")).map(drop)
}

async fn the_tool_gets_the_key_and_the_caller_and_its_output_is_untrusted(
    cx: Session,
) -> Result<()> {
    define(&cx, Tool::Echo, write()).await?;
    call(&cx, json!({})).await?.has(json!({"result": {"output": ORDER, "untrusted": true}}))?;
    let headers = json!({
        "idempotency-key": "key-1",
        "x-reins-tenant": cx.caller.tenant,
        "x-reins-user": cx.caller.user,
    });
    cx.tools.requests().has(json!([{"headers": headers}])).map(drop)
}

async fn a_tool_that_cannot_be_reached_is_not_started(cx: Session) -> Result<()> {
    define(&cx, Tool::Echo, with(write(), json!({"http": {"url": cx.tools.dead_url()}}))).await?;
    call(&cx, json!({})).await?.text("not_started").map(drop)
}

async fn a_write_whose_answer_is_lost_is_unknown_and_is_not_sent_again(cx: Session) -> Result<()> {
    define(&cx, Tool::Break, write()).await?;
    let outcome = call(&cx, json!({})).await?;
    cx.tools.requests().has(json!([{}]))?;
    outcome.text("unknown").map(drop)
}

async fn no_call_starts_after_its_deadline(cx: Session) -> Result<()> {
    define(&cx, Tool::Echo, write()).await?;
    let late = with(request(json!({})), json!({"deadline": in_seconds(-5)}));
    let outcome = cx.call("CallTool", late).await?;
    cx.tools.requests().has(json!([]))?;
    outcome.text("not_started").map(drop)
}

async fn a_canned_result_stands_in_for_the_tool(cx: Session) -> Result<()> {
    define(&cx, Tool::Echo, write()).await?;
    let canned = json!({"status": "CALL_STATUS_SUCCEEDED", "output": "as recorded"});
    let outcome = cx.call("CallTool", with(request(json!({})), json!({"canned": canned}))).await?;
    outcome.has(json!({"result": canned}))?;
    cx.tools.requests().has(json!([])).map(drop)
}

async fn a_secret_reaches_the_tool_and_not_the_result(cx: Session) -> Result<()> {
    // The tool echoes its arguments, and so the secret.
    let secret = json!({"name": "crm", "hosts": [cx.tools.address.to_string()], "value": "A-17"});
    cx.with_role("admin").call("SetSecret", secret).await?;
    let http = json!({"http": {"url": cx.tools.url(Tool::Echo), "secret": "crm"}});
    define(&cx, Tool::Echo, with(read(), http)).await?;
    call(&cx, json!({})).await?.has(finished("SUCCEEDED"))?.omits("A-17")?;
    cx.tools.requests().has(json!([{"headers": {"authorization": "Bearer A-17"}}])).map(drop)
}

async fn results_are_filtered_by_the_rules_that_the_caller_names(mut cx: Session) -> Result<()> {
    define(&cx, Tool::Echo, read()).await?;
    let rule = json!({"name": "orders", "pattern": "A-[0-9]{2}", "action": "FILTER_ACTION_REDACT"});
    let rules = json!({"version": "v1", "rules": {"policies": [{"rules": [rule]}]}});
    for _ in 0..2 {
        cx.call("PutFilterRules", rules.clone()).await?;
    }
    cx.caller.filter_version = "v1".into();
    let hits = json!([{"rule": "orders", "action": "FILTER_ACTION_REDACT"}]);
    call(&cx, json!({})).await?.has(json!({"result": {"filter_hits": hits}}))?.omits("A-17")
}

async fn no_tool_runs_under_rules_that_are_unknown(mut cx: Session) -> Result<()> {
    define(&cx, Tool::Echo, read()).await?;
    cx.caller.filter_version = "never-stored".into();
    let outcome = call(&cx, json!({})).await?;
    cx.tools.requests().has(json!([]))?;
    outcome.has(finished("FAILED")).map(drop)
}

async fn a_write_is_settled_by_its_own_read(cx: Session) -> Result<()> {
    let asked = |key| json!({"invocation": invocation(json!({})), "idempotency_key": key});
    // A registry that lacks the RPC would refuse the definition in some other way.
    cx.call("SettleCall", asked("key-1"))
        .await?
        .has(json!({"read": {"finding": "FINDING_UNCLEAR"}}))?;
    let settle = json!({"settle": {
        "tool": "find",
        "arguments": r#"{"order": "{{idempotency_key}}"}"#,
        "happened": "result.order == 'key-1'",
        "not_happened": "result.order == 'key-2'",
    }});
    apply(&cx, json!([tool(&cx, "find", Tool::Echo, read()), tool(&cx, "t", Tool::Break, settle)]))
        .await?;
    for (key, finding) in [("key-1", "HAPPENED"), ("key-2", "NOT_HAPPENED"), ("key-3", "UNCLEAR")] {
        let read = json!({"tool": "find", "finding": format!("FINDING_{finding}")});
        cx.call("SettleCall", asked(key)).await?.has(json!({"read": read}))?;
    }
    Ok(())
}
