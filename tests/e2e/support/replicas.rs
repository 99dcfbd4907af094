//! Two runtimes on PostgreSQL.

use std::net::TcpListener;

use super::{Mesh, Process, Signal, eventually};

/// The runtime that runs beside the launcher's own.
pub struct SecondRuntime {
    process: Process,
    listener: TcpListener,
}

impl SecondRuntime {
    /// Kills each of the two in turn, so whichever has a run loses it to the other.
    pub async fn kill_both(&mut self, mesh: &Mesh) {
        mesh.crash("runtime", Signal::KILL).await;
        self.process.signal(Signal::KILL);
        self.process = mesh.replica("runtime", &self.listener, &[]);
        until_both_serve(mesh).await;
    }
}

/// A mesh on PostgreSQL in which two runtimes take turns to get calls.
pub async fn two_runtimes() -> (Mesh, SecondRuntime) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let replica = ["--replica".to_owned(), format!("runtime={}", listener.local_addr().unwrap())];
    let mesh = Mesh::builder().postgres().args(replica).start().await;
    let process = mesh.replica("runtime", &listener, &[]);
    until_both_serve(&mesh).await;
    (mesh, SecondRuntime { process, listener })
}

async fn until_both_serve(mesh: &Mesh) {
    let mut runs = mesh.runs().await;
    let served = async || {
        let metrics = mesh.scrape("runtime", "/metrics").await;
        metrics
            .lines()
            .find(|line| line.starts_with("reins_rpc_requests_total") && line.contains("ListRuns"))
            .map(str::to_owned)
    };
    eventually("the second runtime to get a call", async || {
        let before = served().await;
        runs.list_runs(reins_proto::v1::ListRunsRequest::default()).await.ok()?;
        (served().await == before).then_some(())
    })
    .await;
}
