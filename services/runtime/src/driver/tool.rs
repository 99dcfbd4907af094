//! Tool calls, through the registry.
//!
//! An [`attempt`] does only what is safe to repeat. A write is merely authorised by it, and goes
//! out in [`send`], after its dispatch is in the journal.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use reins_mesh::error::is_transient;
use reins_proto::time;
use reins_proto::v1::authorize_call_response::Verdict;
use reins_proto::v1::call_tool_response::Outcome as Reply;
use reins_proto::v1::resolved_tool::Performer;
use reins_proto::v1::{
    Approval, AuthorizeCallRequest, CallFinished, CallStatus, CallToolRequest, Effect, Invocation,
    ResolveToolsRequest, ResolvedTool, ToolResult, ToolScope,
};
use reins_telemetry::{genai, trace};
use tonic::Status;
use tracing::{Instrument, Span};

use super::{Run, builtin, rehearsal};
use crate::machine::{CallRef, Failure, Input, Machine, Outcome, Phase, State, Write};
use crate::retry::{Backoff, persist};
use crate::{digest, word};

/// How often a read is sent before the model is told that it failed.
const READ_ATTEMPTS: usize = 3;
/// The pause before an idempotent write is sent again, for each time that it has been sent.
const RESEND_PAUSE: Duration = Duration::from_secs(1);
/// Milliseconds past a call's deadline in which the registry may still report on it.
const REPORT_GRACE: i64 = 5000;

/// A call on its way to the registry.
pub(super) struct Call {
    pub run: Arc<Run>,
    pub invocation: Invocation,
    idempotency_key: String,
}

pub(super) fn resolve(
    run: Arc<Run>,
    machine: &Machine,
) -> impl Future<Output = Result<Input, Failure>> + use<> {
    let (scope, pinned) = (scope(machine), machine.state.pinned_tools().cloned());
    let compacted = machine.state.tools_renewed.is_some();
    let query = machine.state.spec.input.clone();
    let version = machine.state.spec.agent_version;
    async move {
        if scope.patterns.is_empty() {
            return Ok(Input::Tools(Arc::default()));
        }
        let offered = match pinned {
            Some(pinned) => pinned.offered,
            None if compacted => Vec::new(),
            None => offered_last_turn(&run, version).await?,
        };
        let discovery = run.agent.spec.discovery;
        let request = ResolveToolsRequest { scope: Some(scope), discovery, query, offered };
        let resolve = || async {
            run.tree.runtime.registry().resolve_tools(run.request(request.clone())).await
        };
        Ok(Input::Tools(Arc::new(persist(resolve).await?.into_inner())))
    }
}

/// With discovery, a conversation keeps its tools until it is compacted, so that its prompt only
/// grows.
async fn offered_last_turn(run: &Run, agent_version: i64) -> Result<Vec<String>, Status> {
    // The tools are recorded with the first context, at worst after a few changes of owner.
    const COMMITS: i64 = 4;
    if run.charter.previous_id.is_empty() {
        return Ok(Vec::new());
    }
    let (journal, previous) = (&run.tree.runtime.journal, &run.charter.previous_id);
    let start = persist(|| journal.page(previous, 0, COMMITS)).await?;
    let mut state = State::fold(&run.charter, 0, &start);
    let same_agent =
        state.spec.agent == run.turn.agent && state.spec.agent_version == agent_version;
    if !same_agent || !state.tools.as_ref().is_some_and(|tools| tools.searchable) {
        return Ok(Vec::new());
    }
    let rest = persist(|| journal.events(previous, state.sequence)).await?;
    rest.iter().for_each(|event| state.apply(event));
    Ok(state.pinned_tools().map(|tools| tools.offered.clone()).unwrap_or_default())
}

pub(super) fn attempt(
    run: Arc<Run>,
    machine: &Machine,
    at: CallRef,
) -> impl Future<Output = Outcome> + use<> {
    let call = Call::new(run, machine, at);
    let mut offered = machine.tools.iter().flat_map(|resolved| &resolved.tools);
    // Known in advance only for an offered tool that an executor is really going to run.
    let known = (offered.find(|tool| tool.name == call.invocation.tool))
        .filter(|tool| tool.performer.is_none() && machine.charter.rehearsal.is_none());
    // The registry decides on a read in the very call that runs it, which saves asking first.
    let plain_read = known.filter(|tool| tool.effect() == Effect::Read).map(timeout_of);
    let span = match (known, plain_read) {
        (Some(write), None) => tracing::info_span!("authorize_tool", gen_ai.tool.name = write.name),
        _ => call.span(),
    };
    let canned = rehearsal::canned(machine, at.index);
    let long_result = builtin::long_result(machine, at.index);

    traced(span, async move {
        if let Err(refusal) = call.run.tree.runtime.admission.check_audit() {
            return Ok(Outcome::finished(CallStatus::Denied, refusal.message()));
        }
        if let Some(timeout) = plain_read {
            return call.read(timeout, None).await;
        }
        let tool = match call.authorize().await? {
            Verdict::Allowed(tool) => tool,
            Verdict::ApprovalNeeded(need) => return Ok(Outcome::NeedsApproval(need)),
            Verdict::Refused(result) => return Ok(call.conclude(result, false).await),
        };
        let timeout = timeout_of(&tool);
        if let Some(stand_in) = canned.or_else(|| rehearsal::stand_in(&call.run.charter, &tool)) {
            return call.read(timeout, Some(stand_in)).await;
        }
        match (tool.performer.clone(), tool.effect()) {
            (Some(Performer::Agent(agent)), _) => Ok(Outcome::Delegate(agent)),
            (Some(Performer::Builtin(which)), _) => {
                builtin::perform(&call, which, long_result).await
            }
            (None, Effect::Read) => call.read(timeout, None).await,
            (None, effect) => Ok(Outcome::Write(Write {
                timeout,
                repeatable: effect == Effect::IdempotentWrite,
                approver_role: tool.approver_role,
            })),
        }
    })
}

pub(super) fn send(
    run: Arc<Run>,
    machine: &Machine,
    at: CallRef,
) -> impl Future<Output = Outcome> + use<> {
    let call = Call::new(run, machine, at);
    let recorded = &machine.state.calls[at.index];
    let Phase::Dispatched { deadline, .. } = recorded.phase else {
        unreachable!("only a dispatched call is sent");
    };
    let earlier_sends = recorded.dispatches as u32 - 1;
    let is_repeat = earlier_sends > 0;

    traced(call.span(), async move {
        // An API that is still at work on the last send would turn this one away.
        let time_left = Duration::from_millis((deadline - time::now()).max(0) as u64);
        if is_repeat {
            tokio::time::sleep((RESEND_PAUSE * earlier_sends).min(time_left / 2)).await;
        }
        Ok(match call.send(deadline, true, None).await {
            // That this send did nothing says nothing about the one before it, which may be the
            // very reason for a 404, a 409 or a 429 now.
            Ok(Reply::NotStarted(cause)) if is_repeat => Outcome::Unknown(cause),
            Ok(Reply::ApprovalNeeded(need)) if is_repeat => Outcome::Unknown(need.reason),
            Ok(Reply::Result(result)) if is_repeat && result.status() != CallStatus::Succeeded => {
                Outcome::Unknown(format!("it was sent again, and got: {:.2000}", result.output))
            }
            Ok(Reply::Result(result)) => call.conclude(result, false).await,
            Ok(Reply::ApprovalNeeded(need)) => Outcome::NeedsApproval(need),
            Ok(Reply::NotStarted(cause)) => Outcome::finished(
                CallStatus::Failed,
                format!("Error: the tool did not run: {cause}"),
            ),
            Ok(Reply::Unknown(cause)) => Outcome::Unknown(cause),
            Err(status) => Outcome::Unknown(status.message().to_owned()),
        })
    })
}

impl Call {
    fn new(run: Arc<Run>, machine: &Machine, at: CallRef) -> Self {
        let call = &machine.state.calls[at.index];
        let approval =
            call.decision.as_ref().filter(|decision| decision.approved).map(|_| Approval {
                call_id: call.id.clone(),
                tool_version: call.tool_version,
                arguments_digest: digest(&call.arguments),
            });
        let invocation = Invocation {
            run_id: run.charter.id.clone(),
            call_id: call.id.clone(),
            tool: call.tool.clone(),
            arguments: call.arguments.clone(),
            scope: Some(scope(machine)),
            untrusted: call.after_untrusted,
            approval,
        };
        Self { idempotency_key: run.charter.idempotency_key(at.index + 1), run, invocation }
    }

    fn span(&self) -> Span {
        let span = genai::execute_tool(&self.invocation.tool, &self.invocation.call_id);
        genai::set_content(&span, genai::TOOL_ARGUMENTS, || self.invocation.arguments.clone());
        span
    }

    async fn authorize(&self) -> Result<Verdict, Status> {
        let authorize = || async {
            let request = AuthorizeCallRequest { invocation: Some(self.invocation.clone()) };
            self.run.tree.runtime.registry().authorize_call(self.run.request(request)).await
        };
        let verdict = persist(authorize).await?.into_inner().verdict;
        verdict.ok_or_else(|| Status::internal("the tool registry gave no verdict"))
    }

    /// Runs a call that changes nothing, or has the registry pass `canned` off as its result.
    async fn read(&self, timeout: Duration, canned: Option<ToolResult>) -> Result<Outcome, Status> {
        let (mut backoff, mut attempts) = (Backoff::new(), 0);
        loop {
            let deadline = time::now() + timeout.as_millis() as i64;
            match self.send(deadline, false, canned.as_ref()).await {
                Ok(Reply::Result(result)) => {
                    return Ok(self.conclude(result, canned.is_some()).await);
                }
                Ok(Reply::ApprovalNeeded(need)) => return Ok(Outcome::NeedsApproval(need)),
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
            backoff.pause().await;
        }
    }

    /// Has the tool run at most once. Until `deadline`, it asks again only after an answer that
    /// proves that nothing started.
    async fn send(
        &self,
        deadline: i64,
        dispatched: bool,
        canned: Option<&ToolResult>,
    ) -> Result<Reply, Status> {
        let mut backoff = Backoff::new();
        let mut cause = String::from("its time was over before it could be sent");
        while let left @ 1.. = deadline - time::now() {
            let mut request = self.run.request(CallToolRequest {
                invocation: Some(self.invocation.clone()),
                idempotency_key: self.idempotency_key.clone(),
                deadline: Some(time::timestamp(deadline)),
                dispatched,
                canned: canned.cloned(),
            });
            request.set_timeout(Duration::from_millis((left + REPORT_GRACE) as u64));
            let response = self.run.tree.runtime.registry().call_tool(request).await;
            cause = match response.map(|response| response.into_inner().outcome) {
                Ok(Some(Reply::NotStarted(cause))) => cause,
                Err(status) if reins_mesh::never_sent(&status) => status.message().to_owned(),
                Ok(Some(reply)) => return Ok(reply),
                Ok(None) => return Err(Status::internal("the tool registry gave no outcome")),
                Err(status) => return Err(status),
            };
            backoff.pause().await;
        }
        Ok(Reply::NotStarted(cause))
    }

    async fn conclude(&self, result: ToolResult, canned: bool) -> Outcome {
        let simulated = canned && !never_ran(&result);
        let untrusted = result.untrusted || self.invocation.untrusted;
        let stored = builtin::keep_declared(self, result.memories, untrusted).await;
        Outcome::Finished(CallFinished {
            status: result.status,
            output: result.output,
            untrusted: result.untrusted,
            filter_hits: result.filter_hits,
            simulated,
            warnings: stored.err().into_iter().collect(),
            ..CallFinished::default()
        })
    }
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
            Outcome::Finished(result) if result.status() == CallStatus::Succeeded => {
                genai::set_content(&span, genai::TOOL_RESULT, || result.output.clone());
            }
            Outcome::Finished(result) => trace::fail(&span, &word(result.status()), &result.output),
            Outcome::Unknown(cause) => trace::fail(&span, "unknown", cause),
            _ => {}
        }
        outcome
    })
}

fn scope(machine: &Machine) -> ToolScope {
    let spec = &machine.state.spec;
    let single = Some(&spec.tool).filter(|tool| !tool.is_empty());
    ToolScope {
        patterns: machine.agent.spec.tools.iter().chain(single).cloned().collect(),
        revision: machine.state.tools.as_ref().map_or(0, |tools| tools.revision),
        agent: spec.agent.clone(),
    }
}

fn timeout_of(tool: &ResolvedTool) -> Duration {
    time::duration(tool.timeout).unwrap_or(Duration::from_secs(30))
}

fn never_ran(result: &ToolResult) -> bool {
    matches!(result.status(), CallStatus::Invalid | CallStatus::Denied)
}
