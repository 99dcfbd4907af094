//! Pins the part of an agent's graph that the registry keeps.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use reins_catalog::{Catalog, Entry, Snapshot};
use reins_proto::v1::resource::Spec;
use reins_proto::v1::{PinToolsRequest, PinToolsResponse, ResourceKind};
use tonic::Status;

use crate::definition::{Definition, Definitions};
use crate::name::Pattern;

pub async fn pin(
    catalog: &Catalog<Definitions>,
    tenant: &str,
    request: PinToolsRequest,
) -> Result<PinToolsResponse, Status> {
    if request.revision != 0 {
        let pinned = catalog.at(tenant, request.revision).await?;
        catalog.check_intact(tenant, &pinned).await?;
        return Ok(describe(&pinned));
    }
    let mut all = catalog.current(tenant).await?;
    if request.drafts {
        all = catalog.with_drafts(tenant, all).await?;
    }
    let (entries, unmatched) = reached(&all, request.patterns);
    let mut response = describe(&*catalog.pin(tenant, entries).await?);
    if !unmatched.is_empty() {
        let tools = catalog.deleted(tenant, ResourceKind::Tool).await?;
        let servers = catalog.deleted(tenant, ResourceKind::McpServer).await?;
        let is_deleted = |pattern: &String| {
            tools.contains(pattern)
                || servers.iter().any(|it| pattern.starts_with(&format!("{it}_")))
        };
        response.deleted = unmatched.into_iter().filter(is_deleted).collect();
    }
    Ok(response)
}

/// The resources that `patterns` reach, directly or as their reads, and the patterns that reach none.
fn reached(
    all: &Snapshot<Definition>,
    mut patterns: Vec<String>,
) -> (Vec<Arc<Entry<Definition>>>, BTreeSet<String>) {
    let (mut found, mut unmatched) = (BTreeMap::new(), BTreeSet::new());
    while let Some(text) = patterns.pop() {
        let pattern = Pattern(&text);
        let tools = pattern.select(all.of_kind(ResourceKind::Tool), |entry| entry.name());
        let mut entries = Vec::from_iter(tools);
        if entries.is_empty() || !pattern.is_literal() {
            let servers = all.of_kind(ResourceKind::McpServer).iter();
            entries
                .extend(servers.filter(|server| pattern.reaches(&format!("{}_", server.name()))));
        }
        if entries.is_empty() {
            unmatched.insert(text.clone());
        }
        for entry in entries {
            if found.insert((entry.resource.kind(), entry.name()), entry.clone()).is_none() {
                patterns.extend(reads(entry));
            }
        }
    }
    (found.into_values().collect(), unmatched)
}

/// The tools that a resource's `lookups` and `settle` call.
fn reads(entry: &Entry<Definition>) -> Vec<String> {
    let declared = match &entry.resource.spec {
        Some(Spec::Tool(tool)) => vec![(&tool.lookups, &tool.settle)],
        Some(Spec::McpServer(server)) => {
            server.tools.values().map(|it| (&it.lookups, &it.settle)).collect()
        }
        _ => Vec::new(),
    };
    let tools = declared.into_iter().flat_map(|(lookups, settle)| {
        lookups.values().map(|it| &it.tool).chain(settle.iter().map(|it| &it.tool))
    });
    tools.cloned().collect()
}

fn describe(pinned: &Snapshot<Definition>) -> PinToolsResponse {
    let agents = pinned.entries().iter().filter_map(|entry| match &entry.resource.spec {
        Some(Spec::Tool(tool)) if !tool.agent.is_empty() => Some(tool.agent.clone()),
        _ => None,
    });
    PinToolsResponse {
        revision: pinned.revision(),
        versions: pinned.versions(),
        agents: agents.collect(),
        deleted: Vec::new(),
    }
}
