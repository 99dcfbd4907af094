//! `reins schedules`, and the list of `reins get schedules`

use anyhow::{Result, bail};
use reins_proto::v1::schedule_service_client::ScheduleServiceClient;
use reins_proto::v1::{
    ListSchedulesRequest, ListSchedulesResponse, PauseScheduleRequest, ResumeScheduleRequest,
    RunScheduleRequest, RunState, ScheduleOutcome, ScheduleStatus,
};

use crate::client::{Context, pages};
use crate::output::{self, Style, Table, enum_word};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List schedules, with their next times and last outcomes
    List,
    /// Keep a schedule from starting runs
    Pause { name: String },
    /// Let a paused schedule go on from its next time
    Resume { name: String },
    /// Start a schedule's run now
    Run { name: String },
}

pub async fn run(args: Args, cx: &Context) -> Result<()> {
    let client = async || anyhow::Ok(ScheduleServiceClient::new(cx.connect().await?));
    let is_run = matches!(args.action, Action::Run { .. });
    let schedule = match args.action {
        Action::List => return list(cx).await,
        Action::Pause { name } => {
            client()
                .await?
                .pause_schedule(PauseScheduleRequest { name })
                .await?
                .into_inner()
                .schedule
        }
        Action::Resume { name } => {
            client()
                .await?
                .resume_schedule(ResumeScheduleRequest { name })
                .await?
                .into_inner()
                .schedule
        }
        Action::Run { name } => {
            client().await?.run_schedule(RunScheduleRequest { name }).await?.into_inner().schedule
        }
    };
    let schedule = schedule.unwrap_or_default();
    let ScheduleStatus { name, run_id, error, .. } = &schedule;
    if cx.json {
        output::json(&schedule)?;
    }
    match schedule.outcome() {
        ScheduleOutcome::Retrying if is_run => {
            bail!("the run has not started yet, and is tried again: {error}")
        }
        outcome if is_run && outcome != ScheduleOutcome::Started => {
            bail!("no run was started: {error}")
        }
        _ if cx.json => {}
        _ if is_run => outln!("Started {run_id}"),
        _ if schedule.paused => outln!("{name} is paused"),
        _ => outln!("{name} runs next at {}", output::time(schedule.next_time)),
    }
    Ok(())
}

pub async fn list(cx: &Context) -> Result<()> {
    let mut client = ScheduleServiceClient::new(cx.connect().await?);
    let schedules = pages(usize::MAX, async |page_token| {
        let page = client
            .list_schedules(ListSchedulesRequest { page_size: 500, page_token })
            .await?
            .into_inner();
        Ok((page.schedules, page.next_page_token))
    })
    .await?;
    if cx.json {
        return output::json(&ListSchedulesResponse { schedules, ..Default::default() });
    }
    let mut table = Table::new(["NAME", "CRON", "ZONE", "AGENT", "NEXT", "LAST", "OUTCOME", "RUN"]);
    for it in &schedules {
        let next = if it.paused { "paused".into() } else { output::time(it.next_time) };
        table.row([
            &it.name,
            &it.cron,
            &it.time_zone,
            &it.agent,
            &next,
            &output::time(it.last_time),
            &outcome(it),
            &it.run_id,
        ]);
    }
    table.print("None yet. Add some with `reins apply -f FILE`.");
    for it in schedules.iter().filter(|it| !it.error.is_empty()) {
        output::print(Style::Attention, &format!("{}: {}\n", it.name, it.error));
    }
    Ok(())
}

/// For a time that started a run, how that run stands.
fn outcome(schedule: &ScheduleStatus) -> String {
    match (schedule.outcome(), schedule.run_state()) {
        (ScheduleOutcome::Started, RunState::Failed) => {
            format!("failed ({})", enum_word(schedule.run_ending()))
        }
        (ScheduleOutcome::Started, state) if state != RunState::Unspecified => enum_word(state),
        (ScheduleOutcome::Failed, _) => "failed to start".into(),
        (outcome, _) => enum_word(outcome),
    }
}
