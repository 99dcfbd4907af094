//! Which tools a run's model is offered.

use std::collections::HashSet;
use std::sync::Arc;

use reins_proto::v1::{Caller, ResolveToolsRequest, ResolveToolsResponse};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tonic::Status;

use crate::inventory::{Selection, ToolSet};
use crate::name::Pattern;
use crate::search::PATIENCE;
use crate::tool::{Performer, Tool};
use crate::{Registry, builtin};

const DEFAULT_THRESHOLD: usize = 32;
const DEFAULT_OFFERED: usize = 8;
const DEFAULT_FOUND: usize = 5;

impl Registry {
    pub async fn offer(
        &self,
        caller: &Caller,
        mut request: ResolveToolsRequest,
    ) -> Result<ResolveToolsResponse, Status> {
        let scope = request.scope.take().unwrap_or_default();
        let discovery = request.discovery.unwrap_or_default();
        let tool_set = self.inventory.tool_set(caller, scope.revision).await?;
        let Selection { mut tools, mut warnings, failure } = tool_set.select(&scope.patterns).await;
        let unreserved = builtin::unreserved(&scope)
            .filter(|builtin| tools.iter().all(|it| it.name != builtin.name));
        let unreserved = Vec::from_iter(unreserved.cloned());
        if failure.is_none()
            && !tools.iter().any(|tool| matches!(tool.performer, Performer::Access))
        {
            warnings.extend(unmatched(&scope.patterns, &tools, &unreserved));
        }
        tools.retain(|tool| tool.policy.admits(caller));

        let count = |field: Option<i32>, default| field.map_or(default, |n| n.max(0) as usize);
        let searchable = tools.len() > count(discovery.threshold, DEFAULT_THRESHOLD);
        if searchable {
            let limit = count(discovery.offered, DEFAULT_OFFERED);
            tools = self.search.discover(&caller.tenant, tools, &request, limit).await?;
        }
        tools.extend(unreserved);

        let listed = |name: &&str| scope.patterns.iter().any(|pattern| pattern == name);
        let mut builtins: Vec<_> = builtin::OPTIONAL.into_iter().filter(listed).collect();
        if searchable {
            builtins.extend([builtin::SEARCH_TOOLS, builtin::CALL_TOOL]);
        }
        if !tools.is_empty() || !builtins.is_empty() || listed(&builtin::READ_RESULT) {
            builtins.push(builtin::READ_RESULT);
        }
        tools.extend(builtins.into_iter().filter_map(builtin::get).cloned());
        // A model API refuses a list in which a name repeats.
        let mut names = HashSet::new();
        let distinct = tools.iter().filter(|tool| names.insert(&tool.offer.name));
        let tools = distinct.map(|tool| tool.resolved()).collect();
        Ok(ResolveToolsResponse { tools, revision: tool_set.revision(), searchable, warnings })
    }

    /// Performs `search_tools`.
    pub async fn search_for_model(
        &self,
        caller: &Caller,
        tool_set: &ToolSet<'_>,
        patterns: &[String],
        arguments: &Value,
    ) -> Result<String, Status> {
        let mut tools = tool_set.select(patterns).await.tools;
        tools.retain(|tool| tool.policy.admits(caller));
        let query = arguments["query"].as_str().unwrap_or_default();
        let limit = arguments["limit"].as_f64().map_or(DEFAULT_FOUND, |limit| limit as usize);
        let hits = self.search.rank(&caller.tenant, tools, query, limit, PATIENCE).await?.hits;
        if hits.is_empty() {
            return Ok("No tool fits. Try other words.".into());
        }
        let show = |(tool, _): &(Arc<Tool>, _)| {
            let parameters = serde_json::from_str::<&RawValue>(&tool.offer.parameters).ok();
            json!({"name": tool.name, "description": tool.offer.description, "parameters": parameters})
        };
        Ok(Value::from_iter(hits.iter().map(show)).to_string())
    }
}

/// A warning for each entry of an agent's list that names no tool.
fn unmatched(
    patterns: &[String],
    tools: &[Arc<Tool>],
    unreserved: &[Arc<Tool>],
) -> impl Iterator<Item = String> {
    let unused = |pattern: &&String| {
        builtin::get(pattern).is_none()
            && unreserved.iter().all(|builtin| builtin.name != **pattern)
            && Pattern(pattern).select(tools, |tool| &tool.name).next().is_none()
    };
    patterns.iter().filter(unused).map(|pattern| format!("no tool matches `{pattern}`"))
}
