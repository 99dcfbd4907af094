//! Raising and ending alerts, by comparing an agent's newest version with its baseline.

use std::collections::HashSet;
use std::time::Duration;

use parking_lot::Mutex;
use reins_mesh::page;
use reins_mesh::retry::retry_while_unavailable;
use reins_proto::time;
use reins_proto::v1::{
    AlertState, ListQualityAlertsRequest, ListQualityAlertsResponse, QualityAlert,
};
use reins_store::{Batch, Db, Error, Row, Value, params};
use reins_telemetry::metrics::{self, Gauge};
use tokio::sync::Notify;
use tokio::time::sleep;
use tonic::Status;

use super::monitor::Trigger;
use super::quality::{History, SERIES, Series};
use super::share;
use crate::Evaluator;
use crate::analysis::stats::{self, EPSILON};
use crate::text::new_id;

/// The level for a version's first window. The test is made again as each run comes in, so its
/// Nth window gets 1/N² of this, and the levels of all windows have a small sum.
const SIGNIFICANCE: f64 = 0.005;
/// After this many windows the level is so low that it need fall no further.
const COUNTED_WINDOWS: usize = 100;
/// A baseline has up to this many windows of runs, so that it is seldom high by luck.
const BASELINE_WINDOWS: usize = 10;
/// Under load, the runs of this long share one review.
const PAUSE: Duration = Duration::from_secs(1);
/// Spelled out, since only a literal lets the database use the partial index.
const FIRING: &str = "state = 1";

static FIRING_ALERTS: Gauge<0> =
    Gauge::new("reins_evaluation_alerts_firing", "Quality alerts that are firing.", []);

/// The agents whose alerts may be out of date.
#[derive(Default)]
pub struct Reviews {
    agents: Mutex<HashSet<(String, String)>>,
    wake: Notify,
}

impl Reviews {
    pub fn request(&self, tenant: &str, agent: &str) {
        self.agents.lock().insert((tenant.into(), agent.into()));
        self.wake.notify_one();
    }
}

pub async fn watch(evaluator: &Evaluator) {
    let (db, reviews) = (&evaluator.db, &evaluator.reviews);
    // Requests do not outlive a process, so the first review covers every scored agent.
    let scored = "SELECT DISTINCT tenant, agent FROM records WHERE grade IS NOT NULL";
    let rows = retry_while_unavailable(|| db.query(scored, params![])).await;
    for row in rows.unwrap_or_default() {
        reviews.request(row.get(0).unwrap_or_default(), row.get(1).unwrap_or_default());
    }
    loop {
        reviews.wake.notified().await;
        let agents = std::mem::take(&mut *reviews.agents.lock());
        for (tenant, agent) in &agents {
            let attempt = || review_agent(evaluator, History { db, tenant, agent });
            match retry_while_unavailable(attempt).await {
                Ok(false) => {}
                Ok(true) => evaluator.new_notification.notify_one(),
                Err(status) => tracing::warn!(tenant, agent, cause = status.message(), "no review"),
            }
        }
        sleep(PAUSE).await;
    }
}

/// Reviews an agent's share and its versions, and says whether any alert changed.
async fn review_agent(evaluator: &Evaluator, history: History<'_>) -> Result<bool, Status> {
    let monitor = evaluator.monitor(history.tenant, history.agent).await?;
    let watch = monitor.as_ref().map(|monitor| &monitor.compiled);
    let releases = match watch {
        Some(_) => evaluator.peers.releases(&share::monitor_caller(history), history.agent).await?,
        None => Default::default(),
    };
    let has_share_changed = share::review(&evaluator.peers, history, watch, &releases).await?;
    let live_version = Some(releases.live_version).filter(|version| *version > 0);
    Ok(review(history, watch.map(|it| it.trigger), live_version).await? || has_share_changed)
}

/// Brings the alerts on an agent's versions up to date, and says whether any changed. An agent with
/// no Monitor has no trigger. Versions after `live_version` have been rolled back, or are drafts.
pub async fn review(
    history: History<'_>,
    trigger: Option<Trigger>,
    live_version: Option<i64>,
) -> Result<bool, Error> {
    let History { db, tenant, agent } = history;
    let (mut batch, newest) = (Batch::new(), live_version.unwrap_or(i64::MAX));
    for series in SERIES {
        let mut firing = find_firing(history, series.metric).await?;
        let Some(trigger) = trigger else {
            firing.into_iter().for_each(|alert| end(&mut batch, alert, AlertState::Superseded));
            continue;
        };
        if let Some(alert) = firing.take_if(|alert| alert.agent_version > newest) {
            end(&mut batch, alert, AlertState::Superseded);
        }
        let Some(reading) = Reading::take(history, series, trigger, newest).await? else {
            continue;
        };
        if let Some(alert) = firing.take_if(|alert| alert.agent_version < reading.version) {
            end(&mut batch, alert, AlertState::Superseded);
        }
        let Some((baseline_version, baseline)) = &reading.baseline else { continue };
        let [now, before] = [&reading.values, baseline]
            .map(|values| stats::mean(values.iter().copied()).unwrap_or_default());
        match firing {
            // Half the threshold, so that a value which hovers there does not flap.
            Some(alert) if before - now <= trigger.max_drop / 2.0 => {
                end(&mut batch, alert, AlertState::Recovered);
            }
            None if has_fallen(&reading.values, baseline, trigger, reading.runs) => {
                let (metric, version, runs) =
                    (series.metric, reading.version, reading.values.len());
                let alert = QualityAlert {
                    id: new_id("alert"),
                    agent: agent.into(),
                    agent_version: version,
                    metric: metric.into(),
                    value: now,
                    baseline: before,
                    baseline_version: *baseline_version,
                    state: AlertState::Firing.into(),
                    summary: format!(
                        "{metric} of {agent} version {version} fell to {now:.2} over {runs} runs, \
                         from {before:.2} in version {baseline_version}"
                    ),
                    create_time: Some(time::timestamp(time::now())),
                    ..Default::default()
                };
                raise(&mut batch, tenant, metric, &alert, true);
            }
            _ => {}
        }
    }
    let changed = !batch.is_empty();
    db.commit(batch).await?;
    Ok(changed)
}

/// Whether a window lies both far and significantly below its baseline, after `runs` in all.
pub fn has_fallen(window: &[f64], baseline: &[f64], trigger: Trigger, runs: usize) -> bool {
    let mean = |values: &[f64]| stats::mean(values.iter().copied()).unwrap_or_default();
    let windows = runs.div_ceil(trigger.window).clamp(1, COUNTED_WINDOWS);
    mean(baseline) - mean(window) > trigger.max_drop - EPSILON
        && stats::p_unpaired_fall(window, baseline) < SIGNIFICANCE / windows.pow(2) as f64
}

/// The firing alert that is stored under `key`, which is a metric or the key of a share.
pub(super) async fn find_firing(
    History { db, tenant, agent }: History<'_>,
    key: &str,
) -> Result<Option<QualityAlert>, Error> {
    let sql = format!(
        "SELECT body, webhook_error FROM alerts
         WHERE {FIRING} AND tenant = $1 AND agent = $2 AND metric = $3"
    );
    db.first(sql, params![tenant, agent, key]).await?.as_ref().map(alert).transpose()
}

/// Stores a new alert under `key`, unless one is firing there already.
pub(super) fn raise(
    batch: &mut Batch,
    tenant: &str,
    key: &str,
    alert: &QualityAlert,
    notify: bool,
) {
    tracing::warn!(tenant, "{}", alert.summary);
    let QualityAlert { id, agent, agent_version, state, .. } = alert;
    let notify_time = notify.then_some(0_i64);
    batch.execute(
        "INSERT INTO alerts (id, tenant, agent, version, metric, state, body, notify_time)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8) ON CONFLICT DO NOTHING",
        params![id, tenant, agent, *agent_version, key, *state, Value::message(alert), notify_time],
    );
}

pub(super) fn end(batch: &mut Batch, mut alert: QualityAlert, state: AlertState) {
    alert.set_state(state);
    alert.end_time = Some(time::timestamp(time::now()));
    let sql = format!(
        "UPDATE alerts SET state = $2, body = $3, notify_time = 0, attempts = 0
         WHERE id = $1 AND {FIRING}"
    );
    batch.execute(sql, params![&alert.id, alert.state, Value::message(&alert)]);
}

/// The window of the newest version that has enough runs, and what to hold it against.
struct Reading {
    version: i64,
    values: Vec<f64>,
    /// How many values the version has had in all.
    runs: usize,
    baseline: Option<(i64, Vec<f64>)>,
}

impl Reading {
    async fn take(
        history: History<'_>,
        series: Series,
        trigger: Trigger,
        newest: i64,
    ) -> Result<Option<Self>, Error> {
        let mut versions = history.versions(series).await?.into_iter().filter(|it| *it <= newest);
        let Some((version, values)) =
            first_full(history, series, trigger, &mut versions, 1).await?
        else {
            return Ok(None);
        };
        let mut candidates: Vec<_> = match trigger.baseline_version {
            Some(pinned) => vec![pinned],
            None => {
                // A version that was replaced under an alert would make bad look normal.
                let sql = "SELECT version FROM alerts
                           WHERE tenant = $1 AND agent = $2 AND metric = $3 AND state <> $4";
                let recovered = AlertState::Recovered as i32;
                let params = params![history.tenant, history.agent, series.metric, recovered];
                let fallen = history.db.query(sql, params).await?;
                versions
                    .filter(|version| !fallen.iter().any(|row| row.get(0) == Ok(*version)))
                    .collect()
            }
        };
        candidates.retain(|candidate| *candidate != version);
        let mut baseline =
            first_full(history, series, trigger, &mut candidates.into_iter(), BASELINE_WINDOWS)
                .await?;
        if baseline.is_none() {
            // The version's own first runs, apart from those that are in the window.
            let mut first =
                history.earliest(series, version, (BASELINE_WINDOWS + 1) * trigger.window).await?;
            first.truncate(first.len().saturating_sub(trigger.window));
            baseline = (first.len() >= trigger.min_runs).then_some((version, first));
        }
        let runs = history.count(series, version, COUNTED_WINDOWS * trigger.window).await?;
        Ok(Some(Self { version, values, runs, baseline }))
    }
}

/// The next of `versions` that has enough runs, with its latest `windows` of values.
async fn first_full(
    history: History<'_>,
    series: Series,
    trigger: Trigger,
    versions: &mut impl Iterator<Item = i64>,
    windows: usize,
) -> Result<Option<(i64, Vec<f64>)>, Error> {
    for version in versions {
        let values = history.latest(series, version, windows * trigger.window).await?;
        if values.len() >= trigger.min_runs {
            return Ok(Some((version, values)));
        }
    }
    Ok(None)
}

fn alert(row: &Row) -> Result<QualityAlert, Error> {
    Ok(QualityAlert { webhook_error: row.get(1)?, ..row.message(0)? })
}

pub async fn list(
    db: &Db,
    tenant: &str,
    request: ListQualityAlertsRequest,
) -> Result<ListQualityAlertsResponse, Status> {
    let size = page::size(request.page_size)?;
    let before = page::after::<String>(&request.page_token)?.unwrap_or_else(|| "~".into());
    let sql = "SELECT body, webhook_error FROM alerts WHERE tenant = $1 AND id < $2
               AND (agent = $3 OR $3 = '') AND (state = $4 OR $4 = 0) ORDER BY id DESC LIMIT $5";
    let rows = db
        .query(sql, params![tenant, before, request.agent, request.state, size as i64 + 1])
        .await?;
    let mut alerts = rows.iter().map(alert).collect::<Result<Vec<_>, _>>()?;
    let next_page_token = page::finish(&mut alerts, size, |last| last.id.clone());
    Ok(ListQualityAlertsResponse { alerts, next_page_token })
}

pub fn export_metric(db: Db) {
    metrics::on_scrape(move || {
        let db = db.clone();
        async move {
            let counted =
                db.first(format!("SELECT COUNT(*) FROM alerts WHERE {FIRING}"), params![]).await;
            if let Ok(Some(Ok(count))) = counted.map(|row| row.map(|row| row.get(0))) {
                FIRING_ALERTS.set([], count);
            }
        }
    });
}
