//! A tool in its checked form, wherever its definition came from.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use reins_proto::time;
use reins_proto::v1::{
    Builtin, CommandTarget, Effect, McpServer, ResolvedTool, ToolInfo, ToolOffer, ToolSource,
    resolved_tool,
};
use reins_schema::Schema;
use serde_json::Value;

use crate::binding::{Binding, Bound};
use crate::policy::Policy;
use crate::template::{SecretNames, UrlTemplate};
use crate::{arguments, lookalike};

pub struct Tool {
    pub name: String,
    pub version: i64,
    pub offer: ToolOffer,
    pub effect: Effect,
    pub timeout: Duration,
    pub policy: Policy,
    pub performer: Performer,
    pub binding: Binding,
    pub defers_approval: bool,
    pub trusted_output: bool,
    pub declares_memories: bool,
    pub max_output_bytes: usize,
    pub no_effect_statuses: Vec<i32>,
    pub applied_by_operator: bool,
    /// Parsed and compiled on first use, since most tools of a large catalogue are never called.
    pub schema: OnceLock<Result<(Value, Schema), String>>,
    /// The embedding, once a search has needed it.
    pub vector: OnceLock<Vec<f32>>,
}

/// Who performs a tool's calls.
pub enum Performer {
    Pool {
        pool: String,
        action: Action,
    },
    /// The runtime, as a child run.
    Agent(String),
    /// The runtime.
    Builtin(Builtin),
    /// The registry.
    Search,
}

/// What an executor is asked to do.
pub enum Action {
    Http {
        method: String,
        url: Box<UrlTemplate>,
        headers: HashMap<String, String>,
        idempotency_uuid: bool,
        secrets: SecretNames,
    },
    Command {
        target: Box<CommandTarget>,
        secrets: SecretNames,
    },
    Mcp {
        server: Arc<Server>,
        tool: String,
    },
    /// The executor knows the tool by its name.
    Own,
}

/// An MCP server in its checked form.
pub struct Server {
    pub name: String,
    pub version: i64,
    /// When this version was applied. A restored database gives a version's number out again.
    pub create_time: i64,
    pub applied_by_operator: bool,
    pub spec: McpServer,
    pub pool: String,
    /// The part of the spec that an executor needs. A change to the rest restarts nothing.
    pub connection: McpServer,
    pub secrets: SecretNames,
    pub policy: Policy,
}

impl Tool {
    /// Parses and validates the model's arguments, and puts the bound ones in. The error tells the
    /// model what to correct.
    pub fn arguments(&self, text: &str, bound: &Bound) -> Result<Value, String> {
        let mut arguments = arguments::parse(text)?;
        if let Value::Object(members) = &mut arguments {
            members.retain(|name, _| !bound.arguments.contains_key(name));
        }
        let compile = || {
            let text = &self.offer.parameters;
            Ok((serde_json::from_str(text).unwrap_or_default(), Schema::compile(text)?))
        };
        let (source, schema) = self.schema.get_or_init(compile).as_ref().map_err(String::clone)?;
        let mut named: Vec<&str> = self.policy.named_keys().chain(self.binding.names()).collect();
        if let Performer::Pool { action: Action::Http { url, .. }, .. } = &self.performer {
            named.extend(url.arguments());
        }
        lookalike::check(&arguments, source, &named)?;
        schema.check(&arguments)?;
        bound.arguments.iter().for_each(|(name, value)| arguments[name] = value.clone());
        if let Performer::Pool { action: Action::Http { method, url, .. }, .. } = &self.performer {
            url.check(&arguments, &bound.values)?;
            if method == "DELETE" {
                check_filters_arrive(&arguments)?;
            }
        }
        Ok(arguments)
    }

    /// The tool as the runtime needs it.
    pub fn resolved(&self) -> ResolvedTool {
        let (performer, timeout) = match &self.performer {
            Performer::Agent(agent) => (Some(resolved_tool::Performer::Agent(agent.clone())), None),
            Performer::Builtin(builtin) => {
                (Some(resolved_tool::Performer::Builtin((*builtin).into())), Some(self.timeout))
            }
            Performer::Pool { .. } | Performer::Search => (None, Some(self.timeout)),
        };
        ResolvedTool {
            name: self.name.clone(),
            version: self.version,
            offer: Some(self.offer.clone()),
            effect: self.effect.into(),
            timeout: timeout.and_then(time::duration_field),
            performer,
            approver_role: self.policy.approver_role.clone(),
        }
    }

    /// The tool as the public API lists it.
    pub fn info(&self) -> ToolInfo {
        let (source, pool) = match &self.performer {
            Performer::Pool { pool, action } => (action.source(), pool.clone()),
            Performer::Agent(_) => (ToolSource::Agent, String::new()),
            Performer::Builtin(_) | Performer::Search => (ToolSource::Builtin, String::new()),
        };
        let ToolOffer { name: offered_name, description, parameters } = self.offer.clone();
        ToolInfo {
            name: self.name.clone(),
            offered_name,
            version: self.version,
            description,
            parameters,
            effect: self.effect.into(),
            approval: self.policy.approval.into(),
            source: source.into(),
            pool,
        }
    }
}

/// An empty list or a null leaves no trace in a query, so "delete these: none" would arrive as
/// "delete". A null beside other arguments is only an option that the model has left out.
fn check_filters_arrive(arguments: &Value) -> Result<(), String> {
    let members = || arguments.as_object().into_iter().flatten();
    let only_nulls = members().all(|(_, value)| value.is_null());
    for (name, value) in members() {
        match value {
            Value::Array(items) if items.iter().all(Value::is_null) => {
                return Err(format!("`{name:.80}` must not be an empty list"));
            }
            Value::Null if only_nulls => return Err(format!("`{name:.80}` must not be null")),
            _ => {}
        }
    }
    Ok(())
}

impl Action {
    fn source(&self) -> ToolSource {
        match self {
            Self::Http { .. } => ToolSource::Http,
            Self::Command { .. } => ToolSource::Command,
            Self::Mcp { .. } => ToolSource::Mcp,
            Self::Own => ToolSource::Executor,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_delete_is_refused_if_its_filter_would_vanish_from_the_query() {
        for arguments in [json!({"tag": []}), json!({"tag": [null], "n": 1}), json!({"tag": null})]
        {
            assert!(check_filters_arrive(&arguments).is_err(), "{arguments}");
        }
        for arguments in [json!({}), json!({"tag": ["old"]}), json!({"id": 7, "force": null})] {
            assert_eq!(check_filters_arrive(&arguments), Ok(()), "{arguments}");
        }
    }
}
