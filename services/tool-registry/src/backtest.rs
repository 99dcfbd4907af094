//! Decides on recorded calls by a definition that is not stored. No tool is called.

use std::collections::HashMap;
use std::sync::Arc;

use reins_catalog::{Compiler, Report};
use reins_mesh::error::invalid;
use reins_proto::v1::{self, BacktestCallsRequest, RecordedCall, RuleDecision, RuleDecisionKind};
use serde_json::Map;
use tonic::Status;

use crate::decision::{Held, validate};
use crate::definition::{Definition, Definitions};
use crate::policy::Decision;
use crate::provided::server_tool;
use crate::tool::{Server, Tool};

/// `listed` has the tools that the stored MCP server of the resource's name last listed.
pub fn judge(
    request: BacktestCallsRequest,
    listed: &[v1::ProvidedTool],
) -> Result<Vec<RuleDecision>, Status> {
    let mut report = Report::default();
    let definition =
        Definitions::default().compile(&request.resource.unwrap_or_default(), &mut report);
    if let Some(wrong) = report.refusals().next() {
        return Err(invalid(&format!("resource.{}", wrong.field), wrong.message.clone()));
    }
    let definition =
        definition.ok_or_else(|| invalid("resource", "must be a Tool or an McpServer"))?;
    let mut tools = HashMap::new();
    let rule = |call: RecordedCall| match &definition {
        Definition::Tool(tool) => rule_on(tool.clone(), call),
        Definition::Server(server) => {
            let name = call.invocation.as_ref().map(|it| it.tool.clone()).unwrap_or_default();
            rule_on(
                tools.entry(name).or_insert_with_key(|name| tool_of(server, name, listed)).clone(),
                call,
            )
        }
    };
    Ok(request.calls.into_iter().map(rule).collect())
}

fn tool_of(server: &Arc<Server>, name: &str, listed: &[v1::ProvidedTool]) -> Arc<Tool> {
    let name = name.get(server.name.len() + 1..).unwrap_or_default();
    let claimed = listed.iter().find(|it| it.name == name).and_then(|it| it.tool.clone());
    Arc::new(server_tool(server, name, claimed.unwrap_or_default(), &mut Report::default()))
}

fn rule_on(tool: Arc<Tool>, RecordedCall { caller, invocation }: RecordedCall) -> RuleDecision {
    let decision =
        |kind: RuleDecisionKind, reason: String| RuleDecision { kind: kind.into(), reason };
    let (caller, call) = (caller.unwrap_or_default(), invocation.unwrap_or_default());
    let valid = match validate(&caller, tool, &call) {
        Ok(valid) => valid,
        Err(Held::Refused("variable", result)) => {
            return decision(RuleDecisionKind::NotRecorded, result.output);
        }
        Err(Held::Refused(_, result)) => return decision(RuleDecisionKind::Deny, result.output),
        Err(_) => unreachable!("validation asks nobody"),
    };
    let policy = &valid.tool.policy;
    if policy.uses("vars") && call.variables.is_empty() {
        return decision(RuleDecisionKind::NotRecorded, "the run had no variables".into());
    }
    let (source, mut found) = (call.rehearsal.unwrap_or_default(), Map::new());
    let needed = if policy.uses("lookups") { &valid.tool.lookups[..] } else { &[] };
    for lookup in needed {
        match lookup
            .recorded(&caller, &valid, &source)
            .and_then(|it| serde_json::from_str(&it.output).ok())
        {
            Some(value) => drop(found.insert(lookup.name.clone(), value)),
            None => {
                return decision(
                    RuleDecisionKind::NotRecorded,
                    format!("the lookup `{}` was not recorded", lookup.name),
                );
            }
        }
    }
    match valid.judge(&caller, &call.scope.unwrap_or_default().agent, call.untrusted, &found.into())
    {
        Decision::Allow => decision(RuleDecisionKind::Allow, String::new()),
        Decision::Ask { reason, .. } => decision(RuleDecisionKind::Ask, reason),
        Decision::Deny(reason) => decision(RuleDecisionKind::Deny, reason),
    }
}
