//! A tool in its checked form, wherever its definition came from.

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
use crate::lookalike::fold;
use crate::lookup::{self, Lookup};
use crate::oauth::Client;
use crate::policy::Policy;
use crate::request::RequestTemplate;
use crate::settle::Settle;
use crate::template::SecretNames;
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
    pub lookups: Vec<Lookup>,
    pub settle: Option<Settle>,
    /// The client whose token its calls carry.
    pub oauth: Option<Arc<Client>>,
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
    /// Nobody: it stands for the tools of an MCP server to which the user has yet to give access.
    Access,
}

/// What an executor is asked to do.
pub enum Action {
    Http(Box<RequestTemplate>),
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
    pub oauth: Option<Arc<Client>>,
    /// If the server needs each user's own token, the tool with which a model asks for access.
    pub access: Option<Arc<Tool>>,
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
            let mut source = self.parameters();
            if let Some(request) = self.request() {
                request.close_objects(&mut source);
            }
            Schema::compile(&source.to_string()).map(|schema| (source, schema))
        };
        let (source, schema) = self.schema.get_or_init(compile).as_ref().map_err(String::clone)?;
        let keys = || arguments.as_object().into_iter().flat_map(|members| members.keys());
        // The usual complaint would tell the model how the hidden argument is spelled.
        if let Some(key) =
            keys().find(|key| self.binding.names().any(|name| fold(name) == fold(key)))
        {
            return Err(format!("`{key:.80}` is none of the parameters"));
        }
        let mut named: Vec<&str> = self
            .policy
            .named_keys()
            .chain(
                self.lookups
                    .iter()
                    .chain(self.settle.iter().map(|it| &it.read))
                    .flat_map(Lookup::named_keys),
            )
            .collect();
        named.extend(self.request().into_iter().flat_map(RequestTemplate::named_arguments));
        lookalike::check(&arguments, source, &named)?;
        schema.check(&arguments)?;
        bound.arguments.iter().for_each(|(name, value)| arguments[name] = value.clone());
        Ok(arguments)
    }

    /// The JSON Schema that the model is offered.
    pub fn parameters(&self) -> Value {
        serde_json::from_str(&self.offer.parameters).unwrap_or_default()
    }

    pub fn request(&self) -> Option<&RequestTemplate> {
        match &self.performer {
            Performer::Pool { action: Action::Http(request), .. } => Some(request),
            _ => None,
        }
    }

    /// The tool as the runtime needs it.
    pub fn resolved(&self) -> ResolvedTool {
        let (performer, timeout) = match &self.performer {
            Performer::Agent(agent) => (Some(resolved_tool::Performer::Agent(agent.clone())), None),
            Performer::Builtin(builtin) => {
                (Some(resolved_tool::Performer::Builtin((*builtin).into())), Some(self.timeout))
            }
            _ if !self.lookups.is_empty() => {
                (None, Some(self.timeout + self.timeout.min(lookup::TIMEOUT)))
            }
            Performer::Pool { .. } | Performer::Search | Performer::Access => {
                (None, Some(self.timeout))
            }
        };
        ResolvedTool {
            name: self.name.clone(),
            version: self.version,
            offer: Some(self.offer.clone()),
            effect: self.effect.into(),
            timeout: timeout.and_then(time::duration_field),
            performer,
            has_lookups: !self.lookups.is_empty(),
            settle_grace: self
                .settle
                .as_ref()
                .and_then(|settle| time::duration_field(settle.grace)),
            approver_role: self.policy.approver_role.clone(),
        }
    }

    /// The tool as the public API lists it.
    pub fn info(&self) -> ToolInfo {
        let (source, pool) = match &self.performer {
            Performer::Pool { pool, action } => (action.source(), pool.clone()),
            Performer::Agent(_) => (ToolSource::Agent, String::new()),
            Performer::Builtin(_) | Performer::Search | Performer::Access => {
                (ToolSource::Builtin, String::new())
            }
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

impl Action {
    fn source(&self) -> ToolSource {
        match self {
            Self::Http(_) => ToolSource::Http,
            Self::Command { .. } => ToolSource::Command,
            Self::Mcp { .. } => ToolSource::Mcp,
            Self::Own => ToolSource::Executor,
        }
    }
}
