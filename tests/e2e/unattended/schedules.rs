//! Schedules on one gateway. The fault tests have them on two.

use reins_proto::v1::RunState;
use serde_json::{Value, json};

use super::{apply, audited};
use crate::support::*;

fn schedule(name: &str, cron: &str, more: &str) -> String {
    format!(
        "---\nkind: Schedule\nname: {name}\ncron: '{cron}'\nagent: assistant\ninput: Report as {name}.\n{more}\n"
    )
}

async fn status(mesh: &Mesh, name: &str) -> Value {
    let listed = mesh.cli(["get", "schedules"]).json().await;
    listed["schedules"].as_array().unwrap().iter().find(|it| it["name"] == name).unwrap().clone()
}

async fn reaches(mesh: &Mesh, name: &str, outcome: &str) -> Value {
    let outcome = format!("SCHEDULE_OUTCOME_{outcome}");
    eventually(&outcome, async || {
        Some(status(mesh, name).await).filter(|it| it["outcome"] == outcome)
    })
    .await
}

#[tokio::test]
async fn a_time_starts_a_run_unless_the_schedule_is_paused_busy_or_refused() {
    let (mesh, fake) = (Mesh::start().await, Fake::start().await);
    fake.on_model(|request| match request.texts("user").concat().contains("as busy") {
        true => Reply::call("send", json!({})),
        false => Reply::text("Done"),
    });
    let assistant =
        fake.assistant(&[("send", "write")]).replace("You help.", "You help {{vars.team}}.")
            + "variables: {type: object, properties: {team: {type: string}}}\n";
    let team = "variables: {team: sales}";
    let all = |cron| {
        let own = format!(
            "{team}\nuser: li\nroles: [user, lead]\nconversation_id: reports\ntime_zone: Asia/Shanghai"
        );
        [("report", &*own), ("paused", team), ("busy", team), ("wrong", "")]
            .map(|(name, more)| schedule(name, cron, more))
            .concat()
    };
    mesh.apply(&(assistant + &all("0 0 29 2 *"))).await;
    mesh.cli(["schedules", "pause", "paused"]).await.ok();
    let busy = mesh.cli(["schedules", "run", "busy"]).json().await;
    mesh.run_reaches(busy["runId"].as_str().unwrap(), RunState::Waiting).await;
    let busy = mesh.cli(["schedules", "run", "busy"]).json().await;
    mesh.cli(["runs", "cancel", busy["runId"].as_str().unwrap()]).await.ok();
    mesh.apply(&all("* * * * *")).await;

    let report = reaches(&mesh, "report", "STARTED").await;
    let run = mesh.run_reaches(report["runId"].as_str().unwrap(), RunState::Succeeded).await;
    assert_eq!(
        (&*run.user, &*run.conversation_id, &*run.labels["reins.schedule"]),
        ("li", "reports", "report")
    );
    assert_eq!(run.labels["reins.due_time"], report["lastTime"]);
    let prompt =
        fake.model_requests().into_iter().find(|it| it.body.contains("as report")).unwrap().body;
    assert!(prompt.contains("You help sales.") && prompt.contains("Asia/Shanghai"), "{prompt}");

    assert_eq!(reaches(&mesh, "busy", "SKIPPED").await["runId"], busy["runId"]);
    reaches(&mesh, "wrong", "FAILED").await;
    let table = mesh.cli(["get", "schedules"]).await.ok();
    assert!(
        ["paused", "succeeded", "failed to start", "`team` has no value"]
            .iter()
            .all(|it| table.contains(it)),
        "{table}"
    );
    let metrics = mesh.scrape("gateway", "/metrics").await;
    let failed = metrics
        .lines()
        .find(|it| it.starts_with("reins_schedule_times_total") && it.contains("\"failed\""));
    assert!(!failed.unwrap().ends_with(" 0"), "{metrics}");

    assert_eq!(status(&mesh, "paused").await["outcome"], "SCHEDULE_OUTCOME_UNSPECIFIED");
    assert!(mesh.cli(["schedules", "resume", "paused"]).json().await["nextTime"].is_string());
    mesh.cli(["schedules", "run", "wrong"]).await.fails(1, "`team` has no value");
    mesh.cli(["delete", "schedule", "wrong"]).await.ok();
    mesh.cli(["schedules", "run", "wrong"]).await.fails(2, "no Schedule named `wrong`");
}

#[tokio::test]
async fn a_schedule_acts_only_as_someone_whom_its_author_may_act_as() {
    let (mesh, fake) = (Mesh::start().await, Fake::start().await);
    fake.on_model(|_| Reply::text("Done"));
    mesh.apply(&fake.assistant(&[])).await;
    let admin = mesh.create_key("default", "pat", &["admin", "lead"]).await;
    let as_admin = async |more| {
        mesh.cli(["apply", "-f", "-"]).key(&admin).stdin(schedule("nightly", "@yearly", more)).await
    };
    for refused in ["user: li", "roles: [user, supervisor]"] {
        let output = as_admin(refused).await;
        assert!(output.code != 0 && output.stderr.contains("cannot have that `user`"), "{output}");
    }
    as_admin("roles: [user, lead]").await.ok();
    let started = mesh.cli(["schedules", "run", "nightly"]).key(&admin).json().await;
    let run = mesh.run_reaches(started["runId"].as_str().unwrap(), RunState::Succeeded).await;
    assert_eq!(run.user, "schedule:nightly");
    assert!(audited(&mesh, "schedule.run").await.contains(&"ok nightly".into()));

    // What another has applied may be applied again, and not changed.
    mesh.apply(&schedule("nightly", "@yearly", "user: li")).await;
    as_admin("user: li").await.ok();
    assert_ne!(as_admin("user: li\nconversation_id: private").await.code, 0);

    let other = mesh.create_key("acme", "pat", &["admin"]).await;
    assert_eq!(mesh.cli(["get", "schedules"]).key(&other).json().await["schedules"], json!([]));
    mesh.cli(["schedules", "pause", "nightly"]).key(&other).await.fails(2, "no Schedule");
}

#[tokio::test]
async fn a_wrong_schedule_is_refused_with_its_line() {
    let mesh = Mesh::start().await;
    for (cron, more, line, problem) in [
        ("0 25 * * *", "", 4, "day of the week"),
        ("0 0 31 4 *", "", 4, "never comes"),
        ("@daily", "time_zone: CST+8", 7, "IANA"),
        ("@daily", "roles: [operator]", 7, "operator"),
    ] {
        let refused = apply(&mesh, &schedule("report", cron, more)).await;
        refused.fails(2, problem);
        assert!(refused.stderr.contains(&format!(":{line}")), "{refused}");
    }
    let warned = apply(&mesh, &schedule("report", "@daily", "")).await;
    assert!(
        warned.code == 0 && warned.stderr.contains("no agent is named `assistant`"),
        "{warned}"
    );
}
