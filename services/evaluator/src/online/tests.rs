use std::sync::atomic::{AtomicI64, Ordering};

use AlertState::{Firing, Recovered, Superseded};
use reins_proto::time;
use reins_proto::v1::*;
use reins_store::testing::TestDb;
use reins_store::{Batch, Db, on_both_databases};

use super::monitor::{Trigger, Watch};
use super::quality::History;
use super::{alerts, records, sampler};
use crate::MIGRATIONS;
use crate::erasure::{self, Erased};

const TRIGGER: Trigger =
    Trigger { window: 20, min_runs: 10, baseline_version: None, max_drop: 0.1 };

fn caller(user: &str) -> Caller {
    Caller { tenant: "acme".into(), user: user.into(), ..Default::default() }
}

fn history(db: &Db) -> History<'_> {
    History { db, tenant: "acme", agent: "shop" }
}

/// A run of ann's that took two seconds. Each ends after the one before.
fn run(agent_version: i64) -> Run {
    static COUNT: AtomicI64 = AtomicI64::new(0);
    let count = COUNT.fetch_add(1, Ordering::Relaxed);
    let end = time::now() - 60_000 + count;
    Run {
        id: format!("run{count}"),
        agent: "shop".into(),
        agent_version,
        user: "ann".into(),
        origin: Origin::User.into(),
        state: RunState::Succeeded.into(),
        turns: 3,
        usage: Some(Usage { input_tokens: 70, output_tokens: 30, ..Default::default() }),
        create_time: Some(time::timestamp(end - 2000)),
        end_time: Some(time::timestamp(end)),
        ..Default::default()
    }
}

async fn deliver(db: &Db, runs: &[Run], sampled: bool) {
    let mut batch = Batch::new();
    runs.iter().for_each(|run| records::insert(&mut batch, &caller("ann"), run, sampled));
    db.commit(batch).await.unwrap();
}

/// Adds scored runs, and returns each alert's version, baseline and state, oldest first.
async fn traffic(db: &Db, version: i64, grade: Grade, count: usize) -> Vec<(i64, i64, AlertState)> {
    let runs: Vec<_> = (0..count).map(|_| run(version)).collect();
    deliver(db, &runs, true).await;
    let scored = runs.iter().map(|run| async {
        let (record, _) = records::sample(db, &run.id).await.unwrap().unwrap();
        assert!(
            records::save_scores(db, &RunRecord { grade: grade.into(), ..record }).await.unwrap()
        );
    });
    futures::future::join_all(scored).await;
    alerts::review(history(db), Some(TRIGGER), None).await.unwrap();
    let alerts = alerts::list(db, "acme", Default::default()).await.unwrap().alerts;
    alerts.iter().rev().map(|it| (it.agent_version, it.baseline_version, it.state())).collect()
}

async fn a_run_that_is_delivered_twice_is_recorded_and_scored_once(db: TestDb) {
    let db = db.open(&[MIGRATIONS]).await;
    let runs = [run(1)];
    deliver(&db, &runs, true).await;
    let take = async || {
        let taken = sampler::QUEUE.take(&db, &reins_fair::FairSemaphore::new(9), 9).await.unwrap();
        Vec::from_iter(taken.into_iter().map(|(key, ..)| key))
    };
    assert_eq!(take().await, [runs[0].id.clone()]);
    assert_eq!(take().await, [""; 0]);
    let record = records::get(&db, &caller("ann"), &runs[0].id).await.unwrap();
    assert_eq!((record.turns, record.duration.unwrap().seconds, record.scoring), (3, 2, true));

    assert!(records::save_scores(&db, &record).await.unwrap());
    deliver(&db, &runs, true).await;
    assert!(!records::save_scores(&db, &record).await.unwrap());
    assert!(records::get(&db, &caller("bo"), &runs[0].id).await.is_err());
}

async fn the_latest_feedback_wins_in_any_order_of_delivery(db: TestDb) {
    let db = db.open(&[MIGRATIONS]).await;
    let plain = run(1);
    let rated = |score, millis| {
        let feedback =
            Feedback { score, create_time: Some(time::timestamp(millis)), ..Default::default() };
        Run { feedback: Some(feedback), ..plain.clone() }
    };
    deliver(&db, &[rated(0.25, 2), rated(1.0, 1), plain.clone()], false).await;
    let record = records::get(&db, &caller("ann"), &plain.id).await.unwrap();
    assert_eq!(record.scores[0].value, Some(0.25));
}

async fn quality_counts_users_top_level_runs_by_version(db: TestDb) {
    let db = db.open(&[MIGRATIONS]).await;
    for (grade, count) in [(Grade::Passed, 3), (Grade::Failed, 1), (Grade::Error, 2)] {
        traffic(&db, 1, grade, count).await;
    }
    let child = Run { parent_id: "parent".into(), ..run(2) };
    deliver(&db, &[run(2), child, Run { origin: Origin::Experiment.into(), ..run(2) }], false)
        .await;

    let report = history(&db).report(&Default::default(), 2).await.unwrap();
    let [second, first] = &report.versions[..] else { panic!("{report:?}") };
    assert_eq!((second.runs, second.completion_rate, second.mean_tokens), (1, None, 100.0));
    assert_eq!(
        (first.passed, first.failed, first.errors, first.completion_rate),
        (3, 1, 2, Some(0.75))
    );
    assert_eq!(report.periods.iter().map(|period| period.runs).sum::<i64>(), 7);
    assert_eq!((report.rolling[0].runs, report.rolling[0].errors), (2, 2));

    let mut request =
        ListRunRecordsRequest { agent: "shop".into(), page_size: 4, ..Default::default() };
    request.page_token = records::list(&db, "acme", request.clone()).await.unwrap().next_page_token;
    assert_eq!(records::list(&db, "acme", request).await.unwrap().records.len(), 3);
}

async fn a_version_that_fell_is_no_baseline_for_the_next(db: TestDb) {
    let db = db.open(&[MIGRATIONS]).await;
    assert_eq!(traffic(&db, 1, Grade::Passed, 20).await, []);
    assert_eq!(traffic(&db, 2, Grade::Failed, 9).await, []);
    assert_eq!(traffic(&db, 2, Grade::Failed, 1).await, [(2, 1, Firing)]);
    assert_eq!(traffic(&db, 3, Grade::Failed, 10).await, [(2, 1, Superseded), (3, 1, Firing)]);
    assert_eq!(traffic(&db, 4, Grade::Passed, 10).await, [(2, 1, Superseded), (3, 1, Superseded)]);
}

async fn a_first_version_is_held_against_its_own_first_runs_and_can_recover(db: TestDb) {
    let db = db.open(&[MIGRATIONS]).await;
    assert_eq!(traffic(&db, 1, Grade::Passed, 40).await, []);
    assert_eq!(traffic(&db, 1, Grade::Error, 20).await, []);
    assert_eq!(traffic(&db, 1, Grade::Failed, 3).await, []);
    assert_eq!(traffic(&db, 1, Grade::Failed, 9).await, [(1, 1, Firing)]);
    assert_eq!(traffic(&db, 1, Grade::Passed, 20).await, [(1, 1, Recovered)]);
}

async fn erasure_removes_records_and_shuts_out_late_ones(db: TestDb) {
    let db = db.open(&[MIGRATIONS]).await;
    let (old, others) = (run(1), Run { user: "bo".into(), ..run(1) });
    deliver(&db, &[old.clone(), others.clone()], true).await;
    while !erasure::erase(&db, "acme", "ann").await.unwrap() {}
    assert!(records::get(&db, &caller("ann"), &old.id).await.is_err());
    assert!(records::get(&db, &caller("bo"), &others.id).await.is_ok());

    let new = Run { create_time: Some(time::timestamp(time::now() + 1000)), ..run(1) };
    let erased = Erased::since(&db, [&old, &others, &new].into_iter()).await.unwrap();
    assert_eq!([&old, &others, &new].map(|run| erased.covers("acme", run)), [true, false, false]);
}

async fn retention_spares_runs_that_wait_to_be_scored(db: TestDb) {
    let db = db.open(&[MIGRATIONS]).await;
    let (old, waiting) = ([run(1)], [run(1)]);
    deliver(&db, &old, false).await;
    deliver(&db, &waiting, true).await;
    erasure::prune_once(&db, time::now()).await.unwrap();
    assert!(records::get(&db, &caller("ann"), &old[0].id).await.is_err());
    assert!(records::get(&db, &caller("ann"), &waiting[0].id).await.is_ok());
}

on_both_databases!(
    a_run_that_is_delivered_twice_is_recorded_and_scored_once,
    the_latest_feedback_wins_in_any_order_of_delivery,
    quality_counts_users_top_level_runs_by_version,
    a_version_that_fell_is_no_baseline_for_the_next,
    a_first_version_is_held_against_its_own_first_runs_and_can_recover,
    erasure_removes_records_and_shuts_out_late_ones,
    retention_spares_runs_that_wait_to_be_scored,
);

/// The share of new versions that raise an alert within `runs` scored runs, under the default
/// trigger, if the baseline's runs pass with a chance of 0.9 and theirs with `chance`.
fn alert_rate(chance: f64, runs: usize) -> f64 {
    const VERSIONS: usize = 300;
    let trigger @ Trigger { window, min_runs, .. } = Trigger::default();
    let mut random = fastrand::Rng::with_seed(7);
    let mut draw = |chance: f64, count: usize| -> Vec<_> {
        (0..count).map(|_| f64::from(random.f64() < chance)).collect()
    };
    let alerted = (0..VERSIONS).filter(|_| {
        let (baseline, values) = (draw(0.9, window), draw(chance, runs));
        (min_runs..=runs).any(|end| {
            alerts::has_fallen(&values[end.saturating_sub(window)..end], &baseline, trigger, end)
        })
    });
    let rate = alerted.count() as f64 / VERSIONS as f64;
    println!("chance {chance}, {runs} runs: alerts on {rate:.3}");
    rate
}

#[test]
fn simulated_alerts_are_rare_for_an_equal_version_and_usual_for_a_worse_one() {
    let rates = [0.9, 0.7].map(|chance| [100, 1000].map(|runs| alert_rate(chance, runs)));
    let [[equal_soon, equal_late], [worse_soon, worse_late]] = rates;
    assert!(equal_soon <= 0.02 && equal_late <= 0.02, "{rates:?}");
    assert!(worse_soon >= 0.8 && worse_late >= 0.95, "{rates:?}");
}

#[test]
fn runs_are_sampled_at_the_set_rate() {
    let sampled = |rate| {
        let watch =
            Watch::compile(&Monitor { sample_rate: Some(rate), ..Default::default() }).unwrap();
        (0..4000).filter(|run| watch.samples(&format!("run{run}"))).count()
    };
    assert_eq!((sampled(0.0), sampled(1.0)), (0, 4000));
    assert!((900..1100).contains(&sampled(0.25)));
}

#[test]
fn a_wrong_monitor_names_its_field() {
    let problem = |monitor| Watch::compile(&monitor).err().unwrap();
    assert!(
        problem(Monitor { sample_rate: Some(10.0), ..Default::default() })
            .starts_with("sample_rate")
    );
    assert!(problem(Monitor { window: Some(-1), ..Default::default() }).starts_with("window"));
    assert!(problem(Monitor { min_runs: Some(101), ..Default::default() }).starts_with("min_runs"));
}
