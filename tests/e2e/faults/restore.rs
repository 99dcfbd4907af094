//! The database goes back in time, and the world does not.

use std::process::Command;

use reins_proto::v1::{PendingKind, RunState};
use serde_json::json;

use crate::support::*;
use reins_store::testing::Server as Database;

/// A mesh with a run that waits for a refund to be approved.
struct Shop {
    mesh: Mesh,
    fake: Fake,
    run: String,
}

impl Shop {
    async fn open(database: Option<&Database>) -> Self {
        let args = database.into_iter().flat_map(|it| ["--database".to_owned(), it.url()]);
        let mesh = Mesh::builder().env("REINS_LEASE", "2s").args(args).start().await;
        let fake = Fake::start().await;
        fake.script([Reply::call("refund", json!({})), Reply::text("Done")]);
        fake.on("/tools/refund", |_| Reply::json(json!({})));
        let resources = fake.assistant(&[("refund", "write")]);
        mesh.apply(&resources.replace("effect: write\n", "effect: write\ntimeout: 2s\n")).await;
        let run = mesh.run("assistant", "Refund me").await.id;
        Self { mesh, fake, run }
    }

    async fn approve(&self) {
        let approve =
            async || (self.mesh.cli(["approve", &self.run]).await.code == 0).then_some(());
        eventually("the call is approved", approve).await;
    }

    async fn refunds_as_usual(&self) {
        self.approve().await;
        self.mesh.run_reaches(&self.run, RunState::Succeeded).await;
        assert_eq!(self.fake.requests("/tools/refund").len(), 1);
    }

    /// The approval is pending again, and giving it sends nothing.
    async fn asks_before_a_second_refund(mut self) {
        self.approve().await;
        let run = self.mesh.run_reaches(&self.run, RunState::Waiting).await;
        assert_eq!(run.pending_calls[0].kind(), PendingKind::UnknownOutcome, "{run:?}");
        let resolve = ["runs", "resolve", &self.run, "--succeeded"];
        let resolved = async || (self.mesh.cli(resolve).await.code == 0).then_some(());
        eventually("the write's deadline passes", resolved).await;
        self.mesh.run_reaches(&self.run, RunState::Succeeded).await;
        assert_eq!(self.fake.requests("/tools/refund").len(), 1);

        self.run = self.mesh.run("assistant", "Refund me too").await.id;
        self.approve().await;
        self.mesh.run_reaches(&self.run, RunState::Succeeded).await;
        assert_eq!(self.fake.requests("/tools/refund").len(), 2);
        self.mesh.cli(["audit", "verify"]).await.ok();
    }
}

#[tokio::test]
async fn a_home_that_is_put_back_repeats_no_write() {
    let mut shop = Shop::open(None).await;
    let (home, backup) = (shop.mesh.home.root().to_owned(), shop.mesh.dir().join("backup"));
    shop.mesh.stop().await;
    assert!(Command::new("cp").arg("-a").args([&home, &backup]).status().unwrap().success());
    shop.mesh.restart().await;
    shop.refunds_as_usual().await;

    shop.mesh.stop().await;
    std::fs::remove_dir_all(&home).unwrap();
    std::fs::rename(backup, home).unwrap();
    shop.mesh.restart().await;
    shop.asks_before_a_second_refund().await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL's programs"]
async fn faults_short_a_restored_dump_repeats_no_write() {
    let database = Database::start();
    let mut shop = Shop::open(Some(&database)).await;
    database.dump();
    shop.mesh.restart().await;
    shop.refunds_as_usual().await;

    shop.mesh.stop().await;
    database.restore();
    shop.mesh.restart().await;
    shop.asks_before_a_second_refund().await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL's programs"]
async fn faults_short_a_failover_that_loses_commits_repeats_no_write() {
    let mut database = Database::start();
    let shop = Shop::open(Some(&database)).await;
    database.copy_to_standby();
    // A crash alone loses nothing, so nobody is asked.
    database.crash_and_restart();
    shop.refunds_as_usual().await;
    let lost_key = shop.mesh.create_key("default", "ann", &["user"]).await;
    shop.mesh.cli(["memory", "add", "Ann likes tea"]).key(&lost_key).await.ok();
    shop.mesh.cli(["memory", "search", "tea", "--user", "ann"]).await.ok();

    database.fail_over();
    let refused = async || {
        let listed = shop.mesh.cli(["runs", "list"]).key(&lost_key).await;
        listed.stderr.contains("not known").then_some(())
    };
    eventually("the lost key is refused", refused).await;
    // This memory gets the number of the lost one.
    let add = ["memory", "add", "Ann rides a bike", "--user", "ann"];
    eventually("a call is served", async || (shop.mesh.cli(add).await.code == 0).then_some(()))
        .await;
    assert!(
        shop.mesh.cli(["memory", "search", "bike", "--user", "ann"]).await.ok().contains("rides")
    );
    shop.asks_before_a_second_refund().await;
}
