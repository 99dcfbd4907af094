//! A release that has a share of the users.

use std::sync::atomic::{AtomicBool, Ordering};

use futures::future::join_all;
use parking_lot::Mutex;
use reins_proto::v1::{ExecuteRunRequest, OnBehalfOf, Run, RunSpec, RunState};

use super::releases::{Desk, all};
use super::*;

impl Desk {
    async fn serve(&self, user: usize) -> Run {
        let spec = RunSpec {
            agent: "front".into(),
            input: "Hello".into(),
            conversation_id: "talk".into(),
            ..Default::default()
        };
        let on_behalf_of = Some(OnBehalfOf { user: format!("user-{user}"), roles: Vec::new() });
        let request = ExecuteRunRequest { spec: Some(spec), on_behalf_of, ..Default::default() };
        self.mesh.runs().await.execute_run(request).await.unwrap().into_inner().run.unwrap()
    }

    /// Gives each of 40 users a turn, and returns those who got version 2.
    async fn round(&self) -> Vec<usize> {
        let mut drawn = Vec::new();
        for first in (0..40).step_by(10) {
            for (user, run) in
                (first..).zip(join_all((first..first + 10).map(|user| self.serve(user))).await)
            {
                assert_eq!(run.output, all(run.agent_version as u32));
                drawn.extend((run.agent_version == 2).then_some(user));
            }
        }
        drawn
    }

    async fn monitor(&self, settings: &str) {
        self.fake.on("/hook", |_| Reply::status(200, ""));
        let hook = self.fake.url("/hook");
        let checks = "scoring: {properties: ['!output.contains(\"stamp-2\")']}";
        self.mesh.apply(&format!("kind: Monitor\nname: front\nsample_rate: 1\nmin_runs: 10\n{checks}\nwebhook: {hook}\n{settings}")).await;
    }
}

#[tokio::test]
async fn users_keep_their_side_and_the_sides_are_compared() {
    let desk = Desk::on(Mesh::start().await).await;
    desk.monitor("").await;
    desk.draft(&desk.graph(2)).await;
    desk.cli("release front --percent 30").await.ok();
    let drawn = desk.round().await;
    assert!((5..20).contains(&drawn.len()), "{drawn:?}");
    assert_eq!(desk.round().await, drawn);
    let rated = desk.serve(drawn[0]).await.id;
    let other = desk.serve((0..).find(|user| !drawn.contains(user)).unwrap()).await.id;
    for (run, score) in [(rated, 0), (other, 1)] {
        desk.cli(&format!("runs feedback {run} --score {score}")).await.ok();
    }

    // Without `roll_back`, the Monitor only raises an alert.
    let told = desk.fake.received("/hook", 1).await[0].json();
    assert_eq!((&told["state"], &told["release"]), (&json!("firing"), &json!(1)));
    let compared = eventually("every run to be compared", async || {
        let compared = desk.cli("releases front --compare").json().await;
        (each(&compared["differences"], "metric")[1] == "feedback").then_some(compared)
    })
    .await;
    let metrics = [
        "completion_rate",
        "feedback",
        "answered",
        "mean_turns",
        "mean_tokens",
        "mean_cost",
        "mean_seconds",
    ];
    assert_eq!(each(&compared["differences"], "metric"), json!(metrics));
    assert_eq!(compared["candidateRuns"], (2 * drawn.len() + 1).to_string());
    let completion = &compared["differences"][0];
    assert_eq!(
        (&completion["cases"], &completion["conclusion"]),
        (&json!(drawn.len()), &json!("CONCLUSION_WORSE"))
    );
    assert!(completion["high"].as_f64() < Some(-0.5), "{completion}");

    assert!(desk.cli("release front 2 --percent 60").await.ok().contains("Release 1 of front"));
    let wider = desk.round().await;
    assert!(
        wider.len() > drawn.len() && drawn.iter().all(|user| wider.contains(user)),
        "{wider:?}"
    );
    desk.cli("rollback front").await.ok();
    assert_eq!(desk.round().await, [0; 0]);
    assert_eq!(desk.fake.received("/hook", 2).await[1].json()["state"], "superseded");
}

async fn a_monitor_rolls_a_worse_release_back(mesh: Mesh) {
    let desk = Desk::on(mesh).await;
    desk.monitor("roll_back: true").await;
    desk.draft(&desk.graph(2)).await;
    desk.cli("release front --percent 50").await.ok();
    assert!(!desk.round().await.is_empty());

    let told = desk.fake.received("/hook", 1).await[0].json();
    assert_eq!((&told["state"], &told["agent_version"]), (&json!("rolled_back"), &json!(2)));
    assert_eq!(desk.round().await, [0; 0]);
    let listed = desk.cli("releases front").await.ok();
    assert!(
        listed.contains("rolled-back") && listed.contains("completion_rate of front is 0.00"),
        "{listed}"
    );
    assert!(desk.cli("releases front --compare").await.ok().contains("worse"));
    let entries = desk.cli("audit list --action release.undo").json().await["entries"].take();
    assert_eq!(
        (each(&entries, "actor"), each(&entries, "resource")),
        (json!(["Monitor/front"]), json!(["front#1"]))
    );
    assert_eq!(desk.fake.requests("/hook").len(), 1);
}

#[tokio::test]
async fn a_worse_release_is_rolled_back_with_an_audit_entry_and_a_webhook() {
    a_monitor_rolls_a_worse_release_back(Mesh::start().await).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_worse_release_is_rolled_back_with_an_audit_entry_and_a_webhook_on_postgres() {
    a_monitor_rolls_a_worse_release_back(Mesh::builder().postgres().start().await).await;
}

/// Successive calls go to the two runtimes in turn. Nothing here waits: the very next run on each
/// has the new versions.
#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn under_load_both_runtimes_follow_a_release_at_once_and_mix_no_versions_on_postgres() {
    let (mesh, _second) = two_runtimes().await;
    let desk = Desk::on(mesh).await;
    desk.draft(&desk.graph(2)).await;
    // The version that every run must have which starts and ends while this stays the same.
    let expected = Mutex::new((0, Some(1)));
    let (checked, is_over) = (Mutex::new([0; 7]), AtomicBool::new(false));
    let load = (0..8).map(|first| {
        let (desk, expected, checked, is_over) = (&desk, &expected, &checked, &is_over);
        async move {
            for user in (first..).step_by(8).take_while(|_| !is_over.load(Ordering::Relaxed)) {
                let before = *expected.lock();
                let run = desk.serve(user).await;
                assert_eq!(
                    (run.state(), run.output),
                    (RunState::Succeeded, all(run.agent_version as u32))
                );
                if let (phase, Some(version)) = before
                    && *expected.lock() == before
                {
                    assert_eq!(run.agent_version, version);
                    checked.lock()[phase] += 1;
                }
            }
        }
    });
    let changes = async {
        for (phase, (command, version)) in
            (1..).zip([("release front", 2), ("rollback front", 1)].repeat(3))
        {
            *expected.lock() = (phase, None);
            desk.cli(command).await.ok();
            *expected.lock() = (phase, Some(version));
            eventually("runs after the change", async || {
                (checked.lock()[phase] >= 16).then_some(())
            })
            .await;
        }
        is_over.store(true, Ordering::Relaxed);
    };
    tokio::join!(join_all(load), changes);
}
