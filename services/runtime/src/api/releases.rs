//! `ReleaseService`

use reins_mesh::caller;
use reins_mesh::error::invalid;
use reins_proto::v1::release_service_server::ReleaseService;
use reins_proto::v1::{
    CreateReleaseRequest, CreateReleaseResponse, ListReleasesRequest, ListReleasesResponse,
    RollBackRequest, RollBackResponse,
};
use tonic::{Request, Response, Status};

use super::{Api, check_length};

const MAX_NAME: usize = 256;

type Reply<T> = Result<Response<T>, Status>;

#[tonic::async_trait]
impl ReleaseService for Api {
    async fn create_release(
        &self,
        request: Request<CreateReleaseRequest>,
    ) -> Reply<CreateReleaseResponse> {
        let (runtime, caller, request) = (&self.runtime, &caller(&request)?, request.get_ref());
        check_agent(&request.agent)?;
        let attempt = |applied| async move {
            runtime.releases(caller, &request.agent, &applied).create(request).await
        };
        runtime.catalog.change(&caller.tenant, attempt).await.map(Response::new)
    }

    async fn roll_back(&self, request: Request<RollBackRequest>) -> Reply<RollBackResponse> {
        let (runtime, caller, request) = (&self.runtime, &caller(&request)?, request.get_ref());
        check_agent(&request.agent)?;
        let attempt = |applied| async move {
            runtime.releases(caller, &request.agent, &applied).roll_back(request).await
        };
        runtime.catalog.change(&caller.tenant, attempt).await.map(Response::new)
    }

    async fn list_releases(
        &self,
        request: Request<ListReleasesRequest>,
    ) -> Reply<ListReleasesResponse> {
        let (caller, request) = (caller(&request)?, request.get_ref());
        if !request.agent.is_empty() {
            check_agent(&request.agent)?;
        }
        // Deleting a broken resource is how it is repaired, and that asks for this list first.
        let applied = self.runtime.catalog.latest(&caller.tenant).await?;
        self.runtime
            .releases(&caller, &request.agent, &applied)
            .list(request)
            .await
            .map(Response::new)
    }
}

fn check_agent(name: &str) -> Result<(), Status> {
    if name.is_empty() || name.contains(char::is_control) {
        return Err(invalid("agent", "must name an agent; see `reins get agents`"));
    }
    check_length("agent", name, MAX_NAME)
}
