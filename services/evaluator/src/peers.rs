//! The calls that the evaluator makes to the runtime and the tool registry.

use std::time::Duration;

use reins_mesh::{Channel, MAX_MESSAGE, Node, Service};
use reins_proto::time;
use reins_proto::v1::release_service_client::ReleaseServiceClient;
use reins_proto::v1::resource::Spec;
use reins_proto::v1::resource_service_client::ResourceServiceClient;
use reins_proto::v1::run_service_client::RunServiceClient;
use reins_proto::v1::runtime_service_client::RuntimeServiceClient;
use reins_proto::v1::tool_service_client::ToolServiceClient;
use reins_proto::v1::*;
use tonic::{Code, Request, Status};

const TIMEOUT: Duration = Duration::from_secs(30);
/// A run may take longer. The call is then repeated, and waits for the same run.
const REHEARSAL_TIMEOUT: Duration = Duration::from_secs(600);
const FEED_WAIT: Duration = Duration::from_secs(25);
const MAX_PAGE: i32 = 1000;

pub struct Peers {
    runtime: Channel,
    registry: Channel,
}

fn request<T>(caller: &Caller, message: T) -> Request<T> {
    let mut request = reins_mesh::request(caller, message);
    request.set_timeout(TIMEOUT);
    request
}

fn present<T>(field: Option<T>) -> Result<T, Status> {
    field.ok_or_else(|| Status::internal("the runtime sent an empty response"))
}

impl Peers {
    pub fn new(node: &Node) -> anyhow::Result<Self> {
        let runtime = node.channel(Service::Runtime)?;
        Ok(Self { runtime, registry: node.channel(Service::ToolRegistry)? })
    }

    fn runtime(&self) -> RuntimeServiceClient<Channel> {
        RuntimeServiceClient::new(self.runtime.clone()).max_decoding_message_size(MAX_MESSAGE)
    }

    fn runs(&self) -> RunServiceClient<Channel> {
        RunServiceClient::new(self.runtime.clone()).max_decoding_message_size(MAX_MESSAGE)
    }

    pub async fn take_feed(&self, acknowledged_ids: Vec<String>) -> Result<Vec<FeedItem>, Status> {
        let wait = time::duration_field(FEED_WAIT);
        let mut request = Request::new(TakeFeedRequest { acknowledged_ids, limit: 0, wait });
        request.set_timeout(FEED_WAIT + TIMEOUT);
        Ok(self.runtime().take_feed(request).await?.into_inner().items)
    }

    pub async fn rehearse(&self, caller: &Caller, run: RehearseRunRequest) -> Result<Run, Status> {
        let mut request = reins_mesh::request(caller, run);
        request.set_timeout(REHEARSAL_TIMEOUT);
        present(self.runtime().rehearse_run(request).await?.into_inner().run)
    }

    /// Pins an experiment's versions. There are none where a service does not serve that.
    pub async fn pin(
        &self,
        caller: &Caller,
        spec: &ExperimentSpec,
    ) -> Result<Option<PinAgentResponse>, Status> {
        let ExperimentSpec { agent, agent_version, draft, .. } = spec.clone();
        let message = PinAgentRequest { agent, agent_version, draft };
        match self.runtime().pin_agent(request(caller, message)).await {
            Err(status) if status.code() == Code::Unimplemented && !draft => Ok(None),
            pinned => Ok(Some(pinned?.into_inner())),
        }
    }

    /// What is wrong with each set of variables, or an empty text. A runtime that does not serve
    /// this leaves a wrong one to fail its trial.
    pub async fn check_variables(
        &self,
        caller: &Caller,
        message: CheckVariablesRequest,
    ) -> Result<Vec<String>, Status> {
        match self.runtime().check_variables(request(caller, message)).await {
            Err(status) if status.code() == Code::Unimplemented => Ok(Vec::new()),
            checked => Ok(checked?.into_inner().problems),
        }
    }

    /// What a run was given, as a case with no checks, if the runtime serves that.
    pub async fn opening(&self, caller: &Caller, run_id: &str) -> Result<Option<Case>, Status> {
        let message = GetOpeningRequest { run_id: run_id.into() };
        match self.runtime().get_opening(request(caller, message)).await {
            Err(status) if status.code() == Code::Unimplemented => Ok(None),
            found => present(found?.into_inner().opening).map(Some),
        }
    }

    /// An agent's newest releases, and what its users get. A runtime without releases lists none.
    pub async fn releases(
        &self,
        caller: &Caller,
        agent: &str,
    ) -> Result<ListReleasesResponse, Status> {
        let message =
            ListReleasesRequest { agent: agent.into(), page_size: 4, ..Default::default() };
        match self.release_service().list_releases(request(caller, message)).await {
            Err(status)
                if matches!(status.code(), Code::Unimplemented | Code::PermissionDenied) =>
            {
                Ok(ListReleasesResponse::default())
            }
            listed => Ok(listed?.into_inner()),
        }
    }

    pub async fn roll_back(&self, caller: &Caller, message: RollBackRequest) -> Result<(), Status> {
        self.release_service().roll_back(request(caller, message)).await.map(drop)
    }

    fn release_service(&self) -> ReleaseServiceClient<Channel> {
        ReleaseServiceClient::new(self.runtime.clone()).max_decoding_message_size(MAX_MESSAGE)
    }

    pub async fn drop_scratch(&self, caller: &Caller, scratch_id: &str) -> Result<(), Status> {
        let message = DropScratchRequest { scratch_id: scratch_id.into() };
        self.runtime().drop_scratch(request(caller, message)).await.map(drop)
    }

    pub async fn run(&self, caller: &Caller, run_id: &str) -> Result<Run, Status> {
        let message = GetRunRequest { run_id: run_id.into(), ..Default::default() };
        present(self.runs().get_run(request(caller, message)).await?.into_inner().run)
    }

    /// The newest runs that match, up to a thousand.
    pub async fn list_runs(
        &self,
        caller: &Caller,
        mut filter: ListRunsRequest,
    ) -> Result<Vec<Run>, Status> {
        filter.page_size = MAX_PAGE;
        Ok(self.runs().list_runs(request(caller, filter)).await?.into_inner().runs)
    }

    pub async fn cancel(&self, caller: &Caller, run_id: String) -> Result<(), Status> {
        let message = CancelRunRequest { run_id, ..Default::default() };
        self.runs().cancel_run(request(caller, message)).await.map(drop)
    }

    pub async fn events(
        &self,
        caller: &Caller,
        run_id: &str,
        page_token: String,
    ) -> Result<ListRunEventsResponse, Status> {
        let (run_id, page_size) = (run_id.into(), MAX_PAGE);
        let message = ListRunEventsRequest { run_id, page_size, page_token, ..Default::default() };
        Ok(self.runs().list_run_events(request(caller, message)).await?.into_inner())
    }

    pub async fn resource(
        &self,
        caller: &Caller,
        kind: ResourceKind,
        name: &str,
        version: i64,
    ) -> Result<Resource, Status> {
        let message = GetResourceRequest { kind: kind.into(), name: name.into(), version };
        let mut resources = ResourceServiceClient::new(self.runtime.clone());
        present(resources.get_resource(request(caller, message)).await?.into_inner().resource)
    }

    /// An agent and its version. Version zero asks for the current one.
    pub async fn agent(
        &self,
        caller: &Caller,
        name: &str,
        version: i64,
    ) -> Result<(Agent, i64), Status> {
        match self.resource(caller, ResourceKind::Agent, name, version).await? {
            Resource { spec: Some(Spec::Agent(agent)), version, .. } => Ok((agent, version)),
            _ => present(None),
        }
    }

    /// The tools that match any of `patterns`, and why some may be missing. Without `pins`, they are
    /// the current ones.
    pub async fn tools(
        &self,
        caller: &Caller,
        patterns: &[String],
        pins: Option<Pins>,
    ) -> Result<ListToolsResponse, Status> {
        let mut client =
            ToolServiceClient::new(self.registry.clone()).max_decoding_message_size(MAX_MESSAGE);
        let mut all = ListToolsResponse::default();
        for patterns in patterns.chunks(100) {
            loop {
                let message = ListToolsRequest {
                    page_size: MAX_PAGE,
                    page_token: all.next_page_token,
                    patterns: patterns.to_vec(),
                    pinned_revision: pins.map_or(0, |pins| pins.tools),
                    ..Default::default()
                };
                let page = client.list_tools(request(caller, message)).await?.into_inner();
                all.tools.extend(page.tools);
                all.warnings = page.warnings;
                all.next_page_token = page.next_page_token;
                if all.next_page_token.is_empty() {
                    break;
                }
            }
        }
        Ok(all)
    }
}
