//! The decision on one call: find its tool, check its arguments, make its lookups, apply the rules.

use std::sync::Arc;

use reins_catalog::Values;
use reins_proto::time;
use reins_proto::v1::{
    ApprovalNeeded, CallStatus, Caller, CannedResult, ConsentNeeded, Invocation, ToolResult,
    ToolScope,
};
use reins_telemetry::metrics::Counter;
use serde_json::{Map, Value};
use tonic::Status;

use crate::binding::{Bound, with_members};
use crate::inventory::ToolSet;
use crate::name::Pattern;
use crate::policy::{self, Decision, Facts};
use crate::request::Filling;
use crate::result::verdict;
use crate::tool::Tool;
use crate::{Registry, arguments, builtin};

static DENIALS: Counter<1> =
    Counter::new("reins_tool_denials_total", "Calls that were refused.", ["reason"]);

/// A call whose caller may use its tool, and whose arguments are valid.
pub struct ValidCall {
    pub tool: Arc<Tool>,
    /// The parsed arguments, including the bound ones.
    pub arguments: Value,
    /// The same arguments as JSON text, with numbers spelled as the model wrote them.
    pub written: String,
    pub bound: Bound,
    pub variables: Value,
}

/// Why a call does not run now.
pub enum Held {
    /// The reason is a label of the metric.
    Refused(&'static str, Box<ToolResult>),
    NeedsApproval(Box<ApprovalNeeded>),
    NeedsConsent(ConsentNeeded),
    /// The source that may have the tool cannot be asked.
    Unavailable(String),
    /// The registry could not decide. Nothing was sent.
    Failed(Status),
}

impl From<Status> for Held {
    fn from(status: Status) -> Self {
        Self::Failed(status)
    }
}

/// Exports each series at zero, so that monitoring sees its first increase.
pub fn register_metrics() {
    for reason in
        ["unknown_tool", "not_listed", "role", "invalid_arguments", "variable", "rule", "lookup"]
    {
        DENIALS.add([reason], 0.0);
    }
}

pub fn count_refusal(reason: &str) {
    DENIALS.inc([reason]);
}

pub fn refuse(reason: &'static str, status: CallStatus, message: String) -> Held {
    Held::Refused(reason, Box::new(verdict(status, message)))
}

/// Checks the caller's role and the arguments, without any I/O.
pub fn validate(caller: &Caller, tool: Arc<Tool>, call: &Invocation) -> Result<ValidCall, Held> {
    check_role(caller, &tool)?;
    let variables = match call.variables.as_str() {
        "" => Map::new().into(),
        given => serde_json::from_str(given).unwrap_or_default(),
    };
    bind(caller, tool, &call.arguments, variables)
}

fn check_role(caller: &Caller, Tool { name, policy, .. }: &Tool) -> Result<(), Held> {
    if policy.admits(caller) {
        return Ok(());
    }
    let message =
        format!("`{name}` is only for callers with the role {}", policy.roles.join(" or "));
    Err(refuse("role", CallStatus::Denied, message))
}

/// Validates arguments, and adds those that Reins sets.
pub fn bind(
    caller: &Caller,
    tool: Arc<Tool>,
    text: &str,
    variables: Value,
) -> Result<ValidCall, Held> {
    let bound =
        tool.binding.resolve(Values { caller, variables: &variables }).map_err(|problem| {
            refuse(
                "variable",
                CallStatus::Denied,
                format!("`{}` cannot be used: {problem}", tool.name),
            )
        })?;
    let arguments = tool.arguments(text, &bound).map_err(|problem| invalid(&tool, &problem))?;
    let written = with_members(arguments::text(text), &bound.arguments);
    if let Some(request) = tool.request() {
        // A trial without secrets or attachments finds bad arguments before anyone approves them.
        let trial = request.build(
            Filling { arguments: &written, values: &bound.values, files: &[] },
            |_| "secret",
        );
        trial
            .and_then(|_| request.check_filters_arrive(&arguments))
            .map_err(|problem| invalid(&tool, &problem))?;
    }
    Ok(ValidCall { tool, arguments, written, bound, variables })
}

pub fn invalid(tool: &Tool, problem: &str) -> Held {
    refuse(
        "invalid_arguments",
        CallStatus::Invalid,
        format!("invalid arguments for `{}`: {problem:.4000}", tool.name),
    )
}

impl ValidCall {
    /// The argument at a path such as `order.id`, or null if there is none.
    pub fn argument(&self, path: &str) -> &Value {
        path.split('.').fold(&self.arguments, |value, key| &value[key])
    }

    /// What the rules make of the call, once its `lookups` are known.
    pub fn judge(
        &self,
        caller: &Caller,
        agent: &str,
        untrusted: bool,
        lookups: &Value,
    ) -> Decision {
        let Self { tool, arguments, variables, .. } = self;
        tool.policy.decide(&Facts {
            caller,
            agent,
            tool: &tool.name,
            arguments,
            variables,
            lookups,
            untrusted,
        })
    }

    /// Appends the variables in the URL to `reason`. An approver must see them, since they may
    /// decide which record the call acts on.
    fn with_values(&self, reason: String) -> String {
        let url = self.tool.request().map_or("", |request| &request.spec.url);
        let variables = reins_catalog::references(url)
            .map(|(_, path)| path)
            .filter(|path| path.starts_with("vars."));
        variables
            .fold(reason, |reason, path| format!("{reason}; {path} is {}", self.bound.values[path]))
    }
}

impl Registry {
    /// Finds a call's tool, and validates the call.
    pub async fn admit(
        &self,
        tool_set: &ToolSet<'_>,
        scope: &ToolScope,
        call: &Invocation,
    ) -> Result<ValidCall, Held> {
        tracing::Span::current().record("run_id", &call.run_id);
        let valid = validate(tool_set.caller, find(tool_set, scope, &call.tool).await?, call)?;
        valid
            .tool
            .binding
            .files(&valid.arguments, &call.attachments)
            .map_err(|problem| invalid(&valid.tool, &problem))?;
        Ok(valid)
    }

    /// Decides on a call, and returns what may be recorded of its lookups if it is allowed. Running it
    /// goes through here again, so no earlier verdict is relied on.
    pub async fn decide(
        &self,
        tool_set: &ToolSet<'_>,
        scope: &ToolScope,
        call: &Invocation,
        valid: &ValidCall,
    ) -> Result<Vec<CannedResult>, Held> {
        let (caller, tool) = (tool_set.caller, &valid.tool);
        let (found, lookups) = match tool.lookups.is_empty() {
            true => Default::default(),
            false => Box::pin(self.look_up(tool_set, &scope.agent, call, valid)).await?,
        };
        let asked = match valid.judge(caller, &scope.agent, call.untrusted, &found) {
            Decision::Deny(reason) => {
                let denial = verdict(CallStatus::Denied, format!("the call is denied: {reason}"));
                return Err(Held::Refused("rule", Box::new(ToolResult { lookups, ..denial })));
            }
            Decision::Ask { reason, approver_role } => Some((reason, approver_role)),
            Decision::Allow => None,
        };
        // Consent comes first, since the user may be gone by the time of an approval.
        if let Some(client) = &tool.oauth
            && call.rehearsal.is_none()
        {
            self.tokens.check_grant(client, caller).await?;
        }
        let is_approved = |role: &String| {
            let was_asked = call.approval.as_ref().is_some_and(|it| it.approver_role == *role);
            policy::is_approved(call, tool.version) && (was_asked || tool.lookups.is_empty())
        };
        let Some((reason, approver_role)) = asked.filter(|(_, role)| !is_approved(role)) else {
            return Ok(lookups);
        };
        Err(Held::NeedsApproval(Box::new(ApprovalNeeded {
            reason: valid.with_values(reason),
            approver_role,
            lifetime: time::duration_field(tool.policy.approval_timeout),
            tool: tool.name.clone(),
            tool_version: tool.version,
            arguments: if valid.bound.arguments.is_empty() {
                String::new()
            } else {
                valid.written.clone()
            },
            defer: tool.defers_approval,
            other_approver: tool.policy.other_approver,
            call_digest: valid.bound.call_digest(&valid.written),
            lookups,
        })))
    }
}

/// The tool of an agent's list that has this name, in the catalogue or as offered.
async fn find(tool_set: &ToolSet<'_>, scope: &ToolScope, name: &str) -> Result<Arc<Tool>, Held> {
    let (caller, patterns) = (tool_set.caller, &scope.patterns);
    if let Some(builtin) = builtin::unreserved(scope).find(|it| it.name == name) {
        let own = tool_set.select(patterns).await.tools.into_iter().find(|tool| tool.name == name);
        return Ok(own.unwrap_or_else(|| builtin.clone()));
    }
    if let Some(tool) = tool_set.known(name) {
        let listed = |pattern: &String| match builtin::get(name) {
            Some(_) => pattern == name || !builtin::OPTIONAL.contains(&name),
            None => Pattern(pattern).matches(name),
        };
        if patterns.iter().any(listed) {
            return Ok(tool);
        }
        let message = format!("`{name}` is not among this agent's tools");
        return Err(refuse("not_listed", CallStatus::Denied, message));
    }
    let selection = tool_set.select(patterns).await;
    let is_listed = patterns.iter().any(|pattern| Pattern(pattern).matches(name));
    for (server, access) in tool_set.servers_with_grants(patterns) {
        let is_access = access.name == name || access.offer.name == name;
        let is_own = is_listed && name.starts_with(&format!("{}_", server.name));
        match &server.oauth {
            Some(client)
                if (is_access || is_own)
                    && selection.tools.iter().any(|it| Arc::ptr_eq(it, &access)) =>
            {
                check_role(caller, &access)?;
                return Err(Held::NeedsConsent(client.consent_needed()));
            }
            _ if is_access => return Ok(access),
            _ => {}
        }
    }
    let tools = || selection.tools.iter();
    let exact = tools().find(|tool| tool.name == name);
    if let Some(tool) = exact.or_else(|| tools().find(|tool| tool.offer.name == name)) {
        return Ok(tool.clone());
    }
    let usable = tools().filter(|tool| tool.policy.admits(caller));
    let nearest = reins_catalog::nearest(name, usable.map(|tool| tool.offer.name.as_str()));
    let hint = nearest.map(|near| format!("; did you mean `{near}`?")).unwrap_or_default();
    let message = format!("there is no tool named `{name:.256}`{hint}");
    Err(match selection.failure {
        Some(failure) => Held::Unavailable(format!("{message} ({failure})")),
        None => refuse("unknown_tool", CallStatus::Invalid, message),
    })
}
