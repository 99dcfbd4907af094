//! Tool calls, through the registry.
//!
//! An attempt does only what is safe to repeat. It merely authorises a write, which is sent later,
//! after its dispatch is in the journal.

mod attachments;
mod settle;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::{FutureExt, TryFutureExt};
use parking_lot::Mutex;
use reins_mesh::error::is_transient;
use reins_mesh::retry::{Backoff, retry_while_unavailable};
use reins_mesh::{Channel, MAX_MESSAGE};
use reins_proto::v1::authorize_call_response::Verdict;
use reins_proto::v1::call_tool_response::Outcome as Reply;
use reins_proto::v1::tool_registry_service_client::ToolRegistryServiceClient;
use reins_proto::v1::{
    AuthorizeCallRequest, AuthorizeCallResponse, CallFinished, CallStatus, CallToolRequest,
    Invocation, PreviousTurn, ResolveToolsResponse, ToolResult,
};
use reins_proto::{time, word};
use reins_telemetry::{genai, trace};
use tokio::time::Instant;
use tonic::Status;
use tracing::{Instrument, Span};

use super::memory::Memory;
use super::{builtin, deferral, request};
use crate::admission::Admission;
use crate::attachments::Attachments;
use crate::journal::Journal;
use crate::machine::Outcome;
use crate::machine::effect::{Attempt, CallRequest, ResolveTools, SendWrite};
use crate::machine::route::{Route, never_ran, route};
use crate::metadata::RunMetadata;
use crate::runtime::Runtime;
use crate::state::{State, Write};

/// How much of the last answer discovery is told.
const ANSWER_BYTES: usize = 400;
/// How often a read is sent before the model is told that it failed.
const READ_ATTEMPTS: usize = 3;
/// The pause before an idempotent write is sent again, for each time that it has been sent.
const RESEND_PAUSE: Duration = Duration::from_secs(1);
/// Milliseconds past a call's deadline in which the registry may still report on it.
const REPORT_GRACE: i64 = 5000;

pub(super) struct Tools {
    registry: Channel,
    journal: Journal,
    admission: Arc<Admission>,
    memory: Arc<Memory>,
    attachments: Attachments,
    /// Whether a model of the run could be shown an attachment in a result.
    takes_attachments: bool,
    run: Arc<RunMetadata>,
    /// By the call's index: when a write's time is certainly up, on this process's timer.
    write_deadlines: Mutex<HashMap<usize, Instant>>,
}

/// In what capacity a call is sent.
#[derive(Clone, Copy)]
enum Sending<'a> {
    Read,
    Canned(&'a ToolResult),
    DispatchedWrite,
}

impl Tools {
    pub fn new(
        runtime: &Runtime,
        run: Arc<RunMetadata>,
        memory: Arc<Memory>,
        takes_attachments: bool,
    ) -> Self {
        let (registry, journal) = (runtime.registry.clone(), runtime.journal.clone());
        Self {
            registry,
            journal,
            admission: runtime.admission.clone(),
            memory,
            attachments: runtime.attachments.clone(),
            takes_attachments,
            run,
            write_deadlines: Mutex::default(),
        }
    }

    pub async fn resolve(&self, effect: ResolveTools) -> Result<ResolveToolsResponse, Status> {
        let mut asked = effect.request;
        let Some(scope) =
            asked.scope.as_ref().filter(|scope| !scope.patterns.is_empty() || scope.knowledge)
        else {
            return Ok(ResolveToolsResponse::default());
        };
        if effect.follows_last_turn
            && let Some(last) = self.last_turn_with_discovery(&scope.agent).await?
        {
            let answer = last.lifecycle.ended().map_or("", |ended| &ended.output);
            let answer = answer
                [answer.ceil_char_boundary(answer.len().saturating_sub(ANSWER_BYTES))..]
                .into();
            asked.previous_turn = Some(PreviousTurn { answer });
            asked.offered = last.context.tools.unwrap_or_default().offered;
        }
        let resolve = || async {
            self.client().resolve_tools(request(&self.run.caller, asked.clone())).await
        };
        Ok(retry_while_unavailable(resolve).await?.into_inner())
    }

    /// The conversation's previous run, if it was this agent's and discovery chose its tools.
    async fn last_turn_with_discovery(&self, agent: &str) -> Result<Option<State>, Status> {
        // The tools are recorded with the first context, at worst after a few changes of owner.
        const COMMITS: i64 = 4;
        let previous = &self.run.previous_id;
        if previous.is_empty() {
            return Ok(None);
        }
        let start = retry_while_unavailable(|| self.journal.page(previous, 0, COMMITS)).await?;
        let mut state = State::fold(&self.run, &start);
        if state.agents.current != agent || !state.context.is_searchable() {
            return Ok(None);
        }
        let rest =
            retry_while_unavailable(|| self.journal.events(previous, state.sequence)).await?;
        rest.iter().for_each(|event| state.apply(event));
        Ok(Some(state))
    }

    pub async fn wait_for_turn(&self) -> reins_fair::Permit {
        self.admission.wait_for_call(&self.run.caller).await
    }

    pub async fn attempt(&self, effect: Attempt) -> Outcome {
        let Attempt { call, expected_route, canned, may_defer, for_builtins } = effect;
        let span = match expected_route {
            Some(Route::Write(_)) => {
                tracing::info_span!("authorize_tool", gen_ai.tool.name = call.invocation.tool)
            }
            _ => span_of(&call.invocation),
        };
        let attempt = async {
            let route = match expected_route {
                // The registry decides on a read in the very call that runs it, which saves asking.
                Some(read @ Route::Read { .. }) => read,
                _ => {
                    let AuthorizeCallResponse { verdict, lookups, call_digest } =
                        self.authorize(&call.invocation).await?;
                    match verdict
                        .ok_or_else(|| Status::internal("the tool registry gave no verdict"))?
                    {
                        Verdict::Allowed(tool) => {
                            match route(&tool, self.run.rehearsal.as_ref(), canned) {
                                Route::Write(write) => {
                                    Route::Write(Write { lookups, call_digest, ..write })
                                }
                                route => route,
                            }
                        }
                        Verdict::ApprovalNeeded(need) => return Ok(Outcome::NeedsApproval(need)),
                        Verdict::ConsentNeeded(need) => return Ok(Outcome::NeedsConsent(need)),
                        Verdict::Refused(result) => {
                            return Ok(self.finish(&call, result, false).await);
                        }
                    }
                }
            };
            match route {
                Route::Read { timeout } => self.read(&call, timeout, Sending::Read).await,
                Route::Canned { timeout, result } => {
                    self.read(&call, timeout, Sending::Canned(&result)).await
                }
                Route::Write(write) => Ok(Outcome::Write(write)),
                Route::Child(agent) => Ok(Outcome::Delegate(agent)),
                Route::Builtin(which) => {
                    builtin::perform(which, &call.invocation, &self.memory, for_builtins).await
                }
            }
        };
        let deferring = attempt.and_then(|outcome| async {
            match outcome {
                Outcome::NeedsApproval(need)
                    if need.defer && may_defer && !self.is_recorded(&call, &need.call_digest) =>
                {
                    Box::pin(deferral::submit(&self.journal, &self.run, &call, need)).await
                }
                outcome => Ok(outcome),
            }
        });
        traced(span, deferring).await
    }

    /// Whether the call repeats a write of another branch, and will be given that one's result.
    fn is_recorded(&self, call: &CallRequest, call_digest: &[u8]) -> bool {
        let Invocation { tool, arguments, .. } = &call.invocation;
        self.run.recorded_result(tool, arguments, Some(call_digest)).is_some()
    }

    pub async fn send_write(&self, effect: SendWrite) -> Outcome {
        let SendWrite { mut call, deadline, timeout, earlier_sends } = effect;
        self.note_send(&call, timeout);
        if self.run.parent_id().is_some() {
            let conversation =
                retry_while_unavailable(|| self.journal.conversation_of(self.run.root_id())).await;
            call.invocation.conversation_id = conversation.ok().flatten().unwrap_or_default();
        }
        let is_repeat = earlier_sends > 0;
        traced(span_of(&call.invocation), async {
            // An API that is still at work on the last send would turn this one away.
            let time_left = Duration::from_millis((deadline - time::now()).max(0) as u64);
            if is_repeat {
                tokio::time::sleep((RESEND_PAUSE * earlier_sends).min(time_left / 2)).await;
            }
            Ok(match self.send(&call, deadline, Sending::DispatchedWrite).await {
                // A repeat that fails proves nothing: the earlier send may have taken effect, and
                // be the reason for a 404, a 409 or a 429 now.
                Ok(Reply::NotStarted(cause)) if is_repeat => Outcome::Unknown(cause),
                Ok(Reply::ApprovalNeeded(need)) if is_repeat => Outcome::Unknown(need.reason),
                Ok(Reply::ConsentNeeded(need)) if is_repeat => {
                    Outcome::Unknown(format!("{} no longer takes the user's grant", need.server))
                }
                Ok(Reply::Result(result))
                    if is_repeat && result.status() != CallStatus::Succeeded =>
                {
                    Outcome::Unknown(format!("it was sent again, and got: {:.2000}", result.output))
                }
                Ok(Reply::Result(result)) => self.finish(&call, result, false).await,
                Ok(Reply::ApprovalNeeded(need)) => Outcome::NeedsApproval(need),
                Ok(Reply::ConsentNeeded(need)) => Outcome::NeedsConsent(need),
                Ok(Reply::NotStarted(cause)) => Outcome::finished(
                    CallStatus::Failed,
                    format!("Error: the tool did not run: {cause}"),
                ),
                Ok(Reply::Unknown(cause)) => Outcome::Unknown(cause),
                Err(status) => Outcome::Unknown(status.message().to_owned()),
            })
        })
        .await
    }

    async fn authorize(&self, invocation: &Invocation) -> Result<AuthorizeCallResponse, Status> {
        let attachments = self.named_attachments(invocation).await?;
        let authorize = || async {
            let invocation = Invocation { attachments: attachments.clone(), ..invocation.clone() };
            let asked = AuthorizeCallRequest { invocation: Some(invocation) };
            self.client().authorize_call(request(&self.run.caller, asked)).await
        };
        Ok(retry_while_unavailable(authorize).await?.into_inner())
    }

    /// Runs a call that changes nothing, or has the registry pass a canned result off as its own.
    async fn read(
        &self,
        call: &CallRequest,
        timeout: Duration,
        sending: Sending<'_>,
    ) -> Result<Outcome, Status> {
        let (mut backoff, mut attempts) = (Backoff::default(), 0);
        loop {
            let deadline = time::now() + timeout.as_millis() as i64;
            match self.send(call, deadline, sending).await {
                Ok(Reply::Result(result)) => {
                    return Ok(self
                        .finish(call, result, matches!(sending, Sending::Canned(_)))
                        .await);
                }
                Ok(Reply::ApprovalNeeded(need)) => return Ok(Outcome::NeedsApproval(need)),
                Ok(Reply::ConsentNeeded(need)) => return Ok(Outcome::NeedsConsent(need)),
                Ok(Reply::NotStarted(cause)) => return Err(Status::unavailable(cause)),
                Ok(Reply::Unknown(cause)) => {
                    attempts += 1;
                    if attempts == READ_ATTEMPTS {
                        return Ok(Outcome::Finished(CallFinished {
                            status: CallStatus::Failed.into(),
                            output: format!("Error: {cause}"),
                            // The cause may quote the tool.
                            untrusted: true,
                            ..CallFinished::default()
                        }));
                    }
                }
                // The registry's trouble is not the tool's.
                Err(status) if is_transient(&status) => {}
                Err(status) => return Err(status),
            }
            backoff.wait().await;
        }
    }

    /// Has the tool run at most once. Until `deadline`, it asks again only after an answer that
    /// proves that nothing started.
    async fn send(
        &self,
        call: &CallRequest,
        deadline: i64,
        sending: Sending<'_>,
    ) -> Result<Reply, Status> {
        let mut backoff = Backoff::default();
        let mut cause = String::from("its time was over before it could be sent");
        let attachments = match self.given_attachments(&call.invocation).await {
            Ok(attachments) => attachments,
            Err(status) => return Ok(Reply::NotStarted(status.message().to_owned())),
        };
        while let left @ 1.. = deadline - time::now() {
            let mut request = request(
                &self.run.caller,
                CallToolRequest {
                    invocation: Some(Invocation {
                        attachments: attachments.clone(),
                        ..call.invocation.clone()
                    }),
                    takes_attachments: self.takes_attachments,
                    idempotency_key: call.idempotency_key.clone(),
                    deadline: Some(time::timestamp(deadline)),
                    dispatched: matches!(sending, Sending::DispatchedWrite),
                    canned: if let Sending::Canned(result) = sending {
                        Some(result.clone())
                    } else {
                        None
                    },
                },
            );
            request.set_timeout(Duration::from_millis((left + REPORT_GRACE) as u64));
            let response = self.client().call_tool(request).await;
            cause = match response.map(|response| response.into_inner().outcome) {
                Ok(Some(Reply::NotStarted(cause))) => cause,
                Err(status) if reins_mesh::never_sent(&status) => status.message().to_owned(),
                Ok(Some(reply)) => return Ok(reply),
                Ok(None) => return Err(Status::internal("the tool registry gave no outcome")),
                Err(status) => return Err(status),
            };
            backoff.wait().await;
        }
        Ok(Reply::NotStarted(cause))
    }

    /// Makes a tool's result the call's, and stores the facts that it declares.
    async fn finish(&self, call: &CallRequest, result: ToolResult, is_canned: bool) -> Outcome {
        let (call, simulated) = (&call.invocation, is_canned && !never_ran(result.status()));
        let untrusted = result.untrusted || call.untrusted;
        let mut warnings = Vec::new();
        if !result.memories.is_empty()
            && let Err(status) =
                self.memory.remember(call, result.memories, String::new(), untrusted).await
        {
            let (tool, cause) = (&call.tool, status.message());
            warnings.push(format!("what `{tool}` declared was not remembered: {cause}"));
        }
        let mut output = result.output;
        let attachments = self.keep(result.attachments, &mut output).await;
        Outcome::Finished(CallFinished {
            status: result.status,
            output,
            attachments,
            untrusted: result.untrusted,
            filter_hits: result.filter_hits,
            simulated,
            lookups: result.lookups,
            warnings,
            ..CallFinished::default()
        })
    }

    fn client(&self) -> ToolRegistryServiceClient<Channel> {
        ToolRegistryServiceClient::new(self.registry.clone()).max_decoding_message_size(MAX_MESSAGE)
    }
}

fn span_of(call: &Invocation) -> Span {
    let span = genai::execute_tool(&call.tool, &call.call_id);
    genai::set_content(&span, genai::TOOL_ARGUMENTS, || call.arguments.clone());
    span
}

/// Records the outcome on the call's span. A call that could not be made is a result like any other.
fn traced(
    span: Span,
    work: impl Future<Output = Result<Outcome, Status>>,
) -> impl Future<Output = Outcome> {
    work.instrument(span.clone()).map(move |outcome| {
        let outcome = outcome.unwrap_or_else(|status| {
            Outcome::finished(CallStatus::Failed, format!("Error: {}", status.message()))
        });
        match &outcome {
            Outcome::Finished(result)
                if matches!(result.status(), CallStatus::Succeeded | CallStatus::Deferred) =>
            {
                genai::set_content(&span, genai::TOOL_RESULT, || result.output.clone());
            }
            Outcome::Finished(result) => trace::fail(&span, &word(result.status()), &result.output),
            Outcome::Unknown(cause) => trace::fail(&span, "unknown", cause),
            _ => {}
        }
        outcome
    })
}
