//! Backtests: the journal supplies past calls, and the registry decides on them by new rules.

use std::collections::HashMap;

use prost::Message;
use reins_mesh::error::{self, invalid};
use reins_mesh::page;
use reins_proto::time;
use reins_proto::v1::run_event::Kind;
use reins_proto::v1::tool_registry_service_client::ToolRegistryServiceClient;
use reins_proto::v1::{
    BacktestCallsRequest, BacktestRulesRequest, BacktestRulesResponse, BacktestedCall, CallStatus,
    Caller, CannedResult, Invocation, LookupSource, PastDecision, PendingKind, RecordedCall,
    Resource, ResourceKind, ToolScope,
};
use tonic::{Code, Status};

use super::Api;
use crate::definitions;
use crate::metadata::{RunMetadata, first_id_at};
use crate::state::{Call, State};

/// A page ends after this many top-level runs, or with the run that brings it to this many calls.
const PAGE_RUNS: usize = 200;
const PAGE_CALLS: usize = 500;
/// How much the registry is sent at once.
const BATCH_BYTES: usize = 4 << 20;
const SHOWN_ARGUMENT_BYTES: usize = 2048;

/// What a decision looked at that the run's final state does not show.
#[derive(Default)]
struct Circumstances {
    agent: String,
    lookups: Vec<CannedResult>,
    was_withdrawn: bool,
}

impl Api {
    pub(super) async fn backtest(
        &self,
        admin: &Caller,
        request: BacktestRulesRequest,
    ) -> Result<BacktestRulesResponse, Status> {
        let (journal, resource) = (&self.runtime.journal, request.resource.unwrap_or_default());
        let is_meant = |tool: &str| match resource.kind() {
            ResourceKind::McpServer => {
                tool.strip_prefix(&resource.name).is_some_and(|it| it.starts_with('_'))
            }
            _ => tool == resource.name,
        };
        let start = request.start_time.as_ref().map_or(0, time::millis);
        let end = request.end_time.as_ref().map_or(i64::MAX, time::millis);
        if end < start {
            return Err(invalid("end_time", "is before `start_time`"));
        }
        // This also refuses a resource that is not valid, even if the period has no calls.
        self.judge(admin, &resource, Vec::new()).await?;
        let before = page::after(&request.page_token)?.unwrap_or_else(|| first_id_at(end));
        let ids = journal
            .ids_between(&admin.tenant, &first_id_at(start), &before, PAGE_RUNS as i64)
            .await?;
        let mut response = BacktestRulesResponse::default();
        for (count, id) in (1..).zip(ids) {
            for run in journal.tree(&admin.tenant, &id).await? {
                let calls = self.past_calls(&run, is_meant).await?;
                response.calls.extend(self.judge_in_batches(admin, &resource, calls).await?);
            }
            if count == PAGE_RUNS || response.calls.len() >= PAGE_CALLS {
                response.next_page_token = page::token(id);
                break;
            }
        }
        Ok(response)
    }

    /// The calls of a run that were decided on.
    async fn past_calls(
        &self,
        run: &RunMetadata,
        is_meant: impl Fn(&str) -> bool,
    ) -> Result<Vec<(BacktestedCall, RecordedCall)>, Status> {
        let (mut state, mut known) = (State::new(run), HashMap::<String, Circumstances>::new());
        for event in self.runtime.journal.events(&run.id, 0).await? {
            let recorded = match &event.kind {
                Some(Kind::CallOpened(it)) if is_meant(&it.tool) => {
                    let agent =
                        run.deferral.as_ref().map_or(&state.agents.current, |it| &it.agent).clone();
                    known.insert(
                        it.call_id.clone(),
                        Circumstances { agent, ..Circumstances::default() },
                    );
                    None
                }
                Some(Kind::ApprovalDecided(it)) if it.withdrawn => {
                    known.entry(it.call_id.clone()).and_modify(|it| it.was_withdrawn = true);
                    None
                }
                Some(Kind::ApprovalRequested(it)) => {
                    it.pending.as_ref().map(|call| (&call.call_id, &it.lookups))
                }
                Some(Kind::CallDispatched(it)) => Some((&it.call_id, &it.lookups)),
                Some(Kind::CallFinished(it)) => Some((&it.call_id, &it.lookups)),
                _ => None,
            };
            if let Some((id, lookups)) = recorded
                && let Some(call) = known.get_mut(id).filter(|it| it.lookups.is_empty())
            {
                call.lookups.clone_from(lookups);
            }
            state.skim(event);
        }
        let mut calls = Vec::new();
        for call in &state.calls.all {
            let Some(circumstances) = known.remove(&call.id) else { continue };
            let Some(past) = past_decision(call, circumstances.was_withdrawn) else { continue };
            let is_by_person = matches!(past, PastDecision::Approved | PastDecision::Denied);
            let decided_by = match call.answer(PendingKind::Approval) {
                Some(answer) if is_by_person => answer.by.clone(),
                _ => None,
            };
            let shown = BacktestedCall {
                run_id: run.id.clone(),
                call_id: call.id.clone(),
                tool: call.tool.clone(),
                arguments: if call.arguments.len() > SHOWN_ARGUMENT_BYTES {
                    String::new()
                } else {
                    call.arguments.clone()
                },
                past: past.into(),
                decided_by: decided_by.unwrap_or_default(),
                decision: None,
            };
            let invocation = Invocation {
                tool: call.tool.clone(),
                arguments: call.arguments.clone(),
                untrusted: call.after_untrusted,
                variables: self.variables_of(run, &state, &circumstances.agent).await?,
                scope: Some(ToolScope { agent: circumstances.agent, ..ToolScope::default() }),
                rehearsal: Some(LookupSource { results: circumstances.lookups, offline: true }),
                ..Invocation::default()
            };
            calls.push((
                shown,
                RecordedCall { caller: Some(run.caller.clone()), invocation: Some(invocation) },
            ));
        }
        Ok(calls)
    }

    /// A run's variables as `agent` had them, with its own defaults.
    async fn variables_of(
        &self,
        run: &RunMetadata,
        state: &State,
        agent: &str,
    ) -> Result<String, Status> {
        let is_resolved =
            run.deferral.is_some() || (run.parent_id().is_none() && agent == state.spec.agent);
        if is_resolved {
            return Ok(run.variables.clone());
        }
        let pinned = self.runtime.catalog.remains_at(&run.caller.tenant, run.revision).await?;
        let briefing =
            definitions::agent(&pinned, agent).ok().and_then(|(agent, _)| agent.brief(run).ok());
        Ok(briefing.map_or_else(|| run.variables.clone(), |it| it.variables))
    }

    async fn judge_in_batches(
        &self,
        admin: &Caller,
        resource: &Resource,
        calls: Vec<(BacktestedCall, RecordedCall)>,
    ) -> Result<Vec<BacktestedCall>, Status> {
        let (mut judged, mut calls) = (Vec::new(), calls.into_iter().peekable());
        while calls.peek().is_some() {
            let (mut batch, mut bytes) = (Vec::new(), 0);
            while let Some(call) = calls.next_if(|_| bytes < BATCH_BYTES) {
                bytes += call.1.encoded_len();
                batch.push(call);
            }
            judged.extend(self.judge(admin, resource, batch).await?);
        }
        Ok(judged)
    }

    async fn judge(
        &self,
        admin: &Caller,
        resource: &Resource,
        calls: Vec<(BacktestedCall, RecordedCall)>,
    ) -> Result<Vec<BacktestedCall>, Status> {
        let (shown, calls): (Vec<_>, Vec<_>) = calls.into_iter().unzip();
        let request = reins_mesh::request(
            admin,
            BacktestCallsRequest { resource: Some(resource.clone()), calls },
        );
        let decisions = match ToolRegistryServiceClient::new(self.runtime.registry.clone())
            .backtest_calls(request)
            .await
        {
            Err(status)
                if matches!(status.code(), Code::Unimplemented | Code::PermissionDenied) =>
            {
                let message = "the tool registry does not serve ToolRegistryService.BacktestCalls, which a backtest needs";
                return Err(error::status(Code::Unimplemented, "BACKTESTS_UNSUPPORTED", message));
            }
            response => response?.into_inner().decisions,
        };
        Ok(shown
            .into_iter()
            .zip(decisions)
            .map(|(call, decision)| BacktestedCall { decision: Some(decision), ..call })
            .collect())
    }
}

/// There is none for a call that was invalid, replayed or not reached, or that became a run of its own.
fn past_decision(call: &Call, was_withdrawn: bool) -> Option<PastDecision> {
    if let Some(wait) = call.wait(PendingKind::Approval) {
        return Some(match wait.answer.as_ref().filter(|it| it.by.is_some() && !was_withdrawn) {
            Some(answer) if answer.affirmed => PastDecision::Approved,
            Some(_) => PastDecision::Denied,
            None => PastDecision::Undecided,
        });
    }
    match call.result().map(|result| result.status) {
        _ if call.dispatches > 0 => Some(PastDecision::Allowed),
        _ if call.replayed_from.is_some()
            || call.answer(PendingKind::Consent).is_some_and(|it| !it.affirmed) =>
        {
            None
        }
        Some(CallStatus::Denied) => Some(PastDecision::Refused),
        Some(CallStatus::Succeeded | CallStatus::Failed) => Some(PastDecision::Allowed),
        _ => None,
    }
}
