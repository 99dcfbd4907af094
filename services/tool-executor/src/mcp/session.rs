//! One open session with an MCP server.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use reins_proto::v1::ExecuteToolRequest;
use reins_proto::v1::execute_tool_response::Outcome;
use reins_telemetry::trace;
use rmcp::model::{CallToolRequestParams, CallToolResponse, ClientConfig, RequestMetaObject, Tool};
use rmcp::service::RunningService;
use rmcp::transport::DynamicTransportError;
use rmcp::transport::streamable_http_client::StreamableHttpError;
use rmcp::{RoleClient, ServiceError};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::{content, failure};
use crate::client;
use crate::output::{Answer, Output, Verdict};

const LIST_TIMEOUT: Duration = Duration::from_secs(20);
const MAX_PAGES: usize = 1000;

pub type Service = RunningService<RoleClient, ClientConfig>;

pub struct Session {
    service: Service,
    /// Owns a local server's process, and ends with it.
    watcher: Option<AbortOnDropHandle<String>>,
    /// Whether the server's word that it refused a call counts.
    /// The server's `no_effect_errors`.
    refusals: Vec<String>,
    broken: AtomicBool,
}

impl Session {
    pub fn new(
        service: Service,
        watcher: Option<AbortOnDropHandle<String>>,
        refusals: Vec<String>,
    ) -> Self {
        Self { service, watcher, refusals, broken: AtomicBool::new(false) }
    }

    pub fn is_alive(&self) -> bool {
        let exited = self.watcher.as_ref().is_some_and(AbortOnDropHandle::is_finished);
        !(exited || self.broken.load(Ordering::Relaxed) || self.service.is_transport_closed())
    }

    /// Every page of the server's tools. A session that cannot list them is given up.
    pub async fn tools(&self) -> Result<Vec<Tool>, Outcome> {
        let listing = self.service.list_all_tools_with_max_pages(MAX_PAGES);
        let cause = match timeout(LIST_TIMEOUT, listing).await {
            Ok(Ok(list)) => return Ok(list.items),
            Ok(Err(error)) => error.to_string(),
            Err(_) => format!("no answer in {LIST_TIMEOUT:?}"),
        };
        self.broken.store(true, Ordering::Relaxed);
        Err(Outcome::NotStarted(format!("the MCP server did not list its tools: {cause}")))
    }

    /// Sends a call once. Dropping the future tells the server to cancel it.
    pub async fn call(&self, call: &ExecuteToolRequest) -> Answer {
        let arguments = serde_json::from_str(&call.arguments)
            .map_err(|error| Outcome::Error(format!("the arguments are no object: {error}")))?;
        let mut params = CallToolRequestParams::new(call.name.clone()).with_arguments(arguments);
        params.meta = Some(meta(call));
        match self.service.call_tool_once(params).await {
            Ok(CallToolResponse::Complete(result)) => {
                Ok(content::output(result, call, &self.refusals))
            }
            Ok(CallToolResponse::InputRequired(request)) => {
                // A server that has begun the work hands its progress over with the question.
                let verdict = Verdict::of_failure(call, request.request_state.is_none());
                Ok(Output::whole(
                    verdict,
                    "the MCP server asks for input, which Reins does not give",
                ))
            }
            Ok(_) => Err(Outcome::Unknown("the MCP server went on in the background".into())),
            Err(ServiceError::McpError(error)) => {
                let proves_no_effect = failure::error_proves_no_effect(&error);
                // Some servers report a forgotten session as they do a tool's error.
                let ended = format!("the session ended: {}", error.message);
                match self.tools().await {
                    Ok(_) => Ok(Output::whole(
                        Verdict::of_failure(call, proves_no_effect),
                        error.message,
                    )),
                    Err(_) if proves_no_effect => Err(Outcome::NotStarted(ended)),
                    Err(_) => Err(Outcome::Unknown(ended)),
                }
            }
            Err(error) => {
                self.broken.store(true, Ordering::Relaxed);
                Err(match error {
                    ServiceError::TransportSend(error) => undelivered(&error),
                    _ => Outcome::Unknown(format!("the MCP server did not answer: {error}")),
                })
            }
        }
    }
}

fn meta(call: &ExecuteToolRequest) -> RequestMetaObject {
    let mut meta = RequestMetaObject::new();
    meta.set_traceparent(trace::current().to_string());
    meta.insert("reins/tenant".into(), call.tenant.as_str().into());
    meta.insert("reins/user".into(), call.user.as_str().into());
    meta.insert("reins/roles".into(), call.roles.clone().into());
    meta.insert("reins/idempotencyKey".into(), call.idempotency_key.as_str().into());
    meta
}

/// What became of a message that the transport failed to deliver, or to get an answer to.
pub fn undelivered(error: &DynamicTransportError) -> Outcome {
    match error.error.downcast_ref::<StreamableHttpError<reqwest::Error>>() {
        Some(StreamableHttpError::Client(error)) => client::unanswered(error),
        _ => Outcome::Unknown(format!("the MCP server did not answer: {}", error.error)),
    }
}
