//! Approvals, and writes that happen at most once.

use super::*;

pub const CHECKS: Group = Group::required(
    "writes",
    checks![
        a_write_waits_for_approval_and_then_runs_once,
        a_denial_is_final,
        no_stranger_can_see_or_approve_a_call,
        cancelling_gives_an_open_call_its_result,
        a_write_whose_outcome_is_lost_waits_for_a_person,
    ],
);

/// A run that waits for approval to pay.
async fn waiting(cx: &Session) -> Result<Answer> {
    hire_clerk(cx).await?;
    let pending = json!([{"kind": "PENDING_KIND_APPROVAL", "tool": "pay", "arguments": ORDER}]);
    execute(cx, "pay").await?.has(with(state("WAITING"), json!({"pending_calls": pending})))
}

fn decision(run: &Answer, decision: &str) -> Result<Value> {
    let call_id = run.text("pending_calls.0.call_id")?;
    Ok(with(about(run)?, json!({"call_id": call_id, "decision": format!("DECISION_{decision}")})))
}

async fn a_write_waits_for_approval_and_then_runs_once(cx: Session) -> Result<()> {
    let run = waiting(&cx).await?;
    cx.tools.requests().has(json!([]))?;
    let watched = cx.stream("WatchPendingCalls", json!({})).await?.next().await?;
    watched.context("WatchPendingCalls ended")?.has(json!({"pending_call": about(&run)?}))?;
    for _ in 0..2 {
        cx.call("DecideCall", decision(&run, "APPROVE")?).await?;
    }
    let call = json!({"status": "CALL_STATUS_SUCCEEDED", "approved": true, "decided_by": "li"});
    reaches(&cx, &run, state("SUCCEEDED")).await?.has(json!({"calls": [call]}))?;
    let key = run.text("pending_calls.0.idempotency_key")?;
    cx.tools.requests().has(json!([{"body": ORDER, "headers": {"idempotency-key": key}}])).map(drop)
}

async fn a_denial_is_final(cx: Session) -> Result<()> {
    let run = waiting(&cx).await?;
    cx.call("DecideCall", with(decision(&run, "DENY")?, json!({"comment": "too dear"}))).await?;
    cx.refuses("DecideCall", decision(&run, "APPROVE")?, Code::FailedPrecondition).await?;
    let ended = reaches(&cx, &run, state("SUCCEEDED")).await?;
    ended
        .has(json!({"calls": [{"status": "CALL_STATUS_DENIED"}]}))?
        .at("output")
        .mentions("too dear")?;
    cx.tools.requests().has(json!([])).map(drop)
}

async fn no_stranger_can_see_or_approve_a_call(cx: Session) -> Result<()> {
    let run = waiting(&cx).await?;
    for (stranger, who) in cx.strangers() {
        let pending = stranger.call("ListPendingCalls", json!({})).await?;
        pending.has(json!({"pending_calls": []})).context(who)?;
        let approval = decision(&run, "APPROVE")?;
        stranger.refuses("DecideCall", approval, Code::NotFound).await.context(who)?;
    }
    let approver = cx.as_user("zhao").with_role("approver");
    let pending = approver.call("ListPendingCalls", json!({})).await?;
    pending.has(json!({"pending_calls": [about(&run)?]}))?;
    approver.call("DecideCall", decision(&run, "DENY")?).await.map(drop)
}

async fn cancelling_gives_an_open_call_its_result(cx: Session) -> Result<()> {
    let run = waiting(&cx).await?;
    cx.call("CancelRun", about(&run)?).await?;
    let closed = json!({"calls": [{"status": "CALL_STATUS_CANCELLED"}], "pending_calls": []});
    reaches(&cx, &run, state("CANCELLED")).await?.has(closed)?;
    cx.refuses("DecideCall", decision(&run, "APPROVE")?, Code::FailedPrecondition).await?;
    cx.tools.requests().has(json!([])).map(drop)
}

async fn a_write_whose_outcome_is_lost_waits_for_a_person(cx: Session) -> Result<()> {
    hire_clerk(&cx).await?;
    let pending = json!({"pending_calls": [{"kind": "PENDING_KIND_UNKNOWN_OUTCOME"}]});
    let run = execute(&cx, "lose").await?.has(with(state("WAITING"), pending))?;
    let deadline: prost_types::Timestamp =
        run.text("pending_calls.0.resolve_after_time")?.parse()?;

    let found = json!({"resolution": "RESOLUTION_SUCCEEDED", "output": "receipt 4711"});
    cx.until("ResolveCall", with(about(&run)?, found), json!({})).await?;
    let early = reins_proto::time::millis(&deadline) - reins_proto::time::now();
    ensure!(early < 2000, "it could be resolved {early} ms before the write's deadline");
    reaches(&cx, &run, state("SUCCEEDED")).await?.at("output").mentions("receipt 4711")?;
    cx.tools.requests().has(json!([{}])).map(drop)
}
