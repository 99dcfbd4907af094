//! `RuntimeService` and `ErasureService`

use super::*;

pub const CHECKS: Group = Group::required(
    "internal",
    checks![
        a_rehearsal_waits_for_nobody_and_writes_nothing,
        a_rehearsal_has_a_scratch_memory_until_that_is_dropped,
        the_gateway_is_fed_audit_events_until_it_acknowledges_them,
        the_evaluator_is_fed_finished_runs_without_their_content,
        erasure_ends_and_removes_the_runs_of_one_user,
    ],
);

async fn rehearse(cx: &Session, input: &str, more: Value) -> Result<Answer> {
    let rehearsal = with(json!({"origin": "ORIGIN_EXPERIMENT"}), more);
    let run = cx.call("RehearseRun", with(ask(input), json!({"rehearsal": rehearsal}))).await?;
    run.at("run").has(with(state("SUCCEEDED"), json!({"origin": "ORIGIN_EXPERIMENT"})))
}

async fn a_rehearsal_waits_for_nobody_and_writes_nothing(cx: Session) -> Result<()> {
    hire_clerk(&cx).await?;
    rehearse(&cx, "pay", json!({})).await?;
    let denied = rehearse(&cx, "pay", json!({"deny_approvals": true})).await?;
    denied.has(json!({"calls": [{"status": "CALL_STATUS_DENIED"}]}))?;
    let canned = json!({"canned_results": [{"tool": "look", "output": "as recorded"}]});
    rehearse(&cx, "look", canned).await?.at("output").mentions("as recorded")?;
    cx.tools.requests().has(json!([])).map(drop)
}

async fn a_rehearsal_has_a_scratch_memory_until_that_is_dropped(cx: Session) -> Result<()> {
    hire_clerk(&cx).await?;
    let (scratch, fact) = (json!({"scratch_id": "case-1"}), "They recall the harbour");
    let seeded = with(scratch.clone(), json!({"memories": [fact]}));
    rehearse(&cx, "recall", seeded).await?.at("output").mentions(fact)?;
    execute(&cx, "recall").await?.at("output").omits(fact).context("in the user's own run")?;
    cx.call("DropScratch", scratch.clone()).await?;
    rehearse(&cx, "recall", scratch).await?.at("output").omits(fact).context("once dropped")
}

/// Finds an item of this tenant twice in a row. The mesh's own consumer reads the same feed, and
/// may take an item first, so this tries run after run. It acknowledges nothing.
async fn fed_twice(cx: &Session, consumer: Service) -> Result<Answer> {
    hire_clerk(cx).await?;
    let take = async || {
        let feed = cx.speaking_as(consumer).call("TakeFeed", json!({})).await?;
        let mut items = feed.items("items");
        items.retain(|item| item.json["caller"]["tenant"] == cx.caller.tenant);
        anyhow::Ok(items)
    };
    eventually(async || {
        execute(cx, "a private matter").await?;
        let item = take().await?.pop().context("the feed has nothing of the run")?;
        let comes_again = take().await?.iter().any(|again| again.json["id"] == item.json["id"]);
        ensure!(comes_again, "an item that was not acknowledged did not come again");
        Ok(item)
    })
    .await
}

async fn the_gateway_is_fed_audit_events_until_it_acknowledges_them(cx: Session) -> Result<()> {
    let item = fed_twice(&cx, Service::Gateway).await?;
    item.text("run_id")?;
    item.omits("private")?;
    item.at("action.action").mentions("run.")?;
    item.has(json!({"caller": {"user": cx.caller.user}, "action": {"resource": "clerk"}})).map(drop)
}

async fn the_evaluator_is_fed_finished_runs_without_their_content(cx: Session) -> Result<()> {
    let item = fed_twice(&cx, Service::Evaluator).await?;
    item.omits("private")?;
    let acknowledged = json!({"acknowledged_ids": [item.text("id")?]});
    let rest = cx.speaking_as(Service::Evaluator).call("TakeFeed", acknowledged).await?;
    let is_back = rest.items("items").iter().any(|again| again.json["id"] == item.json["id"]);
    ensure!(!is_back, "an item that was acknowledged came again");
    item.at("finished_run").has(with(state("SUCCEEDED"), json!({"agent": "clerk"}))).map(drop)
}

async fn erasure_ends_and_removes_the_runs_of_one_user(cx: Session) -> Result<()> {
    hire_clerk(&cx).await?;
    let theirs = about(&execute(&cx.as_user("wang"), "hello").await?)?;
    let (ended, waiting) = (execute(&cx, "hello").await?, execute(&cx, "pay").await?);
    erase(&cx, &cx.caller.user).await?;
    for run in [ended, waiting] {
        cx.refuses("GetRun", about(&run)?, Code::NotFound).await?;
    }
    cx.as_user("wang").call("GetRun", theirs).await.map(drop)
}
