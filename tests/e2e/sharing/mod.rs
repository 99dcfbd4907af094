//! Many tenants, users and replicas: nobody starves, and nothing grows without bound.

mod bounds;
mod budgets;
mod fairness;
mod replicas;

use std::net::TcpListener;

use reins_proto::v1::run_service_client::RunServiceClient;
use reins_proto::v1::{CreateRunRequest, ExecuteRunRequest, Run, RunSpec};
use tonic::Status;

use crate::support::*;

type Runs = RunServiceClient<Connection>;

async fn runs_of(mesh: &Mesh, user: &str) -> Runs {
    Runs::new(mesh.connect_as(&mesh.create_key("default", user, &["user"]).await).await)
}

fn spec(input: &str) -> Option<RunSpec> {
    Some(RunSpec { agent: "assistant".into(), input: input.into(), ..Default::default() })
}

async fn create(runs: &Runs, input: &str) -> Result<Run, Status> {
    let request = CreateRunRequest { spec: spec(input), ..Default::default() };
    Ok(runs.clone().create_run(request).await?.into_inner().run.unwrap())
}

async fn execute(runs: &Runs, input: &str) -> Result<Run, Status> {
    let request = ExecuteRunRequest { spec: spec(input), ..Default::default() };
    Ok(within("the run", runs.clone().execute_run(request)).await?.into_inner().run.unwrap())
}

/// A mesh on PostgreSQL in which two runtimes take turns to get calls.
async fn two_runtimes() -> (Mesh, Process) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let replica = ["--replica".to_owned(), format!("runtime={}", listener.local_addr().unwrap())];
    let mesh = Mesh::builder().postgres().args(replica).start().await;
    let second = mesh.replica("runtime", &listener, &[]);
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
    (mesh, second)
}
