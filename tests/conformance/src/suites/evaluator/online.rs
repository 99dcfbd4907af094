//! What the evaluator makes of the runtime's feed.

use super::*;

pub const CHECKS: Group = Group::required(
    "online",
    checks![
        a_monitor_scores_the_runs_of_its_agent,
        a_record_is_seen_only_by_its_user_until_they_are_erased,
    ],
);

pub const ALERTS: Group = Group::optional("alerts", checks![an_acknowledged_alert_leaves_the_feed]);

/// Runs the clerk for a user, and waits until its record has what is `expected`.
async fn recorded(cx: &Session, input: &str, expected: Value) -> Result<Value> {
    let run = cx.at(Service::Runtime).call("ExecuteRun", ask(input)).await?;
    let named = json!({"run_id": run.text("run.id")?});
    cx.until("GetRunRecord", named.clone(), json!({"record": expected})).await?;
    Ok(named)
}

async fn a_monitor_scores_the_runs_of_its_agent(cx: Session) -> Result<()> {
    hire_clerk(&cx).await?;
    let monitor = json!({"sample_rate": 1, "forbidden_actions": ["look"]});
    apply(&cx, json!([{"name": "clerk", "monitor": monitor}])).await?;
    recorded(&cx, "hello", json!({"grade": "GRADE_PASSED"})).await?;
    recorded(&cx, "look", json!({"grade": "GRADE_FAILED"})).await?;
    let quality = json!({"versions": [{"agent_version": 1, "runs": 2, "passed": 1, "failed": 1}]});
    cx.with_role("admin").until("GetQuality", json!({"agent": "clerk"}), quality).await.map(drop)
}

async fn a_record_is_seen_only_by_its_user_until_they_are_erased(cx: Session) -> Result<()> {
    hire_clerk(&cx).await?;
    let record = json!({"agent": "clerk", "user": cx.caller.user, "state": "RUN_STATE_SUCCEEDED"});
    let named = recorded(&cx, "hello", record).await?;
    for (stranger, who) in cx.strangers() {
        stranger.refuses("GetRunRecord", named.clone(), Code::NotFound).await.context(who)?;
    }
    erase(&cx, &cx.caller.user).await?;
    cx.refuses("GetRunRecord", named, Code::NotFound).await.map(drop)
}

async fn an_acknowledged_alert_leaves_the_feed(cx: Session) -> Result<()> {
    let own = async |acknowledged: &[Value]| {
        let changes =
            cx.call("TakeAlerts", json!({"acknowledged": acknowledged})).await?.items("changes");
        let changes = changes.into_iter().map(|change| change.json);
        anyhow::Ok(Vec::from_iter(changes.filter(|change| change["tenant"] == cx.caller.tenant)))
    };
    hire_clerk(&cx).await?;
    let monitor = json!({"sample_rate": 1, "window": 8, "forbidden_actions": ["look"]});
    apply(&cx, json!([{"name": "clerk", "monitor": monitor}])).await?;
    // Exactly one window fails. More failures would join the baseline, so a review that came
    // late would miss the fall.
    for input in [["hello"; 8], ["hello"; 8], ["look"; 8]].concat() {
        cx.at(Service::Runtime).call("ExecuteRun", ask(input)).await?;
    }
    let firing = json!({"alerts": [{"state": "ALERT_STATE_FIRING"}]});
    cx.with_role("admin").until("ListQualityAlerts", json!({}), firing).await?;
    // The mesh's own gateway reads the same feed, and may have acknowledged it already.
    let taken = own(&[]).await?;
    ensure!(own(&taken).await?.is_empty(), "the alert came again after it was acknowledged");
    Ok(())
}
