//! Starts the runs of schedules. Any replica may handle a due time, even twice, since the run's
//! `request_id` is derived from that time.

use std::sync::Arc;

use jiff::Timestamp;
use reins_mesh::error;
use reins_proto::v1::ScheduleOutcome::{self, Failed, Missed, Retrying, Skipped, Started};
use reins_proto::{time, word};
use reins_telemetry::metrics::Counter;
use tonic::{Code, Status};
use tracing::Instrument;

use crate::definitions::Schedule;
use crate::gateway::Gateway;
use crate::schedules::{self, QUEUE, Standing};

const AT_ONCE: usize = 64;

static TIMES: Counter<1> = Counter::new(
    "reins_schedule_times_total",
    "What became of the times at which schedules were due.",
    ["outcome"],
);

pub(crate) async fn keep_time(gateway: &Arc<Gateway>) {
    for outcome in [Started, Skipped, Missed, Failed, Retrying] {
        TIMES.add([&word(outcome)], 0.0);
    }
    let perform = |id: String| {
        let span = tracing::info_span!("schedule");
        attend(gateway.clone(), id).instrument(span)
    };
    QUEUE.drain(&gateway.db, &gateway.schedule_changed, AT_ONCE, perform).await;
}

/// Deals with one time of a schedule, if one has come, and says when to look at it again.
async fn attend(gateway: Arc<Gateway>, id: String) -> Result<(), Status> {
    let Some(mut standing) = Standing::get(&gateway.db, &id).await? else { return Ok(()) };
    let all = gateway.catalog.latest(&standing.tenant).await?;
    let (schedule, now) = (schedules::definition(&all, &standing.name)?, standing.now);
    let mut visit = Visit { gateway: &gateway, schedule, standing: &mut standing };

    let retried = if let Some(first) = visit.standing.next_time.filter(|time| *time <= now) {
        let due = schedule.latest_due(first, now);
        if due != Some(first) {
            visit.miss(first);
        }
        let retried = match due {
            Some(due) => visit.start(due, schedule.may_overlap).await,
            None => None,
        };
        visit.standing.next_time = retried.or_else(|| schedule.next_after(now));
        retried
    } else if let Some(asked) = visit.standing.manual_time {
        visit.standing.manual_time = if schedule.is_in_time(asked, now) {
            visit.start(asked, true).await
        } else {
            visit.miss(asked);
            None
        };
        visit.standing.manual_time
    } else {
        None
    };
    let pause = retried.map_or(0, |time| ((now - time) / 4).clamp(1000, 30_000));
    Ok(standing.store(&gateway.db, now + pause).await?)
}

struct Visit<'a> {
    gateway: &'a Arc<Gateway>,
    schedule: &'a Schedule,
    standing: &'a mut Standing,
}

impl Visit<'_> {
    /// Starts the run that is due at `time`. It returns `time` if the start should be retried.
    async fn start(&mut self, time: i64, may_overlap: bool) -> Option<i64> {
        let last = &self.standing.last;
        if last.last_time == Some(time::timestamp(time)) && last.outcome() != Retrying {
            return None;
        }
        let (outcome, why) = match self.try_start(time, may_overlap).await {
            Ok(Skipped) => (Skipped, "the run before had not ended".into()),
            Ok(outcome) => (outcome, String::new()),
            Err(status)
                if error::is_transient(&status) || status.code() == Code::ResourceExhausted =>
            {
                (Retrying, status.message().into())
            }
            Err(status) => (Failed, status.message().into()),
        };
        self.note(time, outcome, why);
        (outcome == Retrying).then_some(time)
    }

    async fn try_start(&mut self, time: i64, may_overlap: bool) -> Result<ScheduleOutcome, Status> {
        let unfinished = self.unfinished_run().await?;
        if unfinished.is_some() && !may_overlap {
            return Ok(Skipped);
        }
        let Self { gateway, schedule, standing } = self;
        let occasion = Timestamp::from_millisecond(time).unwrap_or_default().to_string();
        let mut spec = schedule.run.spec.clone();
        spec.labels.insert("reins.due_time".into(), occasion.clone());
        let run_id =
            super::start_run(gateway, &standing.tenant, &schedule.run, spec, &occasion).await?;
        standing.last.run_id = run_id.unwrap_or_default();
        standing.earlier_run_id = unfinished.unwrap_or_default();
        Ok(Started)
    }

    /// The run, if any, that keeps the schedule's times from starting another.
    async fn unfinished_run(&self) -> Result<Option<String>, Status> {
        if self.schedule.may_overlap {
            return Ok(None);
        }
        let Standing { tenant, earlier_run_id, last, .. } = &*self.standing;
        for id in [earlier_run_id, &last.run_id] {
            let run = self.gateway.backends.run(tenant, id).await?;
            if run.is_some_and(|run| !run.state().is_final()) {
                return Ok(Some(id.clone()));
            }
        }
        Ok(None)
    }

    fn miss(&mut self, time: i64) {
        let last = &self.standing.last;
        let why = match last.outcome() {
            Retrying => last.error.clone(),
            _ => "no gateway was running in time".into(),
        };
        self.note(time, Missed, why);
    }

    fn note(&mut self, time: i64, outcome: ScheduleOutcome, why: String) {
        TIMES.inc([&word(outcome)]);
        if outcome != Started {
            let Standing { tenant, name, .. } = &self.standing;
            tracing::warn!(
                tenant,
                schedule = name,
                outcome = word(outcome),
                cause = why,
                "a schedule started no run"
            );
        }
        let last = &mut self.standing.last;
        last.set_outcome(outcome);
        last.last_time = Some(time::timestamp(time));
        last.error = why;
    }
}
