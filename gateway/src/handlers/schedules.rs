//! `ScheduleService`.

use std::time::Duration;

use futures::{StreamExt, stream};
use reins_catalog::Snapshot;
use reins_mesh::page;
use reins_proto::time;
use reins_proto::v1::{
    ListSchedulesRequest, ListSchedulesResponse, PauseScheduleRequest, PauseScheduleResponse,
    ResumeScheduleRequest, ResumeScheduleResponse, RunScheduleRequest, RunScheduleResponse,
    ScheduleStatus,
};
use tokio::time::{Instant, sleep, timeout_at};
use tonic::Status;

use crate::definitions::Definition;
use crate::handlers::Call;
use crate::schedules::{self, Standing, Steering};

const LOOKUPS_AT_ONCE: usize = 16;
/// How long a list waits for the runtime, before it makes do without the states of runs.
const LOOKUP_TIME: Duration = Duration::from_secs(3);
/// How long `RunSchedule` waits to see what has become of its run.
const START_TIME: Duration = Duration::from_secs(20);

pub(super) async fn list(
    call: &Call,
    request: ListSchedulesRequest,
) -> Result<ListSchedulesResponse, Status> {
    let (size, tenant) = (page::size(request.page_size)?, &call.caller.tenant);
    let after = page::after::<String>(&request.page_token)?.unwrap_or_default();
    let mut rows = Standing::page(&call.gateway.db, tenant, &after, size + 1).await?;
    let next_page_token = page::finish(&mut rows, size, |last| last.name.clone());
    let (all, until) = (call.gateway.catalog.latest(tenant).await?, Instant::now() + LOOKUP_TIME);
    let described = Vec::from_iter(rows.into_iter().map(|row| describe(call, &all, row, until)));
    let schedules = stream::iter(described).buffered(LOOKUPS_AT_ONCE).collect().await;
    Ok(ListSchedulesResponse { schedules, next_page_token })
}

pub(super) async fn pause(
    call: &Call,
    request: PauseScheduleRequest,
) -> Result<PauseScheduleResponse, Status> {
    let schedule = steer(call, &request.name, Steering::Pause, |_| true).await?;
    Ok(PauseScheduleResponse { schedule: Some(schedule) })
}

pub(super) async fn resume(
    call: &Call,
    request: ResumeScheduleRequest,
) -> Result<ResumeScheduleResponse, Status> {
    let all = call.gateway.catalog.latest(&call.caller.tenant).await?;
    let next_time = schedules::definition(&all, &request.name)?.next_after(time::now());
    let schedule = steer(call, &request.name, Steering::Resume { next_time }, |_| true).await?;
    Ok(ResumeScheduleResponse { schedule: Some(schedule) })
}

pub(super) async fn run(
    call: &Call,
    request: RunScheduleRequest,
) -> Result<RunScheduleResponse, Status> {
    let has_been_tried = |row: &Standing| {
        row.manual_time.is_none_or(|asked| row.last.last_time == Some(time::timestamp(asked)))
    };
    let schedule = steer(call, &request.name, Steering::RunNow, has_been_tried).await?;
    Ok(RunScheduleResponse { schedule: Some(schedule) })
}

/// Changes a schedule, and describes it once the change `has_taken_effect`.
async fn steer(
    call: &Call,
    name: &str,
    steering: Steering,
    has_taken_effect: impl Fn(&Standing) -> bool,
) -> Result<ScheduleStatus, Status> {
    let (gateway, id) = (&call.gateway, schedules::id(&call.caller.tenant, name));
    let all = gateway.catalog.latest(&call.caller.tenant).await?;
    schedules::definition(&all, name)?;
    schedules::steer(&gateway.db, &id, steering).await?;
    gateway.schedule_changed.notify_one();
    let until = Instant::now() + START_TIME;
    while Instant::now() < until {
        let row = Standing::get(&gateway.db, &id).await?;
        let row = row.ok_or_else(|| Status::not_found("the schedule has just been deleted"))?;
        if has_taken_effect(&row) {
            return Ok(describe(call, &all, row, Instant::now() + LOOKUP_TIME).await);
        }
        sleep(Duration::from_millis(50)).await;
    }
    Err(Status::deadline_exceeded(
        "the run is asked for, and has yet to start; see `reins get schedules`",
    ))
}

async fn describe(
    call: &Call,
    all: &Snapshot<Definition>,
    row: Standing,
    until: Instant,
) -> ScheduleStatus {
    let run = timeout_at(until, call.gateway.backends.run(&row.tenant, &row.last.run_id)).await;
    let run = run.ok().and_then(Result::ok).flatten().unwrap_or_default();
    let mut status = ScheduleStatus {
        paused: row.paused,
        next_time: row.next_time.map(time::timestamp),
        run_state: run.state,
        run_ending: run.ending,
        ..row.last
    };
    if let Ok(schedule) = schedules::definition(all, &row.name) {
        status.cron.clone_from(&schedule.expression);
        status.time_zone.clone_from(&schedule.run.spec.time_zone);
        status.agent.clone_from(&schedule.run.spec.agent);
    }
    ScheduleStatus { name: row.name, ..status }
}
