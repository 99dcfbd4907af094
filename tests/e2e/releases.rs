//! The data of every release, as `tests/releases/record` stored it, opens whole in this version.

use std::fs;
use std::path::Path;

use reins_proto::v1::RunState;

use crate::support::*;

#[tokio::test]
async fn each_release_s_data_opens_and_its_waiting_run_finishes() {
    let releases = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/releases");
    let homes = fs::read_dir(releases).unwrap().map(|entry| entry.unwrap().path().join("home"));
    let homes: Vec<_> = homes.filter(|home| home.exists()).collect();
    assert!(!homes.is_empty());
    for home in homes {
        let mesh = Mesh::builder().env("REINS_ALLOW_UNSANDBOXED", "true").with_data(&home);
        is_whole(&mesh.start().await).await;
    }
}

async fn is_whole(mesh: &Mesh) {
    let pending = mesh.cli(["runs", "pending"]).json().await;
    let id = pending["pendingCalls"][0]["runId"].as_str().unwrap();
    mesh.cli(["approve", id]).await.ok();
    assert_eq!(mesh.run_reaches(id, RunState::Succeeded).await.output, "The office says: filed");

    for (command, stored) in [
        (&["get", "agent", "clerk"][..], "You file reports."),
        (&["conversations", "show", "desk"], "Good day"),
        (&["memory", "search", "Zhang San"], "prefers afternoons"),
        (&["eval", "export", "greetings"], "Good day"),
        (&["eval", "list"], "greetings"),
        (&["audit", "list", "--action", "secret"], "token"),
    ] {
        let printed = mesh.cli(command).await.ok();
        assert!(printed.contains(stored), "{command:?} printed {printed}");
    }
    mesh.cli(["audit", "verify"]).await.ok();
}
