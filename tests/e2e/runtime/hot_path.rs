//! What a step costs, counted from each service's metrics and from the runtime's database file.

use std::collections::BTreeMap;

use reins_store::{Db, params};

use super::*;

type Counts = BTreeMap<String, i64>;

/// The RPCs that each internal service has served, and the commits of those that are on a run's
/// path and have no background work. The feeds are left out: they go by time, not by step.
async fn counts(mesh: &Mesh) -> Counts {
    let mut counts = Counts::new();
    for service in ["runtime", "tool-registry", "tool-executor", "memory", "evaluator"] {
        for line in mesh.scrape(service, "/metrics").await.lines() {
            let (series, value) = line.rsplit_once(' ').unwrap_or_default();
            let name = match series.split('{').next().unwrap() {
                "reins_rpc_requests_total" => {
                    series.split_once('/').unwrap().1.split('"').next().unwrap().into()
                }
                "reins_database_commit_duration_seconds_count" => format!("commits of {service}"),
                _ => continue,
            };
            *counts.entry(name).or_default() += value.parse::<f64>().unwrap() as i64;
        }
    }
    let background = [
        "TakeFeed",
        "TakeAlerts",
        "Check",
        "DescribeTools",
        "commits of runtime",
        "commits of evaluator",
    ];
    counts.retain(|name, _| !background.contains(&name.as_str()));
    counts
}

async fn counts_since(mesh: &Mesh, before: &Counts) -> Vec<(String, i64)> {
    let added = |(name, count): (String, i64)| {
        let added = count - before.get(&name).unwrap_or(&0);
        (added > 0).then_some((name, added))
    };
    counts(mesh).await.into_iter().filter_map(added).collect()
}

/// The commits and the bytes of a run's journal.
async fn stored(db: &Db, id: &str) -> (i64, i64) {
    let sql = "SELECT COUNT(*), SUM(LENGTH(events)) FROM entries WHERE run_id = $1";
    let row = db.first(sql, params![id]).await.unwrap().unwrap();
    (row.get(0).unwrap(), row.get(1).unwrap())
}

async fn runtime_database(mesh: &Mesh) -> Db {
    Db::open(&mesh.service("runtime").env["REINS_DATABASE"], "", &[]).await.unwrap()
}

#[tokio::test]
async fn a_read_step_costs_two_rpcs_and_two_commits_and_two_come_before_the_first_model_call() {
    const STEPS: i64 = 10;
    let (fake, mesh, gate) = (Fake::start().await, Mesh::start().await, Gate::default());
    let first = gate.clone();
    fake.on_model(move |request| match request.step() as i64 {
        STEPS => Reply::text("Done"),
        key => Reply::call("lookup", json!({ "key": key })).held(&first),
    });
    mesh.apply(&fake.assistant(&[("lookup", "read")])).await;
    let (db, before) = (runtime_database(&mesh).await, counts(&mesh).await);
    let named = |counts: &[(&str, i64)]| {
        Vec::from_iter(counts.iter().map(|(name, n)| (name.to_string(), *n)))
    };

    let id = start(&mesh, "Hello").await;
    gate.reached(1).await;
    assert_eq!(stored(&db, &id).await.0, 2);
    let opening = [("AssembleContext", 1), ("CreateRun", 1), ("ResolveTools", 1)];
    assert_eq!(counts_since(&mesh, &before).await, named(&opening));

    let before = counts(&mesh).await;
    gate.open();
    eventually("the stored turn", async || counts(&mesh).await.remove("StoreTurn")).await;
    let rest =
        [("CallTool", STEPS), ("ExecuteTool", STEPS), ("StoreTurn", 1), ("commits of memory", 1)];
    assert_eq!(counts_since(&mesh, &before).await, named(&rest));
    assert_eq!(stored(&db, &id).await.0, 2 + 2 * STEPS + 1);
}

#[tokio::test]
async fn storage_is_linear_in_events() {
    let (fake, mesh) = (Fake::start().await, Mesh::start().await);
    fake.on("/tools/lookup", |_| Reply::json(json!("word ".repeat(200))));
    mesh.apply(&format!("{}limits: {{max_turns: 100}}\n", fake.assistant(&[("lookup", "read")])))
        .await;
    let db = runtime_database(&mesh).await;
    for steps in [10, 80] {
        look_up(&fake, steps);
        let (_, bytes) = stored(&db, &mesh.run("assistant", "Hello").await.id).await;
        assert!(
            (1000..1500).contains(&(bytes as usize / steps)),
            "{bytes} bytes for {steps} steps"
        );
    }
}

#[tokio::test]
async fn choosing_a_release_adds_no_rpc_to_a_run() {
    let (fake, mesh) = (Fake::start().await, Mesh::start().await);
    look_up(&fake, 2);
    let resources = fake.assistant(&[("lookup", "read")]);
    mesh.apply(&resources).await;
    let cost = async || {
        let before = counts(&mesh).await;
        let run = mesh.run("assistant", "Hello").await;
        let is_stored =
            async || (counts(&mesh).await.get("StoreTurn") > before.get("StoreTurn")).then_some(());
        eventually("the stored turn", is_stored).await;
        (run.agent_version, counts_since(&mesh, &before).await)
    };
    let (_, applied) = cost().await;
    let draft = resources.replace("You help.", "You assist.");
    mesh.cli(["apply", "--draft", "-f", "-"]).stdin(draft).await.ok();
    for percent in ["99", "100"] {
        mesh.cli(["release", "assistant", "--percent", percent]).await.ok();
        assert_eq!(cost().await, (2, applied.clone()));
    }
}
