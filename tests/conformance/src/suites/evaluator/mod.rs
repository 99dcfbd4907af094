//! The evaluator, with the checks in the part of the gateway. It evaluates the clerk, in the
//! runtime that it is set up to use.

mod datasets;
mod experiments;
mod online;

use super::prelude::*;

pub const GROUPS: &[Group] =
    &[datasets::CHECKS, experiments::CHECKS, online::CHECKS, experiments::RELEASES, online::ALERTS];

/// Stores `cases` as the next version of the dataset `orders`.
async fn upload(cx: &Session, cases: Value) -> Result<Answer> {
    let upload_id = unique();
    cx.call("StageCases", json!({"upload_id": upload_id, "cases": cases})).await?;
    cx.call("CreateDataset", json!({"name": "orders", "upload_id": upload_id})).await
}

fn case(id: &str, input: &str, answer: &str) -> Value {
    json!({"id": id, "input": [input], "reference_answer": answer})
}
