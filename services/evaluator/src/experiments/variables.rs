//! Checks every case's variables against its agent, before any trial starts.

use std::pin::pin;

use futures::TryStreamExt;
use reins_mesh::error::invalid;
use reins_proto::v1::{Caller, CheckVariablesRequest, Pins, VariableValues};
use tonic::Status;

use crate::datasets::{Cases, StoredCase, identity};
use crate::peers::Peers;
use crate::text::{cut, quote};

const BATCH: usize = 256;

/// The error's field is `cases[N]`, where N counts the dataset's cases from zero.
pub async fn check(
    peers: &Peers,
    caller: &Caller,
    agent: &str,
    pins: Pins,
    cases: Cases<'_>,
) -> Result<(), Status> {
    // Of a case, only this much is kept while a batch gathers.
    let values = cases.stream().map_ok(|StoredCase { ordinal, case, .. }| {
        let (values, recorded) = (identity::texts(&case.variables), case.recording.is_some());
        ((ordinal, case.id), VariableValues { values, recorded })
    });
    let mut batches = pin!(values.try_chunks(BATCH));
    while let Some(batch) = batches.try_next().await.map_err(|failure| failure.1)? {
        let (cases, sets): (Vec<_>, _) = batch.into_iter().unzip();
        let request = CheckVariablesRequest { agent: agent.into(), pins: Some(pins), sets };
        let problems = peers.check_variables(caller, request).await?;
        if let Some(((ordinal, id), problem)) =
            cases.iter().zip(problems).find(|it| !it.1.is_empty())
        {
            let problem =
                format!("the variables of the case {}: {}", quote(id), cut(&problem, 600));
            return Err(invalid(&format!("cases[{ordinal}]"), problem));
        }
    }
    Ok(())
}
