//! `reins releases`

use anyhow::Result;
use reins_proto::v1::evaluation_service_client::EvaluationServiceClient;
use reins_proto::v1::{
    CompareShareRequest, ListReleasesRequest, ListReleasesResponse, ReleaseState,
};

use super::client;
use crate::client::{Context, pages};
use crate::commands::eval::report::comparison;
use crate::error::BadInput;
use crate::output::{self, Table};

#[derive(clap::Args)]
pub struct Args {
    /// List this agent's releases [default: those of all agents that users get now]
    agent: Option<String>,
    /// Compare the two sides of a share [default: the latest release's]
    #[arg(long, value_name = "RELEASE", requires = "agent", num_args = 0..=1, default_missing_value = "0")]
    compare: Option<i64>,
    /// The most releases to list
    #[arg(long, default_value_t = 50, value_name = "N")]
    limit: usize,
}

pub async fn run(args: Args, cx: &Context) -> Result<()> {
    let (mut client, agent) = (client(cx.connect().await?), args.agent.unwrap_or_default());
    let mut listed = ListReleasesResponse::default();
    let releases = pages(args.limit, async |page_token| {
        let request = ListReleasesRequest { agent: agent.clone(), page_size: 0, page_token };
        listed = client.list_releases(request).await?.into_inner();
        Ok((std::mem::take(&mut listed.releases), std::mem::take(&mut listed.next_page_token)))
    });
    let releases = releases.await?;
    if let Some(number) = args.compare {
        let latest = releases.first().map(|release| release.number);
        let release = latest.map(|latest| if number == 0 { latest } else { number });
        let release = release.ok_or_else(|| BadInput(format!("`{agent}` has no release")))?;
        return compare(agent, release, cx).await;
    }
    if cx.json {
        return output::json(&ListReleasesResponse { releases, ..listed });
    }
    let mut table = Table::new([
        "AGENT",
        "RELEASE",
        "VERSION",
        "STATE",
        "USERS",
        "BY",
        "RELEASED",
        "WHY ROLLED BACK",
    ]);
    for release in &releases {
        let is_served = matches!(release.state(), ReleaseState::Live | ReleaseState::Candidate);
        table.row([
            &release.agent,
            &release.number,
            &release.agent_version,
            &output::enum_word(release.state()),
            &if is_served { format!("{}%", release.percent) } else { "-".into() },
            &release.user,
            &output::time(release.create_time),
            &release.rollback_reason,
        ]);
    }
    table.print("No releases, so users get what is applied.");
    Ok(())
}

async fn compare(agent: String, release: i64, cx: &Context) -> Result<()> {
    let mut evaluator = EvaluationServiceClient::new(cx.connect().await?);
    let compared =
        evaluator.compare_share(CompareShareRequest { agent, release }).await?.into_inner();
    if cx.json {
        return output::json(&compared);
    }
    outln!(
        "Release {release}: {} runs, against {} of the other users",
        compared.candidate_runs,
        compared.baseline_runs
    );
    let mut table = Table::new([
        "METRIC",
        "USERS",
        "OTHERS",
        "RELEASE",
        "CHANGE",
        "95% INTERVAL",
        "CONCLUSION",
    ]);
    for difference in &compared.differences {
        let [metric, baseline, candidate, change, interval, _, conclusion] =
            comparison::row(difference);
        let conclusion = conclusion.replace("cases", "users");
        table.row([
            &metric,
            &difference.cases,
            &baseline,
            &candidate,
            &change,
            &interval,
            &conclusion,
        ]);
    }
    table.print("There is nothing to compare until users on both sides of a share have had runs.");
    Ok(())
}
