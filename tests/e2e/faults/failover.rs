//! A database that stops answering or taking writes, or on which another session holds a row.

use reins_proto::v1::RunState;
use reins_store::testing::Server;
use tokio::task::block_in_place;

use crate::support::*;

const AGENT: &str = "
{kind: Model, name: main, api: scripted, script: [{replies: [{text: hello}]}]}
---
{kind: Agent, name: assistant, model: main}
";

async fn start(server: &Server) -> Mesh {
    let mesh = Mesh::builder().env("REINS_DATABASE", server.url()).start().await;
    mesh.apply(AGENT).await;
    mesh
}

async fn readiness_becomes(mesh: &Mesh, expected: &str) {
    for service in SERVICES.into_iter().filter(|service| *service != "tool-executor") {
        let check = async || (mesh.scrape(service, "/readyz").await == expected).then_some(());
        eventually(&format!("the {service} to be {expected}"), check).await;
    }
}

async fn answers(mesh: &Mesh) {
    let run = async || (mesh.cli(["run", "assistant", "Hello"]).await.code == 0).then_some(());
    eventually("an answer", run).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL's programs"]
async fn faults_short_a_frozen_or_read_only_database_is_not_ready_and_needs_no_restart() {
    let server = Server::start();
    let mesh = start(&server).await;
    server.set_frozen(true);
    readiness_becomes(&mesh, "not ready\n").await;
    server.set_frozen(false);
    readiness_becomes(&mesh, "ready\n").await;
    answers(&mesh).await;

    for (setting, readiness) in [("on", "not ready\n"), ("off", "ready\n")] {
        server.run(&format!("ALTER SYSTEM SET default_transaction_read_only = {setting}"));
        server.run("SELECT pg_reload_conf()");
        readiness_becomes(&mesh, readiness).await;
    }
    answers(&mesh).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL's programs"]
async fn faults_short_a_locked_row_holds_up_only_the_commits_that_need_it() {
    let server = Server::start();
    let mesh = start(&server).await;
    mesh.apply("{kind: Budget, name: daily, max_tokens_per_day: 1000000}").await;
    let spent = || block_in_place(|| server.run("SELECT SUM(tokens) FROM reins_runtime.spending"));
    mesh.run("assistant", "Hello").await;
    let before = eventually("a row", async || Some(spent()).filter(|it| !it.is_empty())).await;

    let (client, connection) =
        tokio_postgres::connect(&server.url(), tokio_postgres::NoTls).await.unwrap();
    tokio::spawn(connection);
    client.batch_execute("BEGIN; SELECT FROM reins_runtime.spending FOR UPDATE").await.unwrap();
    eventually("a commit to meet the lock", async || {
        assert_eq!(mesh.run("assistant", "Hello").await.state(), RunState::Succeeded);
        server.log().contains("lock timeout").then_some(())
    })
    .await;
    assert_eq!(mesh.run("assistant", "Hello").await.state(), RunState::Succeeded);
    client.batch_execute("ROLLBACK").await.unwrap();
    eventually("the spending to be stored", async || (spent() != before).then_some(())).await;
}
