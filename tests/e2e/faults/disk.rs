//! A disk that fills up under a mesh on SQLite, and is then given room again.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::{env, iter};

use reins_proto::v1::{CreateRunRequest, RunSpec, RunState};
use serde_json::json;
use tonic::Code;

use crate::support::*;

#[tokio::test]
#[ignore = "needs a small file system of its own, named by REINS_TEST_SMALL_DISK"]
async fn a_full_disk_refuses_new_runs_and_loses_no_accepted_one() {
    let disk = PathBuf::from(env::var_os("REINS_TEST_SMALL_DISK").expect("REINS_TEST_SMALL_DISK"));
    let (fake, gate) = (Fake::start().await, Gate::default());
    let mesh = Mesh::builder().on_disk(&disk).start().await;
    fake.script([Reply::call("send", json!({})), Reply::text("Sent")]);
    fake.on("/tools/send", {
        let gate = gate.clone();
        move |_| Reply::json(json!({})).held(&gate)
    });
    let agent = fake.assistant(&[("send", "write")]);
    mesh.apply(&agent.replace("effect: write\n", "effect: write\napproval: never\n")).await;

    let mut client = mesh.runs().await;
    let mut create = async |input: String| {
        let spec = Some(RunSpec { agent: "assistant".into(), input, ..RunSpec::default() });
        let created = client.create_run(CreateRunRequest { spec, ..Default::default() }).await;
        created.map(|created| created.into_inner().run.unwrap().id)
    };
    let mut accepted = vec![create("Send it".into()).await.unwrap()];
    gate.reached(1).await;

    let ballast = mesh.dir().join("ballast");
    let mut file = File::create(&ballast).unwrap();
    let is_full = iter::repeat_n([0; 4096], 1 << 16).any(|page| file.write_all(&page).is_err());
    assert!(is_full, "{} has room for more than 256 MiB", disk.display());
    drop(file);
    gate.open();

    // Space that the databases already hold may do for a few more.
    let refusal = loop {
        match create("Send it. ".repeat(5000)).await {
            Ok(id) => accepted.push(id),
            Err(refusal) => break refusal,
        }
    };
    assert_eq!(refusal.code(), Code::Unavailable, "{refusal:?}");
    assert!(refusal.message().contains("disk is full"), "{refusal:?}");

    fs::remove_file(ballast).unwrap();
    for id in &accepted {
        mesh.run_reaches(id, RunState::Succeeded).await;
    }
    assert_eq!(fake.requests("/tools/send").len(), accepted.len());
    assert_eq!(mesh.run("assistant", "Once more").await.state(), RunState::Succeeded);
    mesh.cli(["audit", "verify"]).await.ok();
}
