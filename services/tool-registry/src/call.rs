//! The path of one call: find the tool, decide, perform, review.

use std::sync::Arc;
use std::time::{Duration, Instant};

use reins_catalog::Values;
use reins_mesh::error;
use reins_proto::time;
use reins_proto::v1::call_tool_response::Outcome;
use reins_proto::v1::execute_tool_response::Outcome as Executed;
use reins_proto::v1::{
    ApprovalNeeded, CallStatus, CallToolRequest, Caller, Effect, ExecuteToolRequest, FilterStage,
    Invocation, ToolResult, ToolScope,
};
use reins_telemetry::metrics::{Counter, Histogram, SECONDS};
use serde_json::{Map, Value};
use tonic::Status;

use crate::binding::with_members;
use crate::inventory::ToolSet;
use crate::name::Pattern;
use crate::policy::{self, Decision, Facts};
use crate::result::{self, Answer, verdict};
use crate::target::Disclosed;
use crate::tool::{Action, Performer, Tool};
use crate::{Registry, arguments, builtin};

static CALLS: Counter<2> =
    Counter::new("reins_tool_calls_total", "Calls sent to executors.", ["tool", "outcome"]);
static DURATION: Histogram<1> =
    Histogram::new("reins_tool_call_duration_seconds", "Time that calls took.", ["tool"], SECONDS);
static DENIALS: Counter<1> =
    Counter::new("reins_tool_denials_total", "Calls that were refused.", ["reason"]);

/// How much of what a tool said is shown to the person who must settle its call.
const MAX_REASON_BYTES: usize = 2048;

/// A call that may run.
pub struct Allowed {
    pub tool: Arc<Tool>,
    arguments: Value,
    /// The arguments that Reins sets: bound ones, and the content of attachments.
    set: Map<String, Value>,
    /// The run's values that the tool's URL and headers refer to.
    values: Map<String, Value>,
}

/// Why a call does not run now.
pub enum Held {
    Refused(ToolResult),
    NeedsApproval(ApprovalNeeded),
    /// The source that may have the tool cannot be asked.
    Unavailable(String),
}

/// Makes the rare series exist, so that their first increase shows.
pub fn register_metrics() {
    for reason in ["unknown_tool", "not_listed", "role", "invalid_arguments", "variable", "rule"] {
        DENIALS.add([reason], 0.0);
    }
}

fn refuse(reason: &str, status: CallStatus, message: String) -> Held {
    DENIALS.inc([reason]);
    Held::Refused(verdict(status, message))
}

/// Decides on a call. Running it goes through here again, so no earlier verdict is relied on.
pub async fn authorize(
    caller: &Caller,
    tool_set: &ToolSet<'_>,
    scope: &ToolScope,
    call: &Invocation,
) -> Result<Allowed, Held> {
    tracing::Span::current().record("run_id", &call.run_id);
    let tool = find(caller, tool_set, scope, &call.tool).await?;
    let Tool { name, policy, .. } = &*tool;
    if !policy.admits(caller) {
        let roles = policy.roles.join(" or ");
        let message = format!("`{name}` is only for callers with the role {roles}");
        return Err(refuse("role", CallStatus::Denied, message));
    }
    let variables = &match call.variables.as_str() {
        "" => Map::new().into(),
        given => serde_json::from_str(given).unwrap_or_default(),
    };
    let bound = tool.binding.resolve(Values { caller, variables }).map_err(|problem| {
        refuse("variable", CallStatus::Denied, format!("`{name}` cannot be used: {problem}"))
    })?;
    let invalid = |problem: String| {
        let message = format!("invalid arguments for `{name}`: {problem:.4000}");
        refuse("invalid_arguments", CallStatus::Invalid, message)
    };
    let arguments = tool.arguments(&call.arguments, &bound).map_err(invalid)?;
    let mut set = tool.binding.attach(&arguments, &call.attachments).map_err(invalid)?;
    let (agent, untrusted) = (&scope.agent, call.untrusted);
    let facts = Facts { caller, agent, tool: name, arguments: &arguments, variables, untrusted };
    match policy.decide(&facts) {
        Decision::Deny(reason) => {
            Err(refuse("rule", CallStatus::Denied, format!("the call is denied: {reason}")))
        }
        Decision::Ask { reason, approver_role } if !policy::is_approved(call, tool.version) => {
            Err(Held::NeedsApproval(ApprovalNeeded {
                reason,
                approver_role,
                lifetime: time::duration_field(policy.approval_timeout),
                tool: name.clone(),
                tool_version: tool.version,
                arguments: match bound.arguments.is_empty() {
                    true => String::new(),
                    false => with_members(arguments::text(&call.arguments), &bound.arguments),
                },
                defer: tool.defers_approval,
            }))
        }
        Decision::Ask { .. } | Decision::Allow => {
            set.extend(bound.arguments);
            Ok(Allowed { tool, arguments, set, values: bound.values })
        }
    }
}

/// The tool of an agent's list that has this name, in the catalogue or as offered.
async fn find(
    caller: &Caller,
    tool_set: &ToolSet<'_>,
    scope: &ToolScope,
    name: &str,
) -> Result<Arc<Tool>, Held> {
    let patterns = &scope.patterns;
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

impl Registry {
    /// Decides on a call and performs it. An error means that nothing was sent to an executor.
    pub async fn call(&self, caller: &Caller, request: CallToolRequest) -> Result<Outcome, Status> {
        let CallToolRequest {
            invocation,
            idempotency_key,
            deadline,
            dispatched,
            canned,
            takes_attachments,
        } = request;
        let deadline = deadline.ok_or_else(|| error::invalid("deadline", "is required"))?;
        let mut call = invocation.unwrap_or_default();
        let scope = call.scope.take().unwrap_or_default();
        let tool_set = self.inventory.tool_set(&caller.tenant, scope.revision).await?;
        let allowed = match authorize(caller, &tool_set, &scope, &call).await {
            Ok(allowed) => allowed,
            Err(Held::Refused(result)) => return Ok(Outcome::Result(result)),
            Err(Held::NeedsApproval(needed)) => return Ok(Outcome::ApprovalNeeded(needed)),
            Err(Held::Unavailable(reason)) => return Ok(Outcome::NotStarted(reason)),
        };
        let (tool, rules) = (&*allowed.tool, self.filters.of(caller).await?);
        let filter = rules.select(FilterStage::ToolResult, Some(&scope.agent));
        let whole =
            |status, text| Answer { status, text, truncated: false, attachments: Vec::new() };

        let answer = match (canned, &tool.performer) {
            (Some(canned), _) => match canned.status() {
                CallStatus::Unspecified => whole(CallStatus::Succeeded, canned.output),
                status => whole(status, canned.output),
            },
            (None, Performer::Search) => {
                let found =
                    self.search_for_model(caller, &tool_set, &scope.patterns, &allowed.arguments);
                whole(CallStatus::Succeeded, found.await?)
            }
            (None, Performer::Agent(_) | Performer::Builtin(_)) => {
                return Err(error::invalid("invocation.tool", "is performed by the runtime"));
            }
            (None, Performer::Pool { .. }) if tool.effect != Effect::Read && !dispatched => {
                return Ok(Outcome::NotStarted("a write must be journalled first".into()));
            }
            (None, Performer::Pool { pool, action }) => {
                let order = ExecuteToolRequest {
                    arguments: with_members(arguments::text(&call.arguments), &allowed.set),
                    takes_attachments,
                    idempotency_key,
                    deadline: Some(deadline),
                    run_id: call.run_id,
                    ..Default::default()
                };
                match self.execute(caller, &allowed, pool, action, order).await? {
                    Ok(answer) => answer,
                    Err(Doubt { started, reason }) => {
                        let mut reason = result::filtered(filter, reason).await.output;
                        reason.truncate(reason.floor_char_boundary(MAX_REASON_BYTES));
                        let doubt = if started { Outcome::Unknown } else { Outcome::NotStarted };
                        return Ok(doubt(reason));
                    }
                }
            }
        };
        Ok(Outcome::Result(result::review(tool, filter, answer).await))
    }

    /// Completes `order` from the tool's definition, and has an executor carry it out.
    async fn execute(
        &self,
        caller: &Caller,
        Allowed { tool, arguments, values, .. }: &Allowed,
        pool: &str,
        action: &Action,
        order: ExecuteToolRequest,
    ) -> Result<Result<Answer, Doubt>, Status> {
        let secrets =
            Disclosed::for_action(self.inventory.secrets(), &caller.tenant, action).await?;
        let now = time::now();
        let asked = order.deadline.as_ref().map_or(0, time::millis).saturating_sub(now);
        let time_left = tool.timeout.min(Duration::from_millis(asked.max(0).unsigned_abs()));
        let order = ExecuteToolRequest {
            name: if let Action::Mcp { tool, .. } = action { tool } else { &tool.name }.clone(),
            deadline: Some(time::timestamp(now + time_left.as_millis() as i64)),
            tenant: caller.tenant.clone(),
            user: caller.user.clone(),
            roles: caller.roles.clone(),
            max_output_bytes: tool.max_output_bytes as i32,
            effect: tool.effect.into(),
            no_effect_statuses: tool.no_effect_statuses.clone(),
            applied_by_operator: tool.applied_by_operator,
            target: secrets.target(action, arguments, &order.arguments, values),
            ..order
        };

        let start = Instant::now();
        let response = self.pools.execute(pool, &order, time_left).await;
        let (took, truncated) = (start.elapsed(), response.truncated);
        let hidden = |status, text| {
            let text = if truncated { secrets.hide_in_cut(text) } else { secrets.hide(text) };
            Answer { status, text, truncated, attachments: Vec::new() }
        };
        let doubt =
            |started, text| Err(Doubt { started, reason: hidden(CallStatus::Unknown, text) });
        let (label, outcome) = match response.outcome {
            Some(Executed::Output(text)) => {
                let attachments =
                    if order.takes_attachments { response.attachments } else { Vec::new() };
                ("ok", Ok(Answer { attachments, ..hidden(CallStatus::Succeeded, text) }))
            }
            Some(Executed::Error(text)) => ("error", Ok(hidden(CallStatus::Failed, text))),
            Some(Executed::NotStarted(why) | Executed::Busy(why)) => {
                ("not_started", doubt(false, why))
            }
            Some(Executed::Unknown(why)) if took >= time_left => {
                ("timeout", doubt(true, format!("{why}; its `timeout` is {:?}", tool.timeout)))
            }
            Some(Executed::Unknown(why)) => ("unknown", doubt(true, why)),
            None => ("unknown", doubt(true, "the executor gave no outcome".into())),
        };
        CALLS.inc([&tool.name, label]);
        DURATION.observe_duration([&tool.name], took);
        Ok(outcome)
    }
}

/// A call that has no final answer.
struct Doubt {
    /// Whether it may have taken effect.
    started: bool,
    /// It may quote the tool, and so is filtered like a result.
    reason: Answer,
}
