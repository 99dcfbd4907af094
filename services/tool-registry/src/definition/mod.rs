//! Checks the definitions of tools and MCP servers, and fills in their defaults.

mod consent;
mod parameters;
mod reach;
mod request;
#[cfg(test)]
mod tests;
mod unsupported;

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use reins_address::AddressRules;
use reins_catalog::{Compiler, Entry, Report, Snapshot};
use reins_condition::Condition;
use reins_filter::without_hidden_text;
use reins_proto::time;
use reins_proto::v1::resource::Spec;
use reins_proto::v1::{
    self, ApprovalPolicy, Effect, McpServer, Resource, ResourceKind, ToolOffer, ToolRule,
    ToolRuleAction,
};

pub use self::request::may_be_argument;
use crate::binding::Binding;
use crate::oauth::Client;
use crate::policy::{Policy, VARIABLES};
use crate::settle::Settle;
use crate::tool::{Performer, Server, Tool};
use crate::{builtin, lookup, name, pool};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_TIMEOUT: Duration = Duration::from_secs(3600);
const DEFAULT_APPROVAL_TIMEOUT: Duration = Duration::from_secs(24 * 3600);
const MAX_APPROVAL_TIMEOUT: Duration = Duration::from_secs(90 * 24 * 3600);
const MAX_OUTPUT_BYTES: i32 = 1 << 20;
const MAX_RULES: usize = 64;

/// The registry's side of the catalogue.
#[derive(Default)]
pub struct Definitions {
    /// The pools that this registry can reach.
    pub pools: Vec<String>,
    /// For warnings only. It is the executors that enforce their rules.
    pub addresses: AddressRules,
}

pub enum Definition {
    Tool(Arc<Tool>),
    Server(Arc<Server>),
}

impl Compiler for Definitions {
    type Output = Definition;

    const KINDS: &[ResourceKind] = &[ResourceKind::Tool, ResourceKind::McpServer];

    fn compile(&self, resource: &Resource, report: &mut Report) -> Option<Definition> {
        let Resource { name, version, applied_by_operator, .. } = resource;
        consent::advise(resource, &self.addresses, report);
        match resource.spec.as_ref()? {
            Spec::Tool(spec) => {
                if builtin::get(name).is_some() {
                    report.invalid("name", format!("`{name}` is built in; choose another name"));
                }
                let performer = reach::performer(spec, report);
                // Even a tool with no way to run is checked, so that all faults show at once.
                let stand_in = Performer::Agent(spec.agent.clone());
                let tool = tool(name, *version, spec, performer.unwrap_or(stand_in), report);
                let oauth = tool.request().and_then(|request| {
                    let origin = request.url.origin.clone();
                    Some(Arc::new(Client::new(
                        "http.oauth",
                        request.spec.oauth.as_ref()?,
                        resource,
                        origin,
                        &spec.pool,
                        report,
                    )))
                });
                let tool = Tool { applied_by_operator: *applied_by_operator, oauth, ..tool };
                check_lookups_exist(&tool.policy, &Vec::from_iter(spec.lookups.keys()), report);
                if spec.settle.is_some() && (tool.effect == Effect::Read || !spec.agent.is_empty())
                {
                    report.invalid(
                        "settle",
                        "is only for a write, since nothing else is ever in doubt",
                    );
                }
                unsupported::check_tool(spec, report);
                parameters::advise(&tool, report);
                Some(Definition::Tool(Arc::new(tool)))
            }
            Spec::McpServer(spec) => {
                unsupported::check_server(spec, report);
                Some(Definition::Server(Arc::new(server(resource, spec, report))))
            }
            _ => None,
        }
    }

    fn review(
        &self,
        entry: &Entry<Definition>,
        others: &Snapshot<Definition>,
        report: &mut Report,
    ) {
        let pool = match &entry.compiled {
            Definition::Server(server) => {
                for (name, settings) in &server.spec.tools {
                    let field = format!("tools.{name}.");
                    review_reads(&field, &settings.lookups, &settings.settle, others, report);
                }
                &server.pool
            }
            Definition::Tool(tool) => {
                if let Some(Spec::Tool(spec)) = &entry.resource.spec {
                    review_reads("", &spec.lookups, &spec.settle, others, report);
                }
                if let Some(settle) = &tool.settle
                    && let Some(Definition::Tool(read)) =
                        others.get(ResourceKind::Tool, &settle.read.tool).map(|it| &it.compiled)
                {
                    settle.review(tool, read, report);
                }
                let offered = &tool.offer.name;
                if *offered != tool.name && others.get(ResourceKind::Tool, offered).is_some() {
                    let problem = format!("models would see it as `{offered}`, which is taken");
                    report.invalid("name", problem);
                }
                let Performer::Pool { pool, .. } = &tool.performer else { return };
                pool
            }
        };
        if !self.pools.contains(pool) {
            report.invalid("pool", pool::missing(pool, self.pools.iter().map(String::as_str)));
        }
    }
}

/// A rule that names a missing lookup would deny every call.
fn check_lookups_exist(policy: &Policy, names: &[&String], report: &mut Report) {
    for (index, (condition, _)) in policy.rules.iter().enumerate() {
        if let Some(name) =
            condition.members_of("lookups").find(|name| !names.iter().any(|it| it == name))
        {
            report.invalid(
                format!("rules[{index}].when"),
                format!("`{name}` is not among the `lookups`"),
            );
        }
    }
}

/// The tools of MCP servers and executors are known only when a call is made.
fn review_reads(
    prefix: &str,
    lookups: &HashMap<String, v1::Lookup>,
    settle: &Option<v1::Settle>,
    others: &Snapshot<Definition>,
    report: &mut Report,
) {
    let lookups = lookups.iter().map(|(name, it)| (format!("lookups.{name}"), &it.tool));
    for (read, tool) in lookups.chain(settle.iter().map(|it| ("settle".into(), &it.tool))) {
        let field = format!("{prefix}{read}.tool");
        let is_of_server = others
            .of_kind(ResourceKind::McpServer)
            .iter()
            .any(|it| tool.starts_with(&format!("{}_", it.name())));
        match others.get(ResourceKind::Tool, tool).map(|entry| &entry.compiled) {
            Some(Definition::Tool(tool)) => {
                lookup::unfitness(tool).into_iter().for_each(|why| report.invalid(&field, why))
            }
            _ if is_of_server => {}
            _ => report.invalid(
                field,
                format!("`{tool:.80}` is neither a Tool nor a tool of an McpServer"),
            ),
        }
    }
}

/// Builds a tool. It is fit for use only if nothing was reported as invalid.
pub fn tool(
    name: &str,
    version: i64,
    spec: &v1::Tool,
    performer: Performer,
    report: &mut Report,
) -> Tool {
    // A child run changes nothing by itself, and each of its own calls is checked.
    let delegates = matches!(performer, Performer::Agent(_));
    let effect = match spec.effect() {
        Effect::Unspecified if delegates => Effect::Read,
        Effect::Unspecified => Effect::Write,
        effect => effect,
    };
    let approval = match spec.approval() {
        ApprovalPolicy::Unspecified if effect == Effect::Read => ApprovalPolicy::Never,
        ApprovalPolicy::Unspecified => ApprovalPolicy::Always,
        approval => approval,
    };
    let max_output_bytes = spec.max_output_bytes.unwrap_or(MAX_OUTPUT_BYTES);
    if !(1..=MAX_OUTPUT_BYTES).contains(&max_output_bytes) {
        report.invalid("max_output_bytes", format!("must be from 1 to {MAX_OUTPUT_BYTES}"));
    }
    let mut parameters = parameters::normalise(&spec.parameters, delegates, report);
    let binding = Binding::new(spec, &mut parameters, report);
    Tool {
        name: name.to_owned(),
        version,
        offer: ToolOffer {
            name: name::offered(name),
            description: without_hidden_text(&spec.description).into_owned(),
            parameters: without_hidden_text(&parameters).into_owned(),
        },
        effect,
        timeout: timeout(spec, report),
        policy: Policy { approval, ..policy(spec, report) },
        performer,
        binding,
        lookups: lookup::compile("lookups", &spec.lookups, report),
        settle: spec.settle.as_ref().and_then(|it| Settle::compile("settle", it, report)),
        oauth: None,
        defers_approval: spec.defer_approval,
        trusted_output: spec.trusted_output,
        declares_memories: spec.declares_memories,
        max_output_bytes: max_output_bytes.unsigned_abs() as usize,
        no_effect_statuses: spec.no_effect_statuses.clone(),
        applied_by_operator: false,
        schema: OnceLock::new(),
        vector: OnceLock::new(),
    }
}

fn server(resource: &Resource, spec: &McpServer, report: &mut Report) -> Server {
    if resource.name.contains('*') {
        report.invalid("name", "must not hold `*`, which tool lists take for a wildcard");
    }
    let shared = v1::Tool {
        timeout: spec.timeout,
        roles: spec.roles.clone(),
        rules: spec.rules.clone(),
        approver_role: spec.approver_role.clone(),
        approval_timeout: spec.approval_timeout,
        other_approver: spec.other_approver,
        ..Default::default()
    };
    timeout(&shared, report);
    let (connection, secrets) = reach::connection(spec, report);
    let policy = policy(&shared, report);
    for (name, settings) in &spec.tools {
        lookup::compile(&format!("tools.{name}.lookups"), &settings.lookups, report);
        if let Some(settle) = &settings.settle {
            Settle::compile(&format!("tools.{name}.settle"), settle, report);
        }
    }
    check_lookups_exist(
        &policy,
        &Vec::from_iter(spec.tools.values().flat_map(|it| it.lookups.keys())),
        report,
    );
    let oauth = spec.oauth.as_ref().zip(spec.url.parse().ok());
    let oauth = oauth.map(|(oauth, url)| {
        Arc::new(Client::new("oauth", oauth, resource, url, &spec.pool, report))
    });
    let has_grants = oauth.as_ref().is_some_and(|client| client.is_for_users());
    if has_grants && spec.shared {
        report.invalid("shared", "cannot be set beside `oauth` with each user's own token");
    }
    Server {
        name: resource.name.clone(),
        version: resource.version,
        create_time: resource.create_time.as_ref().map_or(0, time::millis),
        applied_by_operator: resource.applied_by_operator,
        spec: spec.clone(),
        pool: pool::or_default(&spec.pool),
        connection,
        secrets,
        policy,
        oauth,
        access: has_grants.then(|| builtin::request_access(&resource.name, &spec.roles)),
    }
}

fn policy(spec: &v1::Tool, report: &mut Report) -> Policy {
    if spec.rules.len() > MAX_RULES {
        report.invalid("rules", format!("there may be at most {MAX_RULES}; join some with `||`"));
    }
    let rules = spec.rules.iter().take(MAX_RULES).enumerate();
    let lifetime = time::duration(spec.approval_timeout);
    if spec.approval_timeout.is_some() && !is_within(lifetime, MAX_APPROVAL_TIMEOUT) {
        report.invalid("approval_timeout", "must be above zero and at most 90 days");
    }
    Policy {
        roles: spec.roles.clone(),
        rules: rules.filter_map(|(index, spec)| rule(index, spec, report)).collect(),
        approval: spec.approval(),
        approver_role: spec.approver_role.clone(),
        approval_timeout: lifetime.unwrap_or(DEFAULT_APPROVAL_TIMEOUT),
        other_approver: spec.other_approver,
    }
}

fn rule(index: usize, rule: &ToolRule, report: &mut Report) -> Option<(Condition, ToolRule)> {
    let field = |name| format!("rules[{index}].{name}");
    if rule.action() == ToolRuleAction::Unspecified {
        report.invalid(field("action"), "is required: allow, deny or ask");
    } else if rule.action() != ToolRuleAction::Ask && !rule.approver_role.is_empty() {
        report.invalid(field("approver_role"), "goes only with `action: ask`");
    }
    let compiled = Condition::compile(&rule.when);
    let condition = compiled.map_err(|problem| report.invalid(field("when"), problem)).ok()?;
    let known = VARIABLES.join(", ");
    match condition.variables().iter().find(|name| !VARIABLES.contains(&name.as_str())) {
        Some(name) => report.invalid(
            field("when"),
            format!("`{name}` is none of the variables {known}; an argument is `args.{name}`"),
        ),
        None if condition.variables().is_empty() && rule.when.trim() != "true" => {
            report.warn(format!("`{}` uses none of the variables {known}", field("when")));
        }
        None => {}
    }
    Some((condition, rule.clone()))
}

fn timeout(spec: &v1::Tool, report: &mut Report) -> Duration {
    let timeout = time::duration(spec.timeout);
    if spec.timeout.is_some() && !is_within(timeout, MAX_TIMEOUT) {
        report.invalid("timeout", "must be above zero and at most 1 hour");
    }
    timeout.unwrap_or(DEFAULT_TIMEOUT)
}

fn is_within(duration: Option<Duration>, most: Duration) -> bool {
    duration.is_some_and(|duration| !duration.is_zero() && duration <= most)
}
