//! The runtime, with the checks in the part of the gateway and of the evaluator. Its agent is the
//! clerk, whose model is scripted and whose tools the witness serves.

mod internal;
mod releases;
mod runs;
mod streams;
mod unattended;
mod writes;

use super::prelude::*;

pub const GROUPS: &[Group] = &[
    runs::CHECKS,
    streams::CHECKS,
    writes::CHECKS,
    internal::CHECKS,
    releases::CHECKS,
    releases::CASES,
    unattended::SIGNING,
    unattended::USAGE,
];

/// Runs the clerk until it ends or waits, and returns the `Run`.
async fn execute(cx: &Session, input: &str) -> Result<Answer> {
    Ok(cx.call("ExecuteRun", ask(input)).await?.at("run"))
}

/// A request that names `run`.
fn about(run: &Answer) -> Result<Value> {
    Ok(json!({"run_id": run.text("id")?}))
}

/// Waits until `run` has what is `expected`.
async fn reaches(cx: &Session, run: &Answer, expected: Value) -> Result<Answer> {
    Ok(cx.until("GetRun", about(run)?, json!({"run": expected})).await?.at("run"))
}

fn state(name: &str) -> Value {
    json!({"state": format!("RUN_STATE_{name}")})
}
