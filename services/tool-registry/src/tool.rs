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

use crate::arguments;
use crate::policy::Policy;
use crate::template::{SecretNames, UrlTemplate};

pub struct Tool {
    pub name: String,
    pub version: i64,
    pub offer: ToolOffer,
    pub effect: Effect,
    pub timeout: Duration,
    pub policy: Policy,
    pub performer: Performer,
    pub trusted_output: bool,
    pub declares_memories: bool,
    pub max_output_bytes: usize,
    /// Compiled on first use, since most tools of a large catalogue are never called.
    pub schema: OnceLock<Result<Schema, String>>,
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
    pub spec: McpServer,
    pub pool: String,
    /// The part of the spec that an executor needs. A change to the rest restarts nothing.
    pub connection: McpServer,
    pub secrets: SecretNames,
    pub policy: Policy,
}

impl Tool {
    /// Parses and validates a call's arguments. The error tells a model what to correct.
    pub fn arguments(&self, text: &str) -> Result<Value, String> {
        let arguments = arguments::parse(text)?;
        let schema = self.schema.get_or_init(|| Schema::compile(&self.offer.parameters));
        schema.as_ref().map_err(String::clone)?.check(&arguments)?;
        if let Performer::Pool { action: Action::Http { url, .. }, .. } = &self.performer {
            url.check(&arguments)?;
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
