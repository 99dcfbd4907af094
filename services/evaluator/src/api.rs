//! `EvaluationService`: who may call, and which module answers.

use reins_mesh::error;
use reins_proto::role;
use reins_proto::v1::evaluation_service_server::EvaluationService;
use reins_proto::v1::*;
use tonic::{Code, Request, Response, Status};

use crate::Evaluator;
use crate::datasets::{self, upload};
use crate::experiments::{create, gate, results, runner, store};
use crate::online::quality::History;
use crate::online::{alerts, records, share};

type Reply<T> = Result<Response<T>, Status>;

/// Cases and trials hold what any user of the tenant may have written, so they are for admins.
fn from_admin<T>(request: Request<T>) -> Result<(Caller, T), Status> {
    let caller = reins_mesh::caller(&request)?;
    if !caller.has_role(role::ADMIN) {
        let message = "evaluation needs a key with the `admin` role";
        return Err(error::status(Code::PermissionDenied, "ROLE_REQUIRED", message));
    }
    Ok((caller, request.into_inner()))
}

#[tonic::async_trait]
impl EvaluationService for Evaluator {
    async fn stage_cases(&self, request: Request<StageCasesRequest>) -> Reply<StageCasesResponse> {
        let (caller, request) = from_admin(request)?;
        upload::receive(self, &caller, request).await.map(Response::new)
    }

    async fn create_dataset(
        &self,
        request: Request<CreateDatasetRequest>,
    ) -> Reply<CreateDatasetResponse> {
        let (caller, request) = from_admin(request)?;
        upload::commit(&self.db, &caller.tenant, &request).await.map(Response::new)
    }

    async fn list_datasets(
        &self,
        request: Request<ListDatasetsRequest>,
    ) -> Reply<ListDatasetsResponse> {
        let (caller, request) = from_admin(request)?;
        datasets::list(&self.db, &caller.tenant, request).await.map(Response::new)
    }

    async fn list_cases(&self, request: Request<ListCasesRequest>) -> Reply<ListCasesResponse> {
        let (caller, request) = from_admin(request)?;
        datasets::list_cases(&self.db, &caller.tenant, request).await.map(Response::new)
    }

    async fn delete_dataset(
        &self,
        request: Request<DeleteDatasetRequest>,
    ) -> Reply<DeleteDatasetResponse> {
        let (caller, request) = from_admin(request)?;
        datasets::delete(&self.db, &caller.tenant, &request.name).await?;
        Ok(Response::new(DeleteDatasetResponse {}))
    }

    async fn create_experiment(
        &self,
        request: Request<CreateExperimentRequest>,
    ) -> Reply<CreateExperimentResponse> {
        let (caller, request) = from_admin(request)?;
        let experiment = Some(create::create(self, caller, request).await?);
        Ok(Response::new(CreateExperimentResponse { experiment }))
    }

    async fn get_experiment(
        &self,
        request: Request<GetExperimentRequest>,
    ) -> Reply<GetExperimentResponse> {
        let (caller, request) = from_admin(request)?;
        let experiment = Some(store::get(&self.db, &caller.tenant, &request.experiment_id).await?);
        Ok(Response::new(GetExperimentResponse { experiment }))
    }

    async fn list_experiments(
        &self,
        request: Request<ListExperimentsRequest>,
    ) -> Reply<ListExperimentsResponse> {
        let (caller, request) = from_admin(request)?;
        store::list(&self.db, &caller.tenant, request).await.map(Response::new)
    }

    async fn cancel_experiment(
        &self,
        request: Request<CancelExperimentRequest>,
    ) -> Reply<CancelExperimentResponse> {
        let (caller, request) = from_admin(request)?;
        let experiment = results::cancel(&self.db, &caller.tenant, &request.experiment_id).await?;
        // The runner would cancel the runs too, but after a crash the experiment may have no runner.
        runner::cancel_runs(&self.peers, &caller, &experiment).await;
        Ok(Response::new(CancelExperimentResponse { experiment: Some(experiment) }))
    }

    async fn delete_experiment(
        &self,
        request: Request<DeleteExperimentRequest>,
    ) -> Reply<DeleteExperimentResponse> {
        let (caller, request) = from_admin(request)?;
        store::delete(&self.db, &caller.tenant, &request.experiment_id).await?;
        Ok(Response::new(DeleteExperimentResponse {}))
    }

    async fn list_trials(&self, request: Request<ListTrialsRequest>) -> Reply<ListTrialsResponse> {
        let (caller, request) = from_admin(request)?;
        store::get(&self.db, &caller.tenant, &request.experiment_id).await?;
        store::list_trials(&self.db, &request).await.map(Response::new)
    }

    async fn pin_baseline(
        &self,
        request: Request<PinBaselineRequest>,
    ) -> Reply<PinBaselineResponse> {
        let (caller, request) = from_admin(request)?;
        let experiment = Some(store::pin(&self.db, &caller.tenant, request).await?);
        Ok(Response::new(PinBaselineResponse { experiment }))
    }

    async fn compare_experiments(
        &self,
        request: Request<CompareExperimentsRequest>,
    ) -> Reply<CompareExperimentsResponse> {
        let (caller, request) = from_admin(request)?;
        results::compare(&self.db, &caller.tenant, request).await.map(Response::new)
    }

    async fn get_run_record(
        &self,
        request: Request<GetRunRecordRequest>,
    ) -> Reply<GetRunRecordResponse> {
        let caller = reins_mesh::caller(&request)?;
        let record = Some(records::get(&self.db, &caller, &request.get_ref().run_id).await?);
        Ok(Response::new(GetRunRecordResponse { record }))
    }

    async fn list_run_records(
        &self,
        request: Request<ListRunRecordsRequest>,
    ) -> Reply<ListRunRecordsResponse> {
        let (caller, request) = from_admin(request)?;
        records::list(&self.db, &caller.tenant, request).await.map(Response::new)
    }

    async fn get_quality(&self, request: Request<GetQualityRequest>) -> Reply<GetQualityResponse> {
        let (caller, request) = from_admin(request)?;
        let monitor = self.monitor(&caller.tenant, &request.agent).await?;
        let trigger = monitor.map(|monitor| monitor.compiled.trigger).unwrap_or_default();
        let history = History { db: &self.db, tenant: &caller.tenant, agent: &request.agent };
        history.report(&request, trigger.window).await.map(Response::new)
    }

    async fn check_gate(&self, request: Request<CheckGateRequest>) -> Reply<CheckGateResponse> {
        let (caller, request) = from_admin(request)?;
        let experiment_id = gate::check(&self.db, &caller.tenant, request).await?;
        Ok(Response::new(CheckGateResponse { experiment_id }))
    }

    async fn compare_share(
        &self,
        request: Request<CompareShareRequest>,
    ) -> Reply<CompareShareResponse> {
        let (caller, request) = from_admin(request)?;
        let history = History { db: &self.db, tenant: &caller.tenant, agent: &request.agent };
        Ok(Response::new(share::compare(history, request.release).await?))
    }

    async fn list_quality_alerts(
        &self,
        request: Request<ListQualityAlertsRequest>,
    ) -> Reply<ListQualityAlertsResponse> {
        let (caller, request) = from_admin(request)?;
        alerts::list(&self.db, &caller.tenant, request).await.map(Response::new)
    }
}
