//! What the command line says when there is no mesh to talk to.

use crate::support::Cli;

#[tokio::test]
async fn without_a_mesh_a_command_says_how_to_start_one() {
    let home = tempfile::tempdir().unwrap();
    Cli::new(home.path(), ["secrets", "list"]).await.fails(1, "reins up");
}

#[tokio::test]
async fn the_local_admin_key_is_never_sent_to_a_named_server() {
    let home = tempfile::tempdir().unwrap();
    std::fs::write(home.path().join("admin.key"), "reins_local").unwrap();
    let args = ["secrets", "list", "--server", "gateway.invalid:443"];
    Cli::new(home.path(), args).await.fails(2, "--api-key");
}

#[tokio::test]
async fn the_gateway_is_not_given_the_name_of_another_service() {
    let home = tempfile::tempdir().unwrap();
    let args = ["up", "--listen", "127.0.0.1:0", "--host", "runtime.reins.internal"];
    Cli::new(home.path(), args).await.fails(2, "DNS name");
}

#[tokio::test]
async fn completions_know_the_commands() {
    let home = tempfile::tempdir().unwrap();
    let script = Cli::new(home.path(), ["completions", "bash"]).await.ok();
    assert!(script.contains("secrets"), "{script}");
}

#[tokio::test]
async fn the_schema_of_resource_files_needs_no_mesh() {
    let home = tempfile::tempdir().unwrap();
    let schema = Cli::new(home.path(), ["schema"]).await.json().to_string();
    assert!(schema.contains("fallback_models") && schema.contains("idempotent-write"), "{schema}");
}

#[tokio::test]
async fn a_command_that_would_ignore_the_end_user_refuses_one() {
    let home = tempfile::tempdir().unwrap();
    for command in ["eval run cases --agent a", "eval replay --agent a", "keys list", "get agents"]
    {
        let args = command.split(' ').chain(["--user", "ann"]);
        Cli::new(home.path(), args).await.fails(2, "leave out --user");
    }
}
