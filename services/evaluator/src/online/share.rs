//! Watches a release that has a share of the users, and rolls it back if it does worse.

use reins_proto::v1::{
    AlertState, Caller, CompareShareResponse, ListReleasesResponse, QualityAlert, RollBackRequest,
};
use reins_proto::{role, time};
use reins_store::{Batch, Error, params};
use tonic::{Code, Status};

use super::alerts;
use super::monitor::Watch;
use super::quality::{History, SERIES};
use crate::analysis::sides::{self, Side};
use crate::peers::Peers;
use crate::text::new_id;

/// A comparison reads this many of each side's latest values.
const MAX_VALUES: i64 = 20_000;
/// What the alert on a share is stored under in place of a metric, since a share has one at most.
const ALERT_KEY: &str = "share";

/// Each metric that is compared, with the column that has it.
const METRICS: [(&str, &str); 8] = [
    ("completion_rate", "completion"),
    ("output_quality", "quality"),
    ("feedback", "feedback"),
    ("answered", "succeeded"),
    ("mean_turns", "turns"),
    ("mean_tokens", "tokens"),
    ("mean_cost", "cost"),
    ("mean_seconds", "seconds"),
];

/// Who a Monitor is to the runtime, and so in the audit log.
pub fn monitor_caller(history: History<'_>) -> Caller {
    Caller {
        tenant: history.tenant.into(),
        user: format!("Monitor/{}", history.agent),
        roles: vec![role::ADMIN.into()],
        ..Caller::default()
    }
}

/// A column's values outside the share of `release`, and then in it.
async fn read_sides(history: History<'_>, release: i64, column: &str) -> Result<[Side; 2], Error> {
    let sql = format!(
        "SELECT CAST(SUM(runs) AS BIGINT), COUNT(*), AVG(mean), AVG(mean * mean) FROM (
            SELECT COUNT(*) AS runs, AVG(CAST({column} AS DOUBLE PRECISION)) AS mean FROM (
                SELECT user_id, {column} FROM records
                WHERE tenant = $1 AND agent = $2 AND candidate = $3 AND in_share = $4
                AND {column} IS NOT NULL ORDER BY end_time DESC LIMIT {MAX_VALUES}
            ) AS latest GROUP BY user_id
         ) AS users HAVING COUNT(*) > 0"
    );
    let mut sides = [Side::default(); 2];
    for (side, is_candidate) in sides.iter_mut().zip([false, true]) {
        let params = params![history.tenant, history.agent, release, is_candidate];
        if let Some(row) = history.db.first(sql.clone(), params).await? {
            *side = Side {
                runs: row.get(0)?,
                users: row.get(1)?,
                mean: row.get(2)?,
                mean_square: row.get(3)?,
            };
        }
    }
    Ok(sides)
}

pub async fn compare(history: History<'_>, release: i64) -> Result<CompareShareResponse, Error> {
    let mut response = CompareShareResponse::default();
    for (metric, column) in METRICS {
        let [baseline, candidate] = read_sides(history, release, column).await?;
        response.baseline_runs = response.baseline_runs.max(baseline.runs);
        response.candidate_runs = response.candidate_runs.max(candidate.runs);
        if baseline.runs > 0 && candidate.runs > 0 {
            response.differences.push(sides::difference(metric, baseline, candidate));
        }
    }
    Ok(response)
}

/// Raises, acts on and ends the alert on an agent's share, and says whether it changed.
///
/// The alert is stored before the rollback is asked for, so a crash between the two loses neither.
pub async fn review(
    peers: &Peers,
    history: History<'_>,
    watch: Option<&Watch>,
    releases: &ListReleasesResponse,
) -> Result<bool, Status> {
    let mut firing = alerts::find_firing(history, ALERT_KEY).await?;
    let is_new = firing.is_none() && releases.candidate != 0;
    if is_new && let Some(watch) = watch {
        raise_if_fallen(history, watch, releases).await?;
        firing = alerts::find_firing(history, ALERT_KEY).await?;
    }
    let Some(alert) = firing else { return Ok(false) };
    let state = match watch {
        Some(watch) if alert.release == releases.candidate => match watch.rolls_back {
            true => roll_back(peers, history, &alert).await?,
            false if has_recovered(history, watch, &alert).await? => AlertState::Recovered,
            false => return Ok(is_new),
        },
        _ => outcome(releases, &alert),
    };
    let mut batch = Batch::new();
    alerts::end(&mut batch, alert, state);
    history.db.commit(batch).await?;
    Ok(true)
}

async fn raise_if_fallen(
    history: History<'_>,
    watch: &Watch,
    releases: &ListReleasesResponse,
) -> Result<(), Error> {
    let (History { db, tenant, agent }, release) = (history, releases.candidate);
    for series in SERIES {
        let metric = series.metric;
        let [baseline, candidate] = read_sides(history, release, series.column).await?;
        if baseline.runs.min(candidate.runs) < watch.trigger.min_runs as i64
            || !sides::has_fallen(metric, baseline, candidate, watch.trigger.max_drop)
        {
            continue;
        }
        let listed = releases.releases.iter().find(|it| it.number == release);
        let alert = QualityAlert {
            id: new_id("alert"),
            agent: agent.into(),
            agent_version: listed.map_or(0, |it| it.agent_version),
            metric: metric.into(),
            value: candidate.mean,
            baseline: baseline.mean,
            baseline_version: releases.live_version,
            state: AlertState::Firing.into(),
            summary: format!(
                "{metric} of {agent} is {:.2} for the {} users of release {release}, and {:.2} for the {} others",
                candidate.mean, candidate.users, baseline.mean, baseline.users
            ),
            create_time: Some(time::timestamp(time::now())),
            release,
            ..Default::default()
        };
        let mut batch = Batch::new();
        // If a rollback follows, the webhook is told only of that.
        alerts::raise(&mut batch, tenant, ALERT_KEY, &alert, !watch.rolls_back);
        return db.commit(batch).await.map(drop);
    }
    Ok(())
}

/// Whether the drop is back within half the threshold. At the whole one, the alert could flap.
async fn has_recovered(
    history: History<'_>,
    watch: &Watch,
    alert: &QualityAlert,
) -> Result<bool, Error> {
    let Some(series) = SERIES.iter().find(|series| series.metric == alert.metric) else {
        return Ok(false);
    };
    let [baseline, candidate] = read_sides(history, alert.release, series.column).await?;
    Ok(baseline.mean - candidate.mean <= watch.trigger.max_drop / 2.0)
}

/// Returns the state in which the alert ends.
async fn roll_back(
    peers: &Peers,
    history: History<'_>,
    alert: &QualityAlert,
) -> Result<AlertState, Status> {
    let request = RollBackRequest {
        agent: alert.agent.clone(),
        candidate: alert.release,
        reason: alert.summary.clone(),
        ..Default::default()
    };
    let caller = monitor_caller(history);
    match peers.roll_back(&caller, request).await {
        // A person, or another replica, has ended the share meanwhile.
        Err(status) if status.code() == Code::FailedPrecondition => {
            Ok(outcome(&peers.releases(&caller, &alert.agent).await?, alert))
        }
        done => done.map(|()| AlertState::RolledBack),
    }
}

/// The state in which an alert ends once its share is over. If the alert caused the rollback, its
/// summary is the rollback's reason.
fn outcome(releases: &ListReleasesResponse, alert: &QualityAlert) -> AlertState {
    let release = releases.releases.iter().find(|it| it.number == alert.release);
    match release.is_some_and(|it| it.rollback_reason == alert.summary) {
        true => AlertState::RolledBack,
        false => AlertState::Superseded,
    }
}
