//! `reins eval quality | alerts`

use anyhow::Result;
use reins_proto::v1::*;

use super::report::{amount, percent};
use super::{Client, connect};
use crate::client::{Context, pages};
use crate::commands::flags::ago;
use crate::output::{self, Style, Table};

#[derive(clap::Args)]
pub struct QualityArgs {
    agent: String,
    /// Count the runs of this long
    #[arg(long, default_value = "7d", value_name = "DURATION")]
    since: humantime::Duration,
    /// List the latest sampled runs that failed, and why
    #[arg(long, conflicts_with = "since")]
    failed: bool,
}

#[derive(clap::Args)]
pub struct AlertsArgs {
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
    /// Also those that have ended
    #[arg(long)]
    all: bool,
}

pub async fn quality(
    QualityArgs { agent, since, failed }: QualityArgs,
    cx: &Context,
) -> Result<()> {
    let mut client = connect(cx).await?;
    if failed {
        return failures(&mut client, agent, cx).await;
    }
    let request =
        GetQualityRequest { agent: agent.clone(), start_time: Some(ago(since)), interval: None };
    let quality = client.get_quality(request).await?.into_inner();
    if cx.json {
        return output::json(&quality);
    }
    let mut table = Table::new([
        "VERSION",
        "RUNS",
        "ANSWERED",
        "SCORED",
        "ERRORS",
        "COMPLETION",
        "ROLLING",
        "QUALITY",
        "FEEDBACK",
        "TURNS",
        "TOKENS",
        "COST",
        "SECONDS",
    ]);
    for version in &quality.versions {
        let rolling = quality.rolling.iter().find(|it| it.agent_version == version.agent_version);
        table.row([
            &version.agent_version,
            &version.runs,
            &percent(Some(version.succeeded as f64 / version.runs as f64)),
            &(version.passed + version.failed),
            &version.errors,
            &percent(version.completion_rate),
            &percent(rolling.and_then(|window| window.completion_rate)),
            &percent(version.output_quality),
            &percent(version.feedback),
            &amount(version.mean_turns),
            &amount(version.mean_tokens),
            &amount(version.mean_cost),
            &amount(version.mean_seconds),
        ]);
    }
    table.print(&format!("No user's run of {agent} ended in that time."));
    for alert in list_alerts(&mut client, agent, AlertState::Firing).await? {
        output::print(Style::Bad, &format!("Alert: {}\n", alert.summary));
    }
    Ok(())
}

async fn failures(client: &mut Client, agent: String, cx: &Context) -> Result<()> {
    let request =
        ListRunRecordsRequest { agent, grade: Grade::Failed.into(), ..Default::default() };
    let page = client.list_run_records(request).await?.into_inner();
    if cx.json {
        return output::json(&page);
    }
    let mut table = Table::new(["RUN", "VERSION", "ENDED", "CHECK", "WHY"]);
    for record in &page.records {
        let Some(score) = record.scores.iter().find(|score| score.grade() == Grade::Failed) else {
            continue;
        };
        let ended = output::time(record.end_time);
        table.row([&record.run_id, &record.agent_version, &ended, &score.name, &score.reason]);
    }
    table.print("No sampled run has failed.");
    Ok(())
}

pub async fn alerts(AlertsArgs { agent, all }: AlertsArgs, cx: &Context) -> Result<()> {
    let state = if all { AlertState::Unspecified } else { AlertState::Firing };
    let alerts = list_alerts(&mut connect(cx).await?, agent.unwrap_or_default(), state).await?;
    if cx.json {
        return output::json(&ListQualityAlertsResponse { alerts, ..Default::default() });
    }
    let mut table =
        Table::new(["AGENT", "METRIC", "VALUE", "BASELINE", "STATE", "FIRED", "WEBHOOK ERROR"]);
    for alert in &alerts {
        table.row([
            &format!("{}@{}", alert.agent, alert.agent_version),
            &alert.metric,
            &percent(Some(alert.value)),
            &format!("{} in version {}", percent(Some(alert.baseline)), alert.baseline_version),
            &output::enum_word(alert.state()),
            &output::time(alert.create_time),
            &alert.webhook_error,
        ]);
    }
    table.print(if all { "No alerts." } else { "No alert is firing." });
    Ok(())
}

async fn list_alerts(
    client: &mut Client,
    agent: String,
    state: AlertState,
) -> Result<Vec<QualityAlert>> {
    let alerts = pages(usize::MAX, async |page_token| {
        let request = ListQualityAlertsRequest {
            page_size: 1000,
            page_token,
            agent: agent.clone(),
            state: state.into(),
        };
        let page = client.list_quality_alerts(request).await?.into_inner();
        Ok((page.alerts, page.next_page_token))
    });
    Ok(alerts.await?)
}
