//! A secret's file that a service is not given.

use crate::support::*;

#[tokio::test]
async fn a_withheld_file_can_be_named_but_not_used() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name| folder.path().join(name).display().to_string();
    let withheld = format!("{} {}", path("other"), path("key"));
    let mesh = Mesh::builder().env("REINS_WITHHELD_SECRET_FILES", withheld).start().await;
    let set = || mesh.cli(["secrets", "set", "key", "--host", "127.0.0.1", "--from-file"]);
    set().arg(path("kye")).await.fails(2, "No such file");
    set().arg(path("key")).await.ok();

    let fake = Fake::start().await;
    mesh.apply(&(fake.model("main") + "secret: key\n---\nkind: Agent\nname: a\nmodel: main\n"))
        .await;
    mesh.cli(["run", "a", "hi"]).await.fails(1, "`key` is withheld from this service");
    assert!(fake.model_requests().is_empty());
}
