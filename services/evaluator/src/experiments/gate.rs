//! Whether the versions of a release have passed the dataset that their agent demands.

use reins_mesh::error;
use reins_proto::v1::{
    CheckGateRequest, Experiment, ExperimentSpec, ExperimentState, Gates, ReleaseGate, Scoring,
};
use reins_store::Db;
use tonic::{Code, Status};

use super::store;
use crate::analysis::gates;
use crate::datasets;
use crate::text::quote;

/// The limits of an agent's gate, as those of an experiment.
pub fn limits(gate: &ReleaseGate) -> Gates {
    Gates { min: gate.min.clone(), max: gate.max.clone(), ..Default::default() }
}

/// Whether an experiment, as it was asked for, tests the agent as it is by the dataset's own checks.
/// Even a check that it only adds could lift `output_quality`, or excuse a blocked answer.
pub fn counts(asked: &ExperimentSpec) -> bool {
    asked.model.is_empty() && asked.scoring.as_ref().is_none_or(|it| *it == Scoring::default())
}

/// Returns the id of the experiment that has passed. The latest one decides, so that a pass by
/// luck does not outlive the failures after it.
pub async fn check(db: &Db, tenant: &str, request: CheckGateRequest) -> Result<String, Status> {
    let (agent, gate) = (&request.agent, request.gate.unwrap_or_default());
    let refuse = |cause: String| {
        let message =
            format!("`{agent}` has not passed its gate on {}: {cause}", quote(&gate.dataset));
        error::status(Code::FailedPrecondition, "GATE_NOT_PASSED", message)
    };
    let dataset = match datasets::get(db, tenant, &gate.dataset, 0).await {
        Err(status) if status.code() == Code::NotFound => {
            return Err(refuse(status.message().into()));
        }
        found => found?,
    };
    let tried =
        store::on_pins(db, tenant, agent, &dataset.set_id, request.pins.unwrap_or_default());
    let finished = tried.await?.into_iter().find(|it| it.state() == ExperimentState::Finished);
    let Some(Experiment { id, metrics, gate_results, .. }) = finished else {
        return Err(refuse(format!(
            "no experiment has finished on version {} of the dataset with exactly these versions; \
             see `reins eval run --draft`, and give it neither `--model` nor a flag for scoring",
            dataset.dataset.version
        )));
    };
    // The experiment may have been started with laxer gates than the agent's.
    let demanded = gates::decide(&limits(&gate), &metrics.unwrap_or_default(), None);
    match demanded.iter().chain(&gate_results).find(|result| !result.passed) {
        Some(it) => Err(refuse(format!("the experiment {id} fails `{}` ({})", it.gate, it.detail))),
        None => Ok(id),
    }
}
