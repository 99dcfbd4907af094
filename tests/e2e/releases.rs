//! The data of every release, as `tests/releases/record` stored it, opens whole in this version.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use reins_proto::v1::{GetRunRequest, RunState};
use serde_json::Value;

use crate::support::*;

/// The first release that stored a thing, a command, and what that must print of it.
const STORED: &[(&str, &[&str], &str)] = &[
    ("0.1.0", &["get", "agent", "clerk"], "You file reports."),
    ("0.1.0", &["conversations", "show", "desk"], "Good day"),
    ("0.1.0", &["memory", "search", "Zhang San"], "prefers afternoons"),
    ("0.1.0", &["eval", "export", "greetings"], "Good day"),
    ("0.1.0", &["eval", "list"], "greetings"),
    ("0.1.0", &["audit", "list", "--action", "secret"], "token"),
    ("0.2.0", &["conversations", "show", "desk"], "Hello again"),
    ("0.2.0", &["conversations", "show", "desk", "--branch", "main"], "stamps.md"),
    ("0.2.0", &["knowledge", "search", "rules", "stamps"], "top drawer"),
    ("0.2.0", &["keys", "list"], "The front desk"),
    ("0.2.0", &["releases", "clerk"], "live"),
    ("0.2.0", &["schedules", "list"], "morning"),
    ("0.2.0", &["get", "trigger", "mail"], "mail-key"),
    ("0.2.0", &["get", "webhook", "alerts"], "alert.changed"),
    ("0.2.0", &["get", "budget", "each-user"], "200000"),
];

/// The first release that stored a kind of wait, and the tool whose call waits in that way.
const WAITS: &[(&str, &str, &str)] = &[
    ("0.1.0", "file_report", "APPROVAL"),
    ("0.2.0", "file_later", "APPROVAL"),
    ("0.2.0", "fax_report", "UNKNOWN_OUTCOME"),
    ("0.2.0", "open_drawer", "RESULT"),
    ("0.2.0", "ask_user", "ANSWER"),
    ("0.2.0", "read_calendar", "CONSENT"),
];

#[tokio::test]
async fn each_release_s_data_opens_and_its_waiting_runs_finish() {
    let releases = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/releases");
    let folders = fs::read_dir(releases).unwrap().map(|entry| entry.unwrap().path());
    let folders = Vec::from_iter(folders.filter(|folder| folder.is_dir()));
    assert!(!folders.is_empty());
    for folder in folders {
        let release = numbers(folder.file_name().unwrap().to_str().unwrap());
        let builder = Mesh::builder().env("REINS_ALLOW_UNSANDBOXED", "true");
        let mesh = builder.with_data(&folder.join("home")).start().await;

        let waits = WAITS.iter().filter(|(since, ..)| numbers(since) <= release);
        let expected = waits.map(|(_, tool, kind)| format!("{tool} PENDING_KIND_{kind}"));
        let waiting = pending(&mesh).await;
        let found = waiting.iter().map(|it| format!("{} {}", text(&it["tool"]), text(&it["kind"])));
        assert_eq!(BTreeSet::from_iter(found), BTreeSet::from_iter(expected));
        for call in &waiting {
            finish(&mesh, call).await;
        }

        for (_, command, stored) in STORED.iter().filter(|(since, ..)| numbers(since) <= release) {
            let printed = mesh.cli(*command).await.ok();
            assert!(printed.contains(stored), "{command:?} printed {printed}");
        }
        // Only the stored secret makes the tool say this.
        let run = mesh.run("clerk", "Call file_report").await;
        mesh.cli(["approve", &run.id]).await.ok();
        let run = mesh.run_reaches(&run.id, RunState::Succeeded).await;
        assert_eq!(run.output, "The office says: filed");
        mesh.cli(["audit", "verify"]).await.ok();
    }
}

fn numbers(version: &str) -> Vec<u32> {
    version.split('.').map(|number| number.parse().unwrap()).collect()
}

async fn pending(mesh: &Mesh) -> Vec<Value> {
    mesh.cli(["runs", "pending"]).json().await["pendingCalls"].as_array().unwrap().clone()
}

/// Ends the waits of a run. The data is a copy, so an approved write may be in doubt first.
async fn finish(mesh: &Mesh, call: &Value) {
    let id = text(&call["runId"]);
    let run = eventually("the run's end", async || {
        for waiting in pending(mesh).await.iter().filter(|it| it["runId"] == id) {
            let command: &[&str] = match text(&waiting["kind"]) {
                "PENDING_KIND_APPROVAL" => &["approve", id],
                "PENDING_KIND_RESULT" => &["runs", "complete", id, "filed"],
                "PENDING_KIND_ANSWER" => &["runs", "answer", id, "filed"],
                "PENDING_KIND_CONSENT" => {
                    decline_consent(mesh).await;
                    continue;
                }
                _ => &["runs", "resolve", id, "--succeeded", "--output", "filed"],
            };
            let outcome = mesh.cli(command).await;
            if !outcome.stderr.contains("after its deadline") {
                outcome.ok();
            }
        }
        let request = GetRunRequest { run_id: id.into(), ..Default::default() };
        let run = mesh.runs().await.get_run(request).await.unwrap().into_inner().run;
        run.filter(|run| run.state().is_final())
    })
    .await;
    let expected = if call["tool"] == "read_calendar" { "declined" } else { "filed" };
    assert!(run.state() == RunState::Succeeded && run.output.contains(expected), "{run:?}");
}

/// Granting it would need the calendar's server.
async fn decline_consent(mesh: &Mesh) {
    let page = mesh.cli(["grants", "begin", "read_calendar"]).await.ok();
    let state = page.trim().split(['?', '&']).find(|part| part.starts_with("state=")).unwrap();
    let back = format!("https://office.invalid/back?{state}&error=access_denied");
    mesh.cli(["grants", "finish", &back]).await.fails(1, "declined");
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}
