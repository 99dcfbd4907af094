//! `ToolRegistryService` and `ToolService`.

use std::time::Duration;

use reins_mesh::{caller, error, page};
use reins_proto::role;
use reins_proto::v1::authorize_call_response::Verdict;
use reins_proto::v1::call_tool_response::Outcome;
use reins_proto::v1::tool_registry_service_server::ToolRegistryService;
use reins_proto::v1::tool_service_server::ToolService;
use reins_proto::v1::{
    AuthorizeCallRequest, AuthorizeCallResponse, BacktestCallsRequest, BacktestCallsResponse,
    CallStatus, CallToolRequest, CallToolResponse, Caller, ListToolsRequest, ListToolsResponse,
    PinToolsRequest, PinToolsResponse, PutFilterRulesRequest, PutFilterRulesResponse,
    ResolveToolsRequest, ResolveToolsResponse, SearchToolsRequest, SearchToolsResponse,
    SettleCallRequest, SettleCallResponse, ToolHit, ToolScope,
};
use tonic::{Code, Request, Response, Status};

use crate::decision::{Held, count_refusal};
use crate::inventory::Selection;
use crate::result::verdict;
use crate::{Registry, backtest, builtin, pins};

const MAX_PATTERNS: usize = 1024;
const DEFAULT_HITS: usize = 5;
const MAX_HITS: usize = 100;
/// How long a search waits for the tools to be embedded, before it makes do with their words.
const PATIENCE: Duration = Duration::from_secs(20);

pub type Reply<T> = Result<Response<T>, Status>;

#[tonic::async_trait]
impl ToolRegistryService for Registry {
    async fn resolve_tools(
        &self,
        request: Request<ResolveToolsRequest>,
    ) -> Reply<ResolveToolsResponse> {
        Ok(Response::new(self.offer(&caller(&request)?, request.into_inner()).await?))
    }

    async fn authorize_call(
        &self,
        request: Request<AuthorizeCallRequest>,
    ) -> Reply<AuthorizeCallResponse> {
        let caller = caller(&request)?;
        let mut call = request.into_inner().invocation.unwrap_or_default();
        let scope = call.scope.take().unwrap_or_default();
        let tool_set = self.inventory.tool_set(&caller, scope.revision).await?;
        let decided = async {
            let valid = self.admit(&tool_set, &scope, &call).await?;
            Ok(AuthorizeCallResponse {
                lookups: self.decide(&tool_set, &scope, &call, &valid).await?,
                call_digest: valid.bound.call_digest(&valid.written),
                verdict: Some(Verdict::Allowed(valid.tool.resolved())),
            })
        };
        let verdict = match decided.await {
            Ok(allowed) => return Ok(Response::new(allowed)),
            Err(Held::NeedsApproval(needed)) => Verdict::ApprovalNeeded(*needed),
            Err(Held::NeedsConsent(needed)) => Verdict::ConsentNeeded(needed),
            Err(Held::Refused(reason, result)) => {
                count_refusal(reason);
                Verdict::Refused(*result)
            }
            Err(Held::Unavailable(reason)) => Verdict::Refused(verdict(CallStatus::Failed, reason)),
            Err(Held::Failed(status)) => {
                Verdict::Refused(verdict(CallStatus::Failed, status.message().into()))
            }
        };
        Ok(Response::new(AuthorizeCallResponse { verdict: Some(verdict), ..Default::default() }))
    }

    async fn call_tool(&self, request: Request<CallToolRequest>) -> Reply<CallToolResponse> {
        let outcome =
            self.call(&caller(&request)?, request.into_inner()).await.unwrap_or_else(|held| {
                match held {
                    Held::NeedsApproval(needed) => Outcome::ApprovalNeeded(*needed),
                    Held::NeedsConsent(needed) => Outcome::ConsentNeeded(needed),
                    Held::Refused(reason, result) => {
                        count_refusal(reason);
                        Outcome::Result(*result)
                    }
                    Held::Unavailable(reason) => Outcome::NotStarted(reason),
                    // An error status would leave the runtime in doubt about a call that was never sent.
                    Held::Failed(status) if error::is_transient(&status) => {
                        Outcome::NotStarted(status.message().into())
                    }
                    Held::Failed(status) => {
                        Outcome::Result(verdict(CallStatus::Failed, status.message().into()))
                    }
                }
            });
        Ok(Response::new(CallToolResponse { outcome: Some(outcome) }))
    }

    async fn settle_call(&self, request: Request<SettleCallRequest>) -> Reply<SettleCallResponse> {
        let read = self.settle(&caller(&request)?, request.into_inner()).await;
        Ok(Response::new(SettleCallResponse { read: Some(read) }))
    }

    async fn backtest_calls(
        &self,
        request: Request<BacktestCallsRequest>,
    ) -> Reply<BacktestCallsResponse> {
        let (caller, mut request) = (caller(&request)?, request.into_inner());
        let tool_set = self.inventory.tool_set(&caller, 0).await?;
        let listed = tool_set.described_by(request.resource.get_or_insert_default()).await;
        let decisions = tokio::task::spawn_blocking(move || backtest::judge(request, &listed));
        Ok(Response::new(BacktestCallsResponse {
            decisions: decisions.await.map_err(|error| Status::internal(error.to_string()))??,
        }))
    }

    async fn pin_tools(&self, request: Request<PinToolsRequest>) -> Reply<PinToolsResponse> {
        let tenant = caller(&request)?.tenant;
        pins::pin(&self.inventory.catalog, &tenant, request.into_inner()).await.map(Response::new)
    }

    async fn put_filter_rules(
        &self,
        request: Request<PutFilterRulesRequest>,
    ) -> Reply<PutFilterRulesResponse> {
        let tenant = caller(&request)?.tenant;
        let PutFilterRulesRequest { version, rules } = request.into_inner();
        self.filters.put(&tenant, &version, rules.unwrap_or_default()).await?;
        Ok(Response::new(PutFilterRulesResponse {}))
    }
}

#[tonic::async_trait]
impl ToolService for Registry {
    async fn list_tools(&self, request: Request<ListToolsRequest>) -> Reply<ListToolsResponse> {
        let (caller, request) = (caller(&request)?, request.into_inner());
        let size = page::size(request.page_size)?;
        let after = page::after::<String>(&request.page_token)?;
        if request.pinned_revision != 0 && !caller.has_role(role::ADMIN) {
            let message = "listing pinned tools needs the role admin";
            return Err(error::status(Code::PermissionDenied, "ROLE_REQUIRED", message));
        }
        let Selection { mut tools, warnings, .. } =
            self.select(&caller, &request.patterns, request.pinned_revision).await?;
        let named = |name: &&str| request.patterns.iter().any(|pattern| pattern == name);
        tools.extend(builtin::OPTIONAL.into_iter().filter(named).filter_map(builtin::get).cloned());
        let knowledge = request.patterns.iter().any(|pattern| pattern == builtin::SEARCH_KNOWLEDGE);
        let scope = ToolScope { patterns: request.patterns, knowledge, ..Default::default() };
        tools.extend(builtin::unreserved(&scope).cloned());
        tools.sort_by(|a, b| a.name.cmp(&b.name));
        tools.dedup_by(|later, first| later.name == first.name);

        let visible = (tools.iter())
            .filter(|tool| Some(&tool.name) > after.as_ref())
            .filter(|tool| tool.policy.admits(&caller) || caller.has_role(role::ADMIN));
        let mut tools: Vec<_> = visible.take(size + 1).map(|tool| tool.info()).collect();
        let size = page::fitting(&tools, size);
        let next_page_token = page::finish(&mut tools, size, |tool| tool.name.clone());
        Ok(Response::new(ListToolsResponse { tools, next_page_token, warnings }))
    }

    async fn search_tools(
        &self,
        request: Request<SearchToolsRequest>,
    ) -> Reply<SearchToolsResponse> {
        let (caller, request) = (caller(&request)?, request.into_inner());
        if request.query.trim().is_empty() {
            return Err(error::invalid("query", "must say what the tool should do"));
        }
        let limit = match usize::try_from(request.limit) {
            Ok(0) => DEFAULT_HITS,
            Ok(limit) => limit.min(MAX_HITS),
            Err(_) => return Err(error::invalid("limit", "must not be negative")),
        };
        let Selection { mut tools, mut warnings, .. } =
            self.select(&caller, &request.patterns, 0).await?;
        tools.retain(|tool| tool.policy.admits(&caller));
        let found =
            self.search.rank(&caller.tenant, tools, &request.query, limit, PATIENCE).await?;
        let hits = found.hits.into_iter().map(|(tool, score)| ToolHit {
            name: tool.name.clone(),
            description: tool.offer.description.clone(),
            score: score.into(),
        });
        warnings.extend(found.shortfall.map(|cause| format!("ranked by words alone: {cause}")));
        Ok(Response::new(SearchToolsResponse {
            hits: hits.collect(),
            warnings,
            semantic: found.semantic,
        }))
    }
}

impl Registry {
    /// The tools that match a public request's patterns. None means all.
    async fn select(
        &self,
        caller: &Caller,
        patterns: &[String],
        revision: i64,
    ) -> Result<Selection, Status> {
        if patterns.len() > MAX_PATTERNS {
            return Err(error::invalid("patterns", format!("may be at most {MAX_PATTERNS}")));
        }
        let tool_set = self.inventory.tool_set(caller, revision).await?;
        let all = ["*".to_owned()];
        Ok(tool_set.select(if patterns.is_empty() { &all } else { patterns }).await)
    }
}
