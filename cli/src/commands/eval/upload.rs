//! Stores cases as a dataset, in batches that each fit a message.

use anyhow::{Result, bail};
use prost::Message;
use reins_proto::v1::{CreateDatasetRequest, CreateDatasetResponse, StageCasesRequest};
use tonic::Status;
use tonic_types::StatusExt;

use super::Client;
use crate::dataset::CaseFile;
use crate::document::Problem;
use crate::error::BadInput;
use crate::output;

const BATCH_BYTES: usize = 1 << 20;
const BATCH_CASES: usize = 2000;
const BATCH_RUNS: usize = 25;

pub async fn store_file(
    client: &mut Client,
    file: CaseFile,
    name: String,
    append: bool,
) -> Result<CreateDatasetResponse> {
    let upload_id = uuid::Uuid::new_v4().to_string();
    let (lines, cases): (Vec<_>, Vec<_>) = file.cases.into_iter().unzip();
    let refuse =
        |index: usize, message: &str| BadInput(Problem::new(lines[index], message).at(&file.name));
    // Such a case might not fit a message, and then the gateway could not name it.
    if let Some(index) = cases.iter().position(|case| case.encoded_len() > BATCH_BYTES) {
        bail!(refuse(index, "the case is larger than 1 MiB"));
    }
    let (mut cases, mut offset) = (cases.into_iter().peekable(), 0);
    while cases.peek().is_some() {
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while let Some(case) = cases.next_if(|_| bytes < BATCH_BYTES && batch.len() < BATCH_CASES) {
            bytes += case.encoded_len();
            batch.push(case);
        }
        let count = batch.len();
        let request = StageCasesRequest {
            upload_id: upload_id.clone(),
            offset: offset as i32,
            cases: batch,
            ..Default::default()
        };
        if let Err(status) = client.stage_cases(request).await {
            match wrong_case(&status).filter(|(index, _)| *index < count) {
                Some((index, message)) => bail!(refuse(offset + index, &message)),
                None => bail!(status),
            }
        }
        offset += count;
    }
    Ok(client.create_dataset(CreateDatasetRequest { name, upload_id, append }).await?.into_inner())
}

pub fn wrong_case(status: &Status) -> Option<(usize, String)> {
    let violation = status.get_details_bad_request()?.field_violations.into_iter().next()?;
    let index = violation.field.strip_prefix("cases[")?.strip_suffix(']')?.parse().ok()?;
    Some((index, violation.description))
}

pub async fn store_runs(
    client: &mut Client,
    runs: &[String],
    name: String,
    append: bool,
) -> Result<CreateDatasetResponse> {
    let upload_id = uuid::Uuid::new_v4().to_string();
    for (offset, batch) in (0..).step_by(BATCH_RUNS).zip(runs.chunks(BATCH_RUNS)) {
        let request = StageCasesRequest {
            upload_id: upload_id.clone(),
            offset,
            run_ids: batch.to_vec(),
            ..Default::default()
        };
        output::warn(&client.stage_cases(request).await?.into_inner().warnings);
    }
    Ok(client.create_dataset(CreateDatasetRequest { name, upload_id, append }).await?.into_inner())
}
