//! What the runtime does for webhooks, triggers and usage reports.

use super::*;

pub const SIGNING: Group = Group::optional("signing", checks![a_secret_signs_only_for_its_hosts]);
pub const USAGE: Group = Group::optional("usage", checks![a_report_counts_the_tenants_runs]);

async fn a_secret_signs_only_for_its_hosts(cx: Session) -> Result<()> {
    let key = format!("whsec_{}", "A".repeat(32));
    cx.call("SetSecret", json!({"name": "key", "hosts": ["trigger"], "value": key})).await?;
    // The content is `abc`.
    let asked = |host| json!({"secret": "key", "host": host, "content": "YWJj"});
    cx.call("SignWebhook", asked("trigger"))
        .await?
        .has(json!({"signatures": ["/XrbFSwF74Dcz1Ch+kwF1aPsbalVdfwxKufF0JGDY1E="]}))?;
    cx.refuses("SignWebhook", asked("example.com:443"), Code::FailedPrecondition).await?;
    cx.elsewhere()
        .refuses("SignWebhook", asked("trigger"), Code::FailedPrecondition)
        .await
        .map(drop)
}

async fn a_report_counts_the_tenants_runs(cx: Session) -> Result<()> {
    hire_clerk(&cx).await?;
    execute(&cx, "look").await?;
    let asked = json!({"start_time": in_seconds(-3600), "end_time": in_seconds(3600), "group_by": ["agent", "tool"]});
    let rows = json!([{"keys": ["clerk", "look"], "runs": 1, "calls": 1}]);
    cx.with_role("admin").call("ReportUsage", asked.clone()).await?.has(json!({"rows": rows}))?;
    cx.elsewhere()
        .with_role("admin")
        .call("ReportUsage", asked)
        .await?
        .has(json!({"rows": []}))
        .map(drop)
}
