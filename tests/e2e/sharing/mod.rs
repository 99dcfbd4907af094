//! Many tenants, users and replicas: nobody starves, and nothing grows without bound.

mod bounds;
mod budgets;
mod fairness;
mod replicas;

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
