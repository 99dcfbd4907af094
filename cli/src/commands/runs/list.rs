//! `reins runs list`

use anyhow::Result;
use jiff::tz::TimeZone;
use reins_proto::time;
use reins_proto::v1::{Ending, ListRunsRequest, ListRunsResponse, Origin, RunState};

use crate::client::{Context, pages};
use crate::commands::flags::{ago, day_or_instant, parse_word};
use crate::follow::client;
use crate::output::{self, Table};

#[derive(clap::Args)]
pub struct Args {
    /// Only this agent's runs, also those in which it was another's child
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
    /// queued, running, waiting, succeeded, failed or cancelled
    #[arg(long, value_parser = parse_word::<RunState>)]
    state: Option<RunState>,
    /// Only runs with this ending, such as turn-limit
    #[arg(long, value_parser = parse_word::<Ending>)]
    ending: Option<Ending>,
    /// user, experiment or judge
    #[arg(long, value_parser = parse_word::<Origin>)]
    origin: Option<Origin>,
    /// Only turns of this conversation
    #[arg(long, value_name = "ID")]
    session: Option<String>,
    /// The children of this run
    #[arg(long, value_name = "ID")]
    parent: Option<String>,
    /// For an admin: only this user's runs
    #[arg(long, value_name = "USER")]
    by: Option<String>,
    /// Only runs started this long ago or later, such as 2h
    #[arg(long, value_name = "DURATION")]
    since: Option<humantime::Duration>,
    /// The first day, by the local clock, or an instant such as 2026-11-01T08:00Z
    #[arg(long, value_name = "DATE", conflicts_with = "since", value_parser = |text: &str| bound(text, 0))]
    from: Option<prost_types::Timestamp>,
    /// The last day, which is included, or an instant, which is not
    #[arg(long, value_name = "DATE", value_parser = |text: &str| bound(text, 1))]
    to: Option<prost_types::Timestamp>,
    /// The most to list
    #[arg(long, default_value_t = 50, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    limit: u32,
}

fn bound(text: &str, days_later: i64) -> Result<prost_types::Timestamp, String> {
    Ok(time::timestamp(day_or_instant(text, &TimeZone::system(), days_later)?.as_millisecond()))
}

pub async fn run(args: Args, cx: &Context) -> Result<()> {
    let request = ListRunsRequest {
        page_size: args.limit.min(1000) as i32,
        page_token: String::new(),
        agent: args.agent.unwrap_or_default(),
        state: args.state.unwrap_or_default().into(),
        user: args.by.unwrap_or_default(),
        conversation_id: args.session.unwrap_or_default(),
        parent_id: args.parent.unwrap_or_default(),
        origin: args.origin.unwrap_or_default().into(),
        start_time: args.since.map(ago).or(args.from),
        end_time: args.to,
        ending: args.ending.unwrap_or_default().into(),
        include_children: true,
        on_behalf_of: cx.on_behalf_of(),
        ..Default::default()
    };
    let mut client = client(cx.connect().await?);
    let runs = pages(args.limit as usize, async |page_token| {
        let page = client.list_runs(ListRunsRequest { page_token, ..request.clone() }).await?;
        let page = page.into_inner();
        Ok((page.runs, page.next_page_token))
    })
    .await?;
    if cx.json {
        return output::json(&ListRunsResponse { runs, ..Default::default() });
    }

    let mut table = Table::new(["ID", "AGENT", "USER", "STATE", "TOKENS", "STARTED", "INPUT"]);
    for run in &runs {
        table.row([
            &run.id,
            super::trace::subject(run),
            &run.user,
            &super::trace::state(run),
            &run.usage.unwrap_or_default().tokens(),
            &output::time(run.create_time),
            &output::line(&super::trace::readable(run, &run.input), 40),
        ]);
    }
    table.print("No runs.");
    Ok(())
}
