//! Pools of executors, and how a call finds one with room.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::{join_all, try_join_all};
use reins_mesh::retry::Backoff;
use reins_mesh::{Channel, MAX_MESSAGE, Node, Service, never_sent};
use reins_proto::time;
use reins_proto::v1::execute_tool_request::Target;
use reins_proto::v1::execute_tool_response::Outcome;
use reins_proto::v1::tool_executor_service_client::ToolExecutorServiceClient;
use reins_proto::v1::{
    Caller, DescribeToolsRequest, DescribeToolsResponse, EndSessionsRequest, ExecuteToolRequest,
    ExecuteToolResponse, SendRequestRequest, SendRequestResponse,
};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tonic::{Code, Status};

const DEFAULT: &str = "default";
/// How long after a call's deadline the executor's answer may still arrive.
const GRACE: Duration = Duration::from_secs(1);
const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// Longer than an executor waits for an MCP server to start.
const DESCRIBE_TIMEOUT: Duration = Duration::from_secs(90);

const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);

pub struct Pools(BTreeMap<String, Channel>);

/// Reads `NAME=HOST:PORT[,HOST:PORT…]`.
pub fn parse(text: &str) -> Result<(String, String), String> {
    let has_port = |address: &str| {
        address.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok())
    };
    (text.split_once('='))
        .filter(|(name, target)| !name.is_empty() && target.split(',').all(has_port))
        .map(|(name, target)| (name.to_owned(), target.to_owned()))
        .ok_or_else(|| "expected NAME=HOST:PORT".to_owned())
}

pub fn or_default(pool: &str) -> String {
    if pool.is_empty() { DEFAULT } else { pool }.to_owned()
}

/// Says that there is no such pool, and what to do.
pub fn missing<'a>(pool: &str, known: impl Iterator<Item = &'a str>) -> String {
    let known = known.collect::<Vec<_>>().join(", ");
    format!(
        "there is no pool `{pool}`, only {known}; give the registry --pool {pool}=HOST:PORT, or \
         set REINS_POOLS"
    )
}

impl Pools {
    pub fn new(node: &Node, configured: &[(String, String)]) -> anyhow::Result<Self> {
        let channel = |target| node.channel_to(Service::ToolExecutor, target);
        let mut pools: BTreeMap<_, _> =
            configured.iter().map(|(name, target)| (name.clone(), channel(target))).collect();
        if !pools.contains_key(DEFAULT) {
            pools.insert(DEFAULT.into(), node.channel(Service::ToolExecutor)?);
        }
        Ok(Self(pools))
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    fn channel(&self, pool: &str) -> Result<&Channel, String> {
        self.0.get(pool).ok_or_else(|| missing(pool, self.names()))
    }

    /// Asks one executor of a pool for its tools, or for those of an MCP server.
    pub async fn describe(
        &self,
        pool: &str,
        request: DescribeToolsRequest,
    ) -> Result<DescribeToolsResponse, String> {
        let own = request.mcp.is_none();
        let mut client = client(self.channel(pool)?.clone());
        match timeout(DESCRIBE_TIMEOUT, client.describe_tools(request)).await {
            Ok(Ok(response)) => Ok(response.into_inner()),
            Ok(Err(status)) if own && status.code() == Code::Unimplemented => {
                Ok(Default::default())
            }
            Ok(Err(status)) => Err(status.message().to_owned()),
            Err(_) => Err(format!("the executor did not answer in {DESCRIBE_TIMEOUT:?}")),
        }
    }

    /// Has one executor perform a call. It goes to another only if it certainly did not start.
    pub async fn execute(
        &self,
        pool: &str,
        call: &ExecuteToolRequest,
        time_left: Duration,
    ) -> ExecuteToolResponse {
        let ends = |outcome| ExecuteToolResponse { outcome: Some(outcome), ..Default::default() };
        let channel = match self.channel(pool) {
            Ok(channel) => channel,
            Err(problem) => return ends(Outcome::Error(problem)),
        };
        let (start, mut backoff) = (Instant::now(), Backoff::between(FIRST_PAUSE, LONGEST_PAUSE));
        // A write that began with little time left would likely end in doubt.
        let (last_start, last_answer) = (start + time_left / 2, start + time_left + GRACE);
        loop {
            let (mut busy, mut unreachable) = (None, None);
            let executors = match session_of(call) {
                Some(session) => channel.replicas_for(session).await,
                None => channel.replicas().await,
            };
            for executor in executors {
                match attempt(executor, call, last_answer).await {
                    Ok(ExecuteToolResponse { outcome: Some(Outcome::Busy(reason)), .. }) => {
                        busy = Some(reason);
                    }
                    Ok(response) => return response,
                    Err(status) if never_sent(&status) => unreachable = Some(status),
                    Err(status) if status.code() == Code::Unimplemented => {
                        return ends(Outcome::Error(format!(
                            "pool `{pool}`: {}",
                            status.message()
                        )));
                    }
                    Err(status) => return ends(Outcome::Unknown(status.message().to_owned())),
                }
            }
            let pause = backoff.next_pause();
            if busy.is_none() || Instant::now() + pause > last_start {
                let reason = busy.or(unreachable.map(|status| status.message().to_owned()));
                let reason =
                    reason.unwrap_or_else(|| format!("{} has no address", channel.target()));
                return ends(Outcome::NotStarted(format!("pool `{pool}`: {reason}")));
            }
            sleep(pause).await;
        }
    }

    /// Has one executor send a request to an authorisation server.
    pub async fn send_request(
        &self,
        pool: &str,
        request: SendRequestRequest,
    ) -> Result<SendRequestResponse, Status> {
        let mut client = client(self.channel(pool).map_err(Status::failed_precondition)?.clone());
        match timeout(REQUEST_TIMEOUT, client.send_request(request)).await {
            Ok(Err(status)) if status.code() == Code::Unimplemented => {
                Err(Status::failed_precondition(format!(
                    "the executors of the pool `{pool}` do not serve SendRequest, which `oauth` needs"
                )))
            }
            Ok(response) => Ok(response?.into_inner()),
            Err(_) => Err(Status::unavailable("the authorisation server did not answer in time")),
        }
    }

    /// Has every executor end a user's MCP sessions. One that is down has lost them already.
    pub async fn end_sessions(&self, request: &EndSessionsRequest) -> Result<(), Status> {
        let executors = join_all(self.0.values().map(Channel::replicas)).await;
        let end = async |executor| match client(executor).end_sessions(request.clone()).await {
            Err(status) if never_sent(&status) || status.code() == Code::Unimplemented => Ok(()),
            ended => ended.map(drop),
        };
        try_join_all(executors.into_iter().flatten().map(end).collect::<Vec<_>>()).await.map(drop)
    }
}

/// What identifies the MCP session that a call belongs to: the tenant, the server and the user.
fn session_of(call: &ExecuteToolRequest) -> Option<[&str; 3]> {
    let Some(Target::Mcp(target)) = &call.target else { return None };
    let is_shared = target.server.as_ref().is_some_and(|server| server.shared);
    (!is_shared).then_some([&call.tenant, &target.name, &call.user])
}

async fn attempt(
    executor: Channel,
    call: &ExecuteToolRequest,
    until: Instant,
) -> Result<ExecuteToolResponse, Status> {
    // The executor needs the caller in order to share its CPU fairly.
    let caller =
        Caller { tenant: call.tenant.clone(), user: call.user.clone(), ..Caller::default() };
    let time_left = time::duration_field(until.saturating_duration_since(Instant::now() + GRACE));
    let request = reins_mesh::request(&caller, ExecuteToolRequest { time_left, ..call.clone() });
    let answer = timeout_at(until, client(executor).execute_tool(request)).await;
    let late = |_| Status::deadline_exceeded("the tool timed out, and its executor is silent");
    Ok(answer.map_err(late)??.into_inner())
}

fn client(channel: Channel) -> ToolExecutorServiceClient<Channel> {
    ToolExecutorServiceClient::new(channel).max_decoding_message_size(MAX_MESSAGE)
}
