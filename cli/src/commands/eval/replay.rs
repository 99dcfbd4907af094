//! `reins eval replay`

use anyhow::{Result, ensure};
use reins_proto::v1::run_service_client::RunServiceClient;
use reins_proto::v1::{ExperimentSpec, ListRunsRequest, Origin, RunState};

use super::start::{self, Options};
use super::{Client, upload};
use crate::client::{Connection, Context, pages};
use crate::commands::flags::ago;
use crate::error::BadInput;

#[derive(clap::Args)]
pub struct Args {
    /// The ids of the runs to replay [default: users' latest runs that gave an answer]
    #[arg(conflicts_with_all = ["from", "since", "limit"])]
    runs: Vec<String>,
    /// Take the runs of this agent [default: --agent]
    #[arg(long, value_name = "NAME")]
    from: Option<String>,
    /// Only runs started this long ago or later, such as 2h
    #[arg(long, value_name = "DURATION")]
    since: Option<humantime::Duration>,
    /// The most runs to take
    #[arg(long, default_value_t = 50, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    limit: u32,
    /// Store the cases as this dataset [default: replay-AGENT]
    #[arg(long, value_name = "NAME")]
    dataset: Option<String>,
    #[command(flatten)]
    options: Options,
}

pub async fn run(args: Args, cx: &Context) -> Result<()> {
    let connection = cx.connect().await?;
    let agent = args.from.as_ref().unwrap_or(&args.options.agent);
    let runs = if args.runs.is_empty() {
        latest(connection.clone(), agent, &args).await?
    } else {
        args.runs
    };
    ensure!(
        !runs.is_empty(),
        BadInput(format!("no run of `{agent}` has given a user an answer in that time"))
    );

    let mut client = Client::new(connection);
    let dataset = args.dataset.unwrap_or_else(|| format!("replay-{agent}"));
    let stored = upload::store_runs(&mut client, &runs, dataset.clone(), false).await?;
    let dataset_version = stored.dataset.unwrap_or_default().version;
    let spec = ExperimentSpec { dataset, dataset_version, ..Default::default() };
    start::start(&mut client, spec, args.options, cx).await
}

/// Oldest first.
async fn latest(connection: Connection, agent: &str, args: &Args) -> Result<Vec<String>> {
    let mut client = RunServiceClient::new(connection);
    let runs = pages(args.limit as usize, async |page_token| {
        let request = ListRunsRequest {
            page_size: args.limit.min(1000) as i32,
            page_token,
            agent: agent.into(),
            state: RunState::Succeeded.into(),
            origin: Origin::User.into(),
            start_time: args.since.map(ago),
            ..Default::default()
        };
        let page = client.list_runs(request).await?.into_inner();
        Ok((page.runs, page.next_page_token))
    });
    Ok(runs.await?.into_iter().rev().map(|run| run.id).collect())
}
