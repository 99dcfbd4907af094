//! Forgetting a user.

use std::process::Command;

use serde_json::json;

use super::vectors::with_embeddings;
use super::*;

const ANN: [&str; 2] = ["--user", "ann"];

async fn a_forgotten_user_leaves_nothing(builder: MeshBuilder) {
    let (fake, gate) = (Fake::start().await, Gate::default());
    let mesh = with_embeddings(builder, &fake).start().await;
    let agent = "---\nkind: Agent\nname: assistant\nmodel: main\ntools: [remember]\n";
    mesh.apply(&(fake.model("main") + agent)).await;
    fake.script([Reply::text("Noted")]);
    for user in ["ann", "bob"] {
        add(&mesh, "Likes green tea", &["--user", user]).await;
        ask(&mesh, "More tea", &["--user", user, "--session", "chat"]).await;
        listed(&mesh, &["memory", "episodes", "drink", "--user", user], "episodes", 1).await;
    }
    let late = Reply::call("remember", json!({"text": "Likes black tea"})).held(&gate);
    fake.script([late, Reply::text("Noted")]);
    ask(&mesh, "Still more tea", &["--user", "ann", "--detach"]).await;
    gate.reached(1).await;

    // The job is the gateway's, and outlasts both it and the service that it waits for.
    signal(mesh.service("memory").pid, Signal::STOP);
    mesh.cli(["users", "forget", "ann", "--detach"]).await.ok();
    signal(mesh.service("gateway").pid, Signal::KILL);
    gate.open();
    mesh.crash("memory", Signal::KILL).await;
    let gone = async || search(&mesh, "drink", &ANN).await.is_empty().then_some(());
    eventually("the erasure", gone).await;

    for (args, key) in [
        (["memory", "list", "--all"].as_slice(), "memories"),
        (&["memory", "episodes", "tea"], "episodes"),
        (&["conversations", "list"], "conversations"),
        (&["runs", "list"], "runs"),
    ] {
        for (user, count) in [("ann", 0), ("bob", 1)] {
            let list = mesh.cli([args, &["--user", user]].concat()).json().await;
            assert_eq!(list[key].as_array().map_or(0, Vec::len), count, "{user}'s {key}");
        }
    }
    mesh.cli(["audit", "verify"]).await.ok();

    mesh.cli(["memory", "forget"]).await.fails(2, "give a memory's id");
    mesh.cli(["memory", "forget", "--user", "bob"]).await.ok();
    assert!(search(&mesh, "tea", &["--user", "bob"]).await.is_empty());
}

#[tokio::test]
async fn a_forgotten_user_leaves_nothing_despite_crashes_and_a_run_in_flight() {
    a_forgotten_user_leaves_nothing(Mesh::builder()).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_forgotten_user_leaves_nothing_on_postgres() {
    a_forgotten_user_leaves_nothing(Mesh::builder().postgres()).await;
}

#[tokio::test]
async fn erased_text_is_in_no_file_after_a_clean_stop() {
    let (fake, mut mesh) = (Fake::start().await, Mesh::start().await);
    mesh.apply(&fake.assistant(&[])).await;
    fake.script([Reply::text("Noted")]);
    let long = "I live at 4 Elm Road. ".repeat(1000);
    add(&mesh, "Lives at 4 Elm Road", &ANN).await;
    ask(&mesh, &long, &ANN).await;
    add(&mesh, "Lives at 9 Oak Lane", &["--user", "bob"]).await;
    mesh.cli(["users", "forget", "ann"]).await.ok();
    mesh.stop().await;

    let files_with = |text: &str| {
        let found = Command::new("grep").args(["-rl", text]).arg(mesh.home.root()).output();
        String::from_utf8(found.unwrap().stdout).unwrap()
    };
    assert_eq!(files_with("Elm Road"), "");
    assert!(files_with("Oak Lane").contains("memory.db"));
}
