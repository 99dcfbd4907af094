//! Warns of names that match nothing in another service's catalogue, which only the gateway can see.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use futures::future::join_all;
use reins_proto::v1::knowledge_service_client::KnowledgeServiceClient;
use reins_proto::v1::resource::Spec;
use reins_proto::v1::resource_service_client::ResourceServiceClient;
use reins_proto::v1::tool_service_client::ToolServiceClient;
use reins_proto::v1::{
    AppliedResource, GetResourceRequest, ListCollectionsRequest, ListToolsRequest, Resource,
    ResourceKind,
};
use tonic::Code;
use wildmatch::WildMatch;

use crate::handlers::Call;

const MAX_LOOKUPS: usize = 200;
/// Listing may have to start an MCP server, and a warning is not worth a long wait.
const PROBE_TIMEOUT: Duration = Duration::from_secs(3);

pub(super) async fn unmatched_tools(
    call: &Call,
    resources: &[Resource],
    validate_only: bool,
    results: &mut [AppliedResource],
) {
    let of_kind = |kind| resources.iter().filter(move |resource| resource.kind() == kind);
    if validate_only && of_kind(ResourceKind::McpServer).next().is_some() {
        // Its tools are not known until it is applied.
        return;
    }
    let mut patterns: BTreeSet<&String> = resources.iter().flat_map(tools_of).collect();
    let tools: HashSet<&String> = of_kind(ResourceKind::Tool).map(|tool| &tool.name).collect();
    patterns.retain(|pattern| !tools.contains(pattern));

    let mut lookups = Vec::new();
    for pattern in patterns.into_iter().take(MAX_LOOKUPS) {
        let wildcard = WildMatch::new(pattern);
        if !tools.iter().any(|tool| wildcard.matches(tool)) {
            lookups.push(async move { matches_nothing(call, pattern).await.then_some(pattern) });
        }
    }
    let unmatched: HashSet<_> = join_all(lookups).await.into_iter().flatten().collect();
    for (resource, result) in resources.iter().zip(results) {
        for pattern in tools_of(resource).iter().filter(|pattern| unmatched.contains(pattern)) {
            result.warnings.push(format!("no tool matches `{pattern}`; see `reins tools list`"));
        }
    }
}

fn tools_of(resource: &Resource) -> &[String] {
    match &resource.spec {
        Some(Spec::Agent(agent)) => &agent.tools,
        _ => &[],
    }
}

/// Whether the registry is sure that no tool matches. A failure or a warning counts as a match.
async fn matches_nothing(call: &Call, pattern: &str) -> bool {
    let patterns = vec![pattern.to_owned()];
    let mut request =
        call.request(ListToolsRequest { page_size: 1, patterns, ..Default::default() });
    request.set_timeout(PROBE_TIMEOUT);
    let listed =
        ToolServiceClient::new(call.gateway.backends.registry.clone()).list_tools(request).await;
    listed.is_ok_and(|listed| {
        listed.get_ref().tools.is_empty() && listed.get_ref().warnings.is_empty()
    })
}

/// A resource that names a misspelt agent would silently guard, start or tell nothing.
pub(super) async fn unknown_agents(
    call: &Call,
    resources: &[Resource],
    results: &mut [AppliedResource],
) {
    let kind = ResourceKind::Agent;
    let mut names: BTreeSet<&String> = resources.iter().flat_map(agents_of).collect();
    resources.iter().filter(|it| it.kind() == kind).for_each(|agent| _ = names.remove(&agent.name));
    let lookups = names.into_iter().take(MAX_LOOKUPS).map(|name| async move {
        let mut request =
            call.request(GetResourceRequest { kind: kind.into(), name: name.clone(), version: 0 });
        request.set_timeout(PROBE_TIMEOUT);
        let found = ResourceServiceClient::new(call.gateway.backends.runtime.clone())
            .get_resource(request)
            .await;
        found.is_err_and(|status| status.code() == Code::NotFound).then_some(name)
    });
    let unknown: HashSet<_> =
        join_all(Vec::from_iter(lookups)).await.into_iter().flatten().collect();
    for (resource, result) in resources.iter().zip(results) {
        for name in agents_of(resource).iter().filter(|name| unknown.contains(name)) {
            result.warnings.push(format!("no agent is named `{name}`; see `reins get Agent`"));
        }
    }
}

fn agents_of(resource: &Resource) -> &[String] {
    match &resource.spec {
        Some(Spec::Policy(policy)) => &policy.agents,
        Some(Spec::Webhook(webhook)) => &webhook.agents,
        Some(Spec::Schedule(schedule)) => std::slice::from_ref(&schedule.agent),
        Some(Spec::Trigger(trigger)) => std::slice::from_ref(&trigger.agent),
        _ => &[],
    }
}

pub(super) async fn unknown_collections(
    call: &Call,
    resources: &[Resource],
    results: &mut [AppliedResource],
) {
    if resources.iter().all(|resource| knowledge_of(resource).is_empty()) {
        return;
    }
    let mut request = call.request(ListCollectionsRequest::default());
    request.set_timeout(PROBE_TIMEOUT);
    let mut memory = KnowledgeServiceClient::new(call.gateway.backends.memory.clone());
    let Ok(listed) = memory.list_collections(request).await else { return };
    let known =
        HashSet::<_>::from_iter(listed.into_inner().collections.into_iter().map(|it| it.name));
    for (resource, result) in resources.iter().zip(results) {
        for name in knowledge_of(resource).iter().filter(|name| !known.contains(*name)) {
            result
                .warnings
                .push(format!("no collection is named `{name}`; see `reins knowledge list`"));
        }
    }
}

fn knowledge_of(resource: &Resource) -> &[String] {
    match &resource.spec {
        Some(Spec::Agent(agent)) => &agent.knowledge,
        _ => &[],
    }
}
