//! Admission, the deadline, and the choice of a way to perform a call.

use std::sync::Arc;
use std::time::Duration;

use reins_address::Consent;
use reins_fair::{FairSemaphore, Flow, Permit};
use reins_mesh::error;
use reins_proto::v1::execute_tool_request::Target;
use reins_proto::v1::execute_tool_response::Outcome;
use reins_proto::v1::tool_executor_service_server::ToolExecutorService;
use reins_proto::v1::{
    DescribeToolsRequest, DescribeToolsResponse, EndSessionsRequest, EndSessionsResponse,
    ExecuteToolRequest, ExecuteToolResponse, SendRequestRequest, SendRequestResponse,
};
use reins_proto::{is_applied_by_operator, time};
use reins_sandbox::Sandbox;
use reins_telemetry::metrics::{Counter, Gauge};
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;
use tonic::{Code, Request, Response, Status};

use crate::client::Clients;
use crate::output::{Answer, Output, Verdict};
use crate::{Config, command, http, mcp};

static IN_FLIGHT: Gauge<0> =
    Gauge::new("reins_executor_calls_in_flight", "Tool calls being performed.", []);
static CAPACITY: Gauge<0> =
    Gauge::new("reins_executor_capacity", "Tool calls that may be performed at once.", []);
static COMMANDS: Gauge<0> =
    Gauge::new("reins_executor_commands_in_flight", "Command tools being run.", []);
static REJECTIONS: Counter<0> =
    Counter::new("reins_executor_rejections_total", "Calls turned away for want of capacity.", []);

/// This executor has no tools of its own, so the registry need seldom ask.
const OWN_TOOLS_MAX_AGE: Duration = Duration::from_secs(60);
/// An MCP server's list is read again this often while it is in use. That finds changes under
/// every revision of the protocol, whether or not the server announces them.
const MCP_TOOLS_MAX_AGE: Duration = Duration::from_secs(2);

pub struct Executor {
    calls: FairSemaphore,
    commands: FairSemaphore,
    sandbox: Arc<Sandbox>,
    clients: Arc<Clients>,
    pub servers: mcp::Servers,
    draining: CancellationToken,
}

impl Executor {
    pub fn new(
        config: &Config,
        sandbox: Arc<Sandbox>,
        clients: Clients,
        draining: CancellationToken,
    ) -> Self {
        CAPACITY.set([], config.max_calls.into());
        IN_FLIGHT.add([], 0.0);
        COMMANDS.add([], 0.0);
        REJECTIONS.add([], 0.0);
        let clients = Arc::new(clients);
        Self {
            calls: FairSemaphore::new(config.max_calls as usize),
            commands: FairSemaphore::new(config.max_commands as usize),
            servers: mcp::Servers::new(
                sandbox.clone(),
                clients.clone(),
                config.max_mcp_processes as usize,
            ),
            sandbox,
            clients,
            draining,
        }
    }

    async fn execute(&self, call: &ExecuteToolRequest, deadline: Instant) -> Answer {
        if self.draining.is_cancelled() {
            return Err(Outcome::Busy("the executor is shutting down".into()));
        }
        if call.not_before.as_ref().is_some_and(|at| time::now() < time::millis(at)) {
            return Err(Outcome::NotStarted("the executor's clock is behind the runtime's".into()));
        }
        let _slot = (admit(&self.calls, call, "--max-calls")?, IN_FLIGHT.hold([]));
        match &call.target {
            Some(Target::Http(tool)) => {
                within(deadline, http::perform(&self.clients, http::request_of(tool, call), call))
                    .await
            }
            Some(Target::Request(request)) => {
                within(deadline, http::perform(&self.clients, request.clone(), call)).await
            }
            Some(Target::Command(tool)) => {
                let _slot = (admit(&self.commands, call, "--max-commands")?, COMMANDS.hold([]));
                within(deadline, command::perform(&self.sandbox, tool, call)).await
            }
            Some(Target::Mcp(target)) => {
                let late = |_| Outcome::NotStarted("the MCP server was not ready in time".into());
                let ready = timeout_at(deadline, self.servers.ready(target, call));
                let session = ready.await.map_err(late)??;
                within(deadline, session.call(call)).await
            }
            None => Err(Outcome::Error(format!(
                "the executors of this pool do not implement `{}`; give the tool `http`, \
                 `command` or another `pool`",
                call.name
            ))),
        }
    }
}

/// A registry of 0.1.0 does not say who applied a tool.
fn infer_consent(applied_by_operator: &mut Option<bool>, tenant: &str) {
    *applied_by_operator = Some(is_applied_by_operator(*applied_by_operator, tenant));
}

fn admit(slots: &FairSemaphore, call: &ExecuteToolRequest, flag: &str) -> Result<Permit, Outcome> {
    slots.try_acquire(Flow::new(&call.tenant, &call.user)).ok_or_else(|| {
        REJECTIONS.inc([]);
        Outcome::Busy(format!("every executor is full; add more, or raise {flag}"))
    })
}

/// Starts `work` only before the deadline, and drops it, which stops it, at the deadline.
async fn within(deadline: Instant, work: impl Future<Output = Answer>) -> Answer {
    if Instant::now() >= deadline {
        return Err(Outcome::NotStarted("the deadline passed before the call could start".into()));
    }
    let late = |_| Outcome::Unknown("the tool timed out, and was stopped".into());
    timeout_at(deadline, work).await.map_err(late)?
}

#[tonic::async_trait]
impl ToolExecutorService for Executor {
    async fn describe_tools(
        &self,
        request: Request<DescribeToolsRequest>,
    ) -> Result<Response<DescribeToolsResponse>, Status> {
        let DescribeToolsRequest { tenant, mut mcp } = request.into_inner();
        if let Some(target) = &mut mcp {
            infer_consent(&mut target.applied_by_operator, &tenant);
        }
        let (listing, max_age) = match mcp {
            Some(target) => match self.servers.tools(&tenant, &target).await {
                Ok(listing) => (listing, MCP_TOOLS_MAX_AGE),
                Err(Outcome::Unauthorized(challenge))
                    if target.server.is_some_and(|it| it.oauth.is_some()) =>
                {
                    return Ok(Response::new(DescribeToolsResponse {
                        challenge: Some(challenge),
                        ..Default::default()
                    }));
                }
                Err(failure) => {
                    return Err(error::status(
                        Code::FailedPrecondition,
                        "MCP_SERVER_FAILED",
                        mcp::reason(failure),
                    ));
                }
            },
            None => (Arc::default(), OWN_TOOLS_MAX_AGE),
        };
        let (tools, warnings) = (listing.tools.clone(), listing.warnings.clone());
        Ok(Response::new(DescribeToolsResponse {
            tools,
            warnings,
            max_age: time::duration_field(max_age),
            challenge: None,
        }))
    }

    async fn execute_tool(
        &self,
        request: Request<ExecuteToolRequest>,
    ) -> Result<Response<ExecuteToolResponse>, Status> {
        let mut call = request.into_inner();
        infer_consent(&mut call.applied_by_operator, &call.tenant);
        if let Some(Target::Mcp(target)) = &mut call.target {
            infer_consent(&mut target.applied_by_operator, &call.tenant);
        }
        tracing::Span::current().record("tenant", &call.tenant).record("run_id", &call.run_id);
        let deadline = (call.deadline.as_ref().map(time::millis))
            .ok_or_else(|| error::invalid("deadline", "is required"))?;
        let left = u64::try_from(deadline.saturating_sub(time::now())).unwrap_or(0);
        let left = Duration::from_millis(left)
            .min(time::duration(call.time_left).unwrap_or(Duration::MAX));
        let answer = self.execute(&call, Instant::now() + left).await;
        Ok(Response::new(match answer {
            Ok(output) => output.into(),
            Err(Outcome::Unauthorized(challenge)) if !call.has_token => {
                Output::whole(Verdict::Failed, challenge.text).into()
            }
            Err(outcome) => ExecuteToolResponse { outcome: Some(outcome), ..Default::default() },
        }))
    }

    async fn send_request(
        &self,
        request: Request<SendRequestRequest>,
    ) -> Result<Response<SendRequestResponse>, Status> {
        let SendRequestRequest { request, applied_by_operator, tenant } = request.into_inner();
        let _slot = self
            .calls
            .try_acquire(Flow::new(&tenant, ""))
            .ok_or_else(|| Status::unavailable("the executor is full"))?;
        match http::exchange(
            &self.clients,
            request.unwrap_or_default(),
            Consent::of(applied_by_operator),
        )
        .await
        {
            Ok((status, body)) => {
                Ok(Response::new(SendRequestResponse { status: status.as_u16().into(), body }))
            }
            Err(Outcome::Error(cause)) => Err(error::status(
                Code::FailedPrecondition,
                "OAUTH_FAILED",
                format!("the authorisation server: {cause}"),
            )),
            Err(failure) => Err(Status::unavailable(format!(
                "the authorisation server: {}",
                mcp::reason(failure)
            ))),
        }
    }

    async fn end_sessions(
        &self,
        request: Request<EndSessionsRequest>,
    ) -> Result<Response<EndSessionsResponse>, Status> {
        let EndSessionsRequest { tenant, user } = request.get_ref();
        self.servers.end_sessions(tenant, user);
        Ok(Response::new(EndSessionsResponse {}))
    }
}
