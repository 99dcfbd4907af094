//! Traces, logs and metrics, as a collector and a Prometheus receive them from a running mesh.

mod collector;
mod logs;
mod metrics;
mod model_calls;
mod traces;

use reins_proto::v1::{ExecuteRunRequest, Run, RunSpec};

use crate::support::*;

const TRACE_ID: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
const CALLER_SPAN: &str = "00f067aa0ba902b7";

/// Runs `assistant` for a client that is itself part of a trace.
async fn run_traced(mesh: &Mesh, input: &str) -> Run {
    try_run_traced(mesh, input).await.unwrap()
}

async fn try_run_traced(mesh: &Mesh, input: &str) -> Result<Run, tonic::Status> {
    let spec = RunSpec { agent: "assistant".into(), input: input.into(), ..Default::default() };
    let mut request =
        tonic::Request::new(ExecuteRunRequest { spec: Some(spec), ..Default::default() });
    let traceparent = format!("00-{TRACE_ID}-{CALLER_SPAN}-01");
    request.metadata_mut().insert("traceparent", traceparent.parse().unwrap());
    let response = within("the run", mesh.runs().await.execute_run(request)).await;
    Ok(response?.into_inner().run.unwrap())
}
