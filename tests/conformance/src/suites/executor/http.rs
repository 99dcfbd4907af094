//! HTTP tools, and with them the outcomes on which "at most once" rests.

use super::*;

pub const CHECKS: Group = Group::optional(
    "http",
    checks![
        a_call_may_outlast_many_pings,
        the_tool_gets_the_arguments_the_key_and_the_caller,
        a_definition_cannot_speak_for_another_user,
        a_get_or_a_delete_has_no_body,
        a_refusal_is_an_error_with_its_text,
        a_write_that_gets_a_server_error_is_unknown_unless_the_tool_rules_that_out,
        a_tool_that_cannot_be_reached_is_not_started,
        a_write_whose_answer_is_lost_is_unknown_and_is_not_sent_again,
        no_call_starts_after_its_deadline,
        a_call_is_stopped_at_its_deadline,
        cancelling_the_rpc_stops_the_call,
        long_output_is_cut_and_marked,
    ],
);

fn post(cx: &Session, tool: Tool) -> Value {
    json!({"http": {"method": "POST", "url": cx.tools.url(tool)}})
}

async fn a_call_may_outlast_many_pings(cx: Session) -> Result<()> {
    execute(&cx, post(&cx, Tool::Slow)).await?.has(json!({"output": ORDER})).map(drop)
}

async fn the_tool_gets_the_arguments_the_key_and_the_caller(cx: Session) -> Result<()> {
    let arguments = r#"{"z": 1.10, "a": "张三"}"#;
    let mut call = with(post(&cx, Tool::Echo), json!({"arguments": arguments}));
    call["http"]["headers"] = json!({"authorization": "Bearer sesame"});
    execute(&cx, call).await?.has(json!({"output": arguments, "truncated": false}))?;
    let headers = json!({
        "content-type": "application/json",
        "authorization": "Bearer sesame",
        "idempotency-key": "key-1",
        "x-reins-tenant": cx.caller.tenant,
        "x-reins-user": cx.caller.user,
        "x-reins-roles": "user,finance",
        "x-reins-run-id": "run-1",
    });
    let expected = json!([{"method": "POST", "body": arguments, "headers": headers}]);
    cx.tools.requests().has(expected).map(drop)
}

async fn a_definition_cannot_speak_for_another_user(cx: Session) -> Result<()> {
    let mut call = post(&cx, Tool::Echo);
    call["http"]["headers"] = json!({"X-Reins-User": "root"});
    execute(&cx, call).await?;
    cx.tools.requests().has(json!([{"headers": {"x-reins-user": cx.caller.user}}])).map(drop)
}

async fn a_get_or_a_delete_has_no_body(cx: Session) -> Result<()> {
    for method in ["GET", "DELETE"] {
        execute(&cx, json!({"http": {"method": method, "url": cx.tools.url(Tool::Echo)}})).await?;
    }
    let expected = json!([{"method": "GET", "body": ""}, {"method": "DELETE", "body": ""}]);
    cx.tools.requests().has(expected).map(drop)
}

async fn a_write_that_gets_a_server_error_is_unknown_unless_the_tool_rules_that_out(
    cx: Session,
) -> Result<()> {
    execute(&cx, post(&cx, Tool::Crash)).await?.text("unknown")?;
    let declared = with(post(&cx, Tool::Crash), json!({"no_effect_statuses": [500]}));
    execute(&cx, declared).await?.text("error").map(drop)
}

async fn a_refusal_is_an_error_with_its_text(cx: Session) -> Result<()> {
    let outcome = execute(&cx, post(&cx, Tool::Refuse)).await?;
    outcome.text("error")?;
    outcome.mentions("no such order")
}

async fn a_tool_that_cannot_be_reached_is_not_started(cx: Session) -> Result<()> {
    let call = json!({"http": {"method": "POST", "url": cx.tools.dead_url() + "?key=sesame"}});
    let outcome = execute(&cx, call).await?;
    outcome.text("not_started")?;
    outcome.omits("sesame")
}

async fn a_write_whose_answer_is_lost_is_unknown_and_is_not_sent_again(cx: Session) -> Result<()> {
    let outcome = execute(&cx, post(&cx, Tool::Break)).await?;
    cx.tools.requests().has(json!([{}]))?;
    outcome.text("unknown").map(drop)
}

async fn no_call_starts_after_its_deadline(cx: Session) -> Result<()> {
    let late = with(post(&cx, Tool::Echo), json!({"deadline": in_seconds(-5)}));
    let outcome = execute(&cx, late).await?;
    cx.tools.requests().has(json!([]))?;
    outcome.text("not_started").map(drop)
}

async fn a_call_is_stopped_at_its_deadline(cx: Session) -> Result<()> {
    let call = with(post(&cx, Tool::Hang), json!({"deadline": in_seconds(10)}));
    execute(&cx, call).await?.text("unknown")?;
    eventually(async || cx.tools.requests().has(json!([{"open": false}]))).await.map(drop)
}

async fn cancelling_the_rpc_stops_the_call(cx: Session) -> Result<()> {
    let call = with(post(&cx, Tool::Hang), json!({"deadline": in_seconds(150)}));
    tokio::select! {
        outcome = execute(&cx, call) => bail!("it ended by itself, with {}", outcome?.json),
        begun = eventually(async || cx.tools.requests().has(json!([{"open": true}]))) => begun?,
    };
    eventually(async || cx.tools.requests().has(json!([{"open": false}]))).await.map(drop)
}

async fn long_output_is_cut_and_marked(cx: Session) -> Result<()> {
    let outcome =
        execute(&cx, with(post(&cx, Tool::Long), json!({"max_output_bytes": 1000}))).await?;
    let bytes = outcome.has(json!({"truncated": true}))?.text("output")?.len();
    // The limit falls within a character, which may be dropped or replaced.
    ensure!((997..=1003).contains(&bytes), "the output has {bytes} bytes, for a limit of 1000");
    Ok(())
}
