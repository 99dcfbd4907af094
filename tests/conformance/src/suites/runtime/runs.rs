//! Starting, reading and ending runs.

use super::*;
use crate::witness::SLOW;

pub const CHECKS: Group = Group::required(
    "runs",
    checks![
        a_call_may_outlast_many_pings,
        the_result_of_a_tool_goes_back_to_the_model,
        a_request_id_starts_one_run,
        a_bad_request_starts_none,
        a_turn_sees_the_earlier_ones_of_its_conversation,
        a_run_ends_at_its_turn_limit,
        cancelling_ends_a_run_and_changes_nothing_afterwards,
        runs_are_listed_newest_first,
        a_run_is_seen_only_by_its_user_and_their_admin,
    ],
);

async fn a_call_may_outlast_many_pings(cx: Session) -> Result<()> {
    let reply = json!({"text": "at last", "delay": format!("{}s", SLOW.as_secs())});
    let slow = model("main", json!([{"replies": [reply]}]));
    apply(&cx, json!([slow, clerk(json!({"tools": []}))])).await?;
    execute(&cx, "hello").await?.has(json!({"output": "at last"})).map(drop)
}

async fn the_result_of_a_tool_goes_back_to_the_model(cx: Session) -> Result<()> {
    hire_clerk(&cx).await?;
    let run = execute(&cx, "look").await?.has(json!({
        "state": "RUN_STATE_SUCCEEDED",
        "ending": "ENDING_ANSWERED",
        "origin": "ORIGIN_USER",
        "user": cx.caller.user,
        "agent_version": 1,
        "turns": 2,
        "calls": [{"tool": "look", "status": "CALL_STATUS_SUCCEEDED"}],
    }))?;
    run.at("output").mentions("A-17")?;
    let headers = json!({"x-reins-user": cx.caller.user, "x-reins-run-id": run.text("id")?});
    cx.tools.requests().has(json!([{"body": ORDER, "headers": headers}])).map(drop)
}

async fn a_request_id_starts_one_run(cx: Session) -> Result<()> {
    hire_clerk(&cx).await?;
    let once = |input| with(ask(input), json!({"request_id": "request-1"}));
    let id = cx.call("CreateRun", once("look")).await?.text("run.id")?;
    cx.call("ExecuteRun", once("look")).await?.has(json!({"run": {"id": id}}))?;
    cx.tools.requests().has(json!([{}]))?;
    cx.refuses("CreateRun", once("something else"), Code::AlreadyExists).await?;
    let theirs = cx.as_user("wang").call("CreateRun", once("look")).await?.text("run.id")?;
    ensure!(theirs != id, "another user's request_id gave them this user's run");
    Ok(())
}

async fn a_bad_request_starts_none(cx: Session) -> Result<()> {
    hire_clerk(&cx).await?;
    cx.refuses("CreateRun", ask(""), Code::InvalidArgument).await?;
    let nobody = json!({"spec": {"agent": "nobody", "input": "hello"}});
    cx.refuses("CreateRun", nobody, Code::NotFound).await?;
    cx.call("ListRuns", json!({})).await?.has(json!({"runs": []})).map(drop)
}

async fn a_turn_sees_the_earlier_ones_of_its_conversation(cx: Session) -> Result<()> {
    hire_clerk(&cx).await?;
    let turn =
        |input| json!({"spec": {"agent": "clerk", "input": input, "conversation_id": "chat"}});
    cx.call("CreateRun", turn("the word is 缰绳")).await?;
    cx.call("ExecuteRun", turn("recall")).await?.at("run.output").mentions("heard the word is 缰绳")
}

async fn a_run_ends_at_its_turn_limit(cx: Session) -> Result<()> {
    hire_clerk(&cx).await?;
    apply(&cx, json!([clerk(json!({"limits": {"max_turns": 2}}))])).await?;
    let expected = json!({"state": "RUN_STATE_FAILED", "ending": "ENDING_TURN_LIMIT", "turns": 2});
    execute(&cx, "loop").await?.has(expected)?.text("error").map(drop)
}

async fn cancelling_ends_a_run_and_changes_nothing_afterwards(cx: Session) -> Result<()> {
    hire_clerk(&cx).await?;
    let stalled = cx.call("CreateRun", ask("stall")).await?.at("run");
    cx.call("CancelRun", about(&stalled)?).await?;
    reaches(&cx, &stalled, state("CANCELLED")).await?;
    let ended = execute(&cx, "hello").await?;
    cx.call("CancelRun", about(&ended)?).await?.at("run").has(state("SUCCEEDED")).map(drop)
}

async fn runs_are_listed_newest_first(cx: Session) -> Result<()> {
    hire_clerk(&cx).await?;
    for input in ["one", "two", "three"] {
        execute(&cx, input).await?;
    }
    let listed = cx.list("ListRuns", json!({}), "runs").await?;
    listed.has(json!([{"input": "three"}, {"input": "two"}, {"input": "one"}])).map(drop)
}

async fn a_run_is_seen_only_by_its_user_and_their_admin(cx: Session) -> Result<()> {
    hire_clerk(&cx).await?;
    let run = about(&execute(&cx, "hello").await?)?;
    for (stranger, who) in cx.strangers() {
        stranger.call("ListRuns", json!({})).await?.has(json!({"runs": []})).context(who)?;
        for method in ["GetRun", "ListRunEvents", "WatchRun", "CancelRun"] {
            stranger.refuses(method, run.clone(), Code::NotFound).await.context(who)?;
        }
    }
    cx.as_user("root").with_role("admin").call("GetRun", run).await.map(drop)
}
