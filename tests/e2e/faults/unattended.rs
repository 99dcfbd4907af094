//! Schedules and webhooks on two gateways and two runtimes, which are killed as the times come.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fastrand::Rng;
use reins_proto::time;
use serde_json::Value;
use tokio::time::sleep;

use super::cluster::Cluster;
use crate::support::*;

const SCHEDULES: usize = 40;
const MINUTES: usize = 2;

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL's programs"]
async fn faults_short_lose_no_due_time_and_no_event() {
    let (mut cluster, fake, mut rng) =
        (Cluster::start().await, Fake::start().await, Rng::with_seed(super::seed()));
    fake.on_model(|_| Reply::text("Done"));
    fake.on("/hook", |_| Reply::status(204, ""));
    store_signing_key(&cluster.mesh).await;
    let mut yaml = fake.assistant(&[]);
    yaml += &format!(
        "---\nkind: Webhook\nname: all\nurl: {}\nsecret: signing\nevents: [run.ended]\n",
        fake.url("/hook")
    );
    for number in 0..SCHEDULES {
        yaml += &format!(
            "---\nkind: Schedule\nname: s{number}\ncron: '* * * * *'\nagent: assistant\ninput: Report.\noverlap: allow\n"
        );
    }
    cluster.mesh.apply(&yaml).await;

    let mut minutes = Vec::new();
    for _ in 0..MINUTES {
        let minute = (time::now() / 60_000 + 1) * 60_000;
        sleep(Duration::from_millis((minute - time::now()).max(0) as u64)).await;
        minutes.push(jiff::Timestamp::from_millisecond(minute).unwrap().to_string());
        // The first kills meet the starts, and the later ones the deliveries.
        for pause in [200, 1500, 3000] {
            for kill in cluster.kills_of(&["gateway", "runtime"], &mut rng) {
                sleep(Duration::from_millis(rng.u64(..pause))).await;
                cluster.inflict(kill).await;
            }
        }
    }
    cluster.recover().await;

    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let runs = eventually("a finished run for every time", async || {
        let listed = cluster.mesh.cli(["runs", "list", "--limit", "1000"]).json().await;
        let mut runs = BTreeMap::new();
        for run in listed["runs"].as_array()? {
            let (name, due) =
                (text(&run["labels"]["reins.schedule"]), text(&run["labels"]["reins.due_time"]));
            if minutes.contains(&due) && run["endTime"].is_string() {
                assert_eq!(
                    runs.insert((name, due), text(&run["id"])),
                    None,
                    "a time started two runs"
                );
            }
        }
        (runs.len() == SCHEDULES * MINUTES).then(|| BTreeSet::from_iter(runs.into_values()))
    })
    .await;
    let told = || {
        Vec::from_iter(
            fake.requests("/hook").iter().map(|post| text(&post.json()["data"]["run_id"])),
        )
    };
    eventually("every ending to be told", async || {
        runs.is_subset(&BTreeSet::from_iter(told())).then_some(())
    })
    .await;
    let posts = told().iter().filter(|id| runs.contains(*id)).count();
    println!("{} times, {} kills, {posts} posts", runs.len(), MINUTES * 12);
}
