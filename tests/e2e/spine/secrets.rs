//! `reins secrets`

use std::fs;

use super::launcher::files_under;
use crate::support::*;

/// Applies an agent whose model takes the secret `key`, runs it, and returns what the model got.
async fn key_sent(fake: &Fake, mesh: &Mesh) -> String {
    fake.script([Reply::text("done")]);
    mesh.apply(&(fake.model("main") + "secret: key\n---\nkind: Agent\nname: a\nmodel: main\n"))
        .await;
    assert_eq!(mesh.run("a", "hi").await.output, "done");
    fake.model_requests().pop().unwrap().header("authorization").unwrap().to_owned()
}

#[tokio::test]
async fn a_secret_rotates_without_a_restart_and_is_never_shown_or_stored_in_clear() {
    let (fake, mesh) = (Fake::start().await, Mesh::start().await);
    let set = mesh.cli(["secrets", "set", "key", "--host", "127.0.0.1"]);
    let mut shown = set.stdin("hush-hush-1\n").await.ok();
    assert_eq!(key_sent(&fake, &mesh).await, "Bearer hush-hush-1");
    shown += &mesh.cli(["secrets", "set", "key", "--json"]).stdin("hush-hush-2\r\n").await.ok();
    assert_eq!(key_sent(&fake, &mesh).await, "Bearer hush-hush-2");

    shown += &mesh.cli(["secrets", "list", "--json"]).await.ok();
    shown += &mesh.cli(["secrets", "list"]).await.ok();
    assert!(shown.contains("127.0.0.1") && !(shown + &mesh.logs()).contains("hush-hush"));
    for path in files_under(mesh.home.root()) {
        let content = fs::read(&path).unwrap_or_default();
        assert!(!String::from_utf8_lossy(&content).contains("hush-hush"), "{path:?}");
    }

    mesh.cli(["secrets", "delete", "key"]).await.fails(1, "main");
    mesh.apply(&fake.model("main")).await;
    mesh.cli(["secrets", "delete", "key"]).await.ok();
}

#[tokio::test]
async fn a_deleted_secret_is_neither_listed_nor_usable() {
    let (fake, mesh) = (Fake::start().await, Mesh::start().await);
    for name in ["dropped", "kept"] {
        mesh.cli(["secrets", "set", name, "--host", "127.0.0.1"]).stdin("x").await.ok();
    }
    mesh.cli(["secrets", "delete", "dropped"]).await.ok();

    let listed = mesh.cli(["secrets", "list"]).await.ok();
    assert!(listed.contains("kept") && !listed.contains("dropped"), "{listed}");
    let apply = mesh.cli(["apply", "-f", "-"]).stdin(fake.model("main") + "secret: dropped\n");
    apply.await.fails(2, "reins secrets set");
}

#[tokio::test]
async fn an_operator_can_supply_a_secret_as_a_file_or_a_variable() {
    let (fake, mesh) =
        (Fake::start().await, Mesh::builder().env("TEAM_KEY", "from-env").start().await);
    let set = || mesh.cli(["secrets", "set", "key", "--host", "127.0.0.1"]);
    set().arg("--from-env=TEAM_KEY").await.ok();
    assert_eq!(key_sent(&fake, &mesh).await, "Bearer from-env");
    set().arg("--from-file").arg(mesh.file("key", "from-file\n")).await.ok();
    assert_eq!(key_sent(&fake, &mesh).await, "Bearer from-file");
}

#[tokio::test]
async fn apply_refuses_a_secret_that_is_undefined_or_for_another_host() {
    let (fake, mesh) = (Fake::start().await, Mesh::start().await);
    let apply = || mesh.cli(["apply", "-f", "-"]).stdin(fake.model("main") + "secret: key\n");
    apply().await.fails(2, "reins secrets set");
    mesh.cli(["secrets", "set", "key", "--host", "models.invalid"]).await.fails(2, "is empty");
    mesh.cli(["secrets", "set", "key", "--host", "models.invalid"]).stdin("x").await.ok();
    apply().await.fails(2, "127.0.0.1");
}
