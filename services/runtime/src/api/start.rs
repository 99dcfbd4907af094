//! A request to start a run, and the checks that need nothing but the request and its agent.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use reins_mesh::error::invalid;
use reins_models::Model;
use reins_proto::v1::{self, Attachment, Caller, ClientTool, Rehearsal, Role, RunSpec};
use reins_proto::{role, time};
use reins_schema::Schema;
use reins_telemetry::{TraceParent, trace};
use serde_json::{Map, Value, json};
use tonic::{Request, Status};

use super::fork::ForkPoint;
use super::{check_length, history, require_application};
use crate::agent::Agent;
use crate::text::is_plain_name;

pub const MAX_INPUT: usize = 1 << 20;
pub const MAX_ID: usize = 128;
const MAX_LABELS: usize = 32;
const MAX_LABEL: usize = 256;
const MAX_VARIABLE_BYTES: usize = 16 << 10;
const MAX_INSTRUCTIONS: usize = 256 << 10;
const MAX_CLIENT_TOOLS: usize = 128;
const MAX_CLIENT_TOOL_BYTES: usize = 256 << 10;
const MAX_CLIENT_TIMEOUT: Duration = Duration::from_secs(24 * 3600);

/// A request to start a run, from any of the methods that do.
#[derive(Default)]
pub struct Start {
    pub caller: Caller,
    pub traceparent: String,
    pub spec: RunSpec,
    pub request_id: String,
    pub rehearsal: Option<Rehearsal>,
    /// An agent that is not stored, and a Model to replace the agent's own.
    pub agent: Option<v1::Agent>,
    pub model: String,
    /// Set if the run only adds this person's reply to its conversation.
    pub author: String,
    pub fork: Option<ForkPoint>,
    /// The number of the conversation's last turn, if this one was placed with regard to it.
    pub last_turn: Option<i64>,
    /// The versions of an experiment.
    pub pins: Option<v1::Pins>,
    /// Whether an admin has asked, even if the run is to act as someone else.
    pub may_run_drafts: bool,
    /// For a fork that takes its version from its original: the agent that this was addressed to.
    pub inherits_from: Option<String>,
}

impl Start {
    /// A start with the caller and the trace of `request`.
    pub fn of<T>(request: &Request<T>) -> Result<Self, Status> {
        // The caller's span, because this process may die before it has exported its own.
        let received = request.metadata().get(TraceParent::HEADER).and_then(|it| it.to_str().ok());
        let traceparent = received.map_or_else(|| trace::current().to_string(), str::to_owned);
        let caller = reins_mesh::caller(request)?;
        Ok(Self {
            may_run_drafts: caller.has_role(role::ADMIN),
            caller,
            traceparent,
            ..Self::default()
        })
    }

    pub fn check(&self) -> Result<(), Status> {
        let spec = &self.spec;
        match (spec.agent.is_empty(), spec.tool.is_empty()) {
            (true, true) if self.author.is_empty() => {
                return Err(invalid("spec.agent", "is required; see `reins get agents`"));
            }
            (false, false) => return Err(invalid("spec.tool", "cannot be set beside `agent`")),
            (true, false) if !spec.conversation_id.is_empty() => {
                return Err(invalid("spec.conversation_id", "cannot be set beside `tool`"));
            }
            _ => {}
        }
        let follows_result = spec.history.last().is_some_and(|last| last.role() == Role::Tool);
        let is_replay = self.rehearsal.as_ref().is_some_and(|it| it.recorded.is_some());
        let needs_no_text =
            !spec.attachments.is_empty() || follows_result || self.is_rerun() || is_replay;
        if spec.input.trim().is_empty() && (!needs_no_text || !spec.tool.is_empty()) {
            return Err(invalid("spec.input", "must not be empty"));
        }
        if spec.draft && (spec.agent.is_empty() || spec.agent_version != 0) {
            return Err(invalid("spec.draft", "needs an `agent`, and no `agent_version`"));
        }
        history::check(&spec.history)?;
        self.check_model_settings()?;
        check_length("spec.input", &spec.input, MAX_INPUT)?;
        check_length("spec.agent", &spec.agent, MAX_LABEL)?;
        check_length("spec.tool", &spec.tool, MAX_LABEL)?;
        check_length("spec.time_zone", &spec.time_zone, MAX_ID)?;
        check_length("spec.conversation_id", &spec.conversation_id, MAX_ID)?;
        check_length("request_id", &self.request_id, MAX_ID)?;
        check_length("spec.branch", &spec.branch, MAX_ID)?;
        if !spec.branch.is_empty() && spec.conversation_id.is_empty() {
            return Err(invalid("spec.branch", "needs a `conversation_id`"));
        }
        if !spec.after_run_id.is_empty()
            && (spec.conversation_id.is_empty() || !spec.branch.is_empty())
        {
            return Err(invalid("spec.after_run_id", "needs a `conversation_id`, and no `branch`"));
        }
        if !spec.variables.is_empty() {
            require_application(&self.caller, "setting variables")?;
            if spec.variables.iter().map(|(name, value)| name.len() + value.len()).sum::<usize>()
                > MAX_VARIABLE_BYTES
            {
                return Err(invalid("spec.variables", "may take at most 16 KiB in all"));
            }
        }
        if spec.labels.len() > MAX_LABELS {
            return Err(invalid("spec.labels", format!("may have at most {MAX_LABELS} entries")));
        }
        let mut texts = spec.labels.iter().flat_map(|(key, value)| [key, value]);
        texts.try_for_each(|text| check_length("spec.labels", text, MAX_LABEL))
    }

    /// Whether the spec is that of an earlier run, which was checked then.
    fn is_rerun(&self) -> bool {
        self.fork.as_ref().is_some_and(|fork| fork.variables.is_some())
    }

    fn check_model_settings(&self) -> Result<(), Status> {
        let spec = &self.spec;
        check_length("spec.instructions", &spec.instructions, MAX_INSTRUCTIONS)?;
        check_length("spec.output_schema", &spec.output_schema, MAX_INSTRUCTIONS)?;
        if !spec.instructions.is_empty() && !self.is_rerun() {
            require_application(&self.caller, "giving instructions")?;
        }
        if !spec.output_schema.is_empty() {
            Schema::compile(&spec.output_schema)
                .map_err(|why| invalid("spec.output_schema", why))?;
        }
        if spec.without_tools && !spec.client_tools.is_empty() {
            return Err(invalid("spec.client_tools", "cannot be set beside `without_tools`"));
        }
        let sampling = spec.sampling.unwrap_or_default();
        for (name, value, least, most) in [
            ("temperature", sampling.temperature, 0.0, 2.0),
            ("top_p", sampling.top_p, 0.0, 1.0),
            ("presence_penalty", sampling.presence_penalty, -2.0, 2.0),
            ("frequency_penalty", sampling.frequency_penalty, -2.0, 2.0),
            ("max_output_tokens", sampling.max_output_tokens.map(f64::from), 1.0, i32::MAX.into()),
        ] {
            if value.is_some_and(|value| !(least..=most).contains(&value)) {
                let problem = format!("must be from {least} to {most}");
                return Err(invalid(&format!("spec.sampling.{name}"), problem));
            }
        }
        Ok(())
    }

    /// Checks what the request brings against its agent, and returns the variables as JSON.
    pub fn check_for(&mut self, agent: &Agent) -> Result<String, Status> {
        let spec = &mut self.spec;
        check_client_tools(&mut spec.client_tools, agent)?;
        check_has_model(spec, agent)?;
        if let Some(variables) = self.fork.as_ref().and_then(|fork| fork.variables.clone()) {
            return Ok(variables);
        }
        let taken = agent.take_variables(&spec.agent, &spec.variables);
        taken.map_err(|problem| invalid("spec.variables", problem))
    }
}

/// Refuses attachments that one of an agent's models could not be shown.
pub fn check_models(
    field: &str,
    attachments: &[Attachment],
    models: &[Arc<Model>],
) -> Result<(), Status> {
    models.iter().try_for_each(|model| {
        let refuse = |why| invalid(field, format!("the Model `{}` {why}", model.name()));
        model.media.check(attachments).map_err(refuse)
    })
}

/// Refuses the settings that need an agent with a model of its own. An agent with a plan may
/// still be given a `history`.
fn check_has_model(spec: &RunSpec, agent: &Agent) -> Result<(), Status> {
    let settings = [
        ("spec.history", !spec.history.is_empty() && agent.plan.is_none()),
        ("spec.instructions", !spec.instructions.is_empty()),
        ("spec.output_schema", !spec.output_schema.is_empty()),
        ("spec.without_tools", spec.without_tools),
        ("spec.sampling", spec.sampling.is_some()),
    ];
    match settings.iter().find(|(_, is_set)| *is_set && agent.spec.model.is_empty()) {
        Some((field, _)) => {
            Err(invalid(field, "needs an agent with a model, not a plan or a tool"))
        }
        None => Ok(()),
    }
}

/// Checks the tools that a caller has brought, and gives each the schema that model APIs insist on.
fn check_client_tools(tools: &mut [ClientTool], agent: &Agent) -> Result<(), Status> {
    const FIELD: &str = "spec.client_tools";
    if !tools.is_empty() && !agent.spec.client_tools {
        return Err(invalid(FIELD, "the agent does not allow them; give it `client_tools: true`"));
    }
    let bytes = tools.iter().map(|tool| tool.description.len() + tool.parameters.len());
    if tools.len() > MAX_CLIENT_TOOLS || bytes.sum::<usize>() > MAX_CLIENT_TOOL_BYTES {
        return Err(invalid(
            FIELD,
            format!("may be at most {MAX_CLIENT_TOOLS}, of 256 KiB in all"),
        ));
    }
    let mut names = HashSet::<&str>::from_iter(agent.spec.tools.iter().map(String::as_str));
    names.extend(["read_result", "search_tools", "call_tool"]);
    for (index, ClientTool { name, parameters, timeout, .. }) in tools.iter_mut().enumerate() {
        let refuse = |part: &str, problem: String| {
            Err(invalid(&format!("{FIELD}[{index}].{part}"), problem))
        };
        if !is_plain_name(name) {
            return refuse("name", "must be 1 to 64 letters, digits, `_` and `-`".into());
        }
        if !names.insert(name) {
            return refuse("name", format!("`{name}` is the name of another tool"));
        }
        let is_within = |it: Duration| !it.is_zero() && it <= MAX_CLIENT_TIMEOUT;
        if timeout.is_some() && !time::duration(*timeout).is_some_and(is_within) {
            return refuse("timeout", "must be above zero and at most 24 hours".into());
        }
        let written = if parameters.is_empty() { "{}" } else { &**parameters };
        if let Err(problem) = Schema::compile(written) {
            return refuse("parameters", problem);
        }
        let schema = serde_json::from_str::<Map<_, _>>(written).ok();
        let Some(mut schema) = schema.filter(|it| it.get("type").is_none_or(|it| it == "object"))
        else {
            return refuse("parameters", "must describe an object".into());
        };
        schema.entry("type").or_insert("object".into());
        schema.entry("properties").or_insert(json!({}));
        *parameters = Value::from(schema).to_string();
    }
    Ok(())
}
