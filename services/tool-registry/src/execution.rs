//! Has an executor carry out a call that is allowed, with the credentials that it needs.

use std::time::{Duration, Instant};

use reins_proto::time;
use reins_proto::v1::execute_tool_request::Target;
use reins_proto::v1::execute_tool_response::Outcome;
use reins_proto::v1::{Attachment, CallStatus, Caller, ExecuteToolRequest, ExecuteToolResponse};
use reins_telemetry::metrics::{Counter, Histogram, SECONDS};
use tonic::Status;

use crate::Registry;
use crate::binding::with_members;
use crate::decision::{Held, ValidCall, invalid};
use crate::request::Filling;
use crate::result::Answer;
use crate::target::Disclosed;
use crate::tool::{Action, Performer, Tool};

static CALLS: Counter<2> =
    Counter::new("reins_tool_calls_total", "Calls sent to executors.", ["tool", "outcome"]);
static DURATION: Histogram<1> =
    Histogram::new("reins_tool_call_duration_seconds", "Time that calls took.", ["tool"], SECONDS);

/// A call that has no final answer.
pub struct Doubt {
    /// Whether it may have taken effect.
    pub started: bool,
    /// It may quote the tool, and so is filtered like a result.
    pub reason: Answer,
}

impl Registry {
    /// Completes `order` from the tool's definition, and sends it. A server that refuses a token has
    /// done nothing, so it is asked once more with a new one.
    pub async fn execute(
        &self,
        caller: &Caller,
        ValidCall { tool, arguments, written, bound, .. }: &ValidCall,
        attachments: &[Attachment],
        order: ExecuteToolRequest,
    ) -> Result<Result<Answer, Doubt>, Held> {
        let Performer::Pool { pool, action } = &tool.performer else {
            return Err(Status::internal("no executor performs the tool").into());
        };
        let mut secrets =
            Disclosed::for_action(self.inventory.secrets(), &caller.tenant, action).await?;
        if let Some(client) = &tool.oauth {
            secrets.set_token(Box::pin(self.tokens.get(client, caller, None)).await?);
        }
        let files = tool
            .binding
            .files(arguments, attachments)
            .map_err(|problem| invalid(tool, &problem))?;
        let attached = with_members(written, &tool.binding.attach(arguments, &files));
        let deadline = order
            .deadline
            .as_ref()
            .map_or(0, time::millis)
            .min(time::now() + tool.timeout.as_millis() as i64);
        let mut order = ExecuteToolRequest {
            name: if let Action::Mcp { tool, .. } = action { tool } else { &tool.name }.clone(),
            deadline: Some(time::timestamp(deadline)),
            tenant: caller.tenant.clone(),
            user: caller.user.clone(),
            roles: caller.roles.clone(),
            max_output_bytes: tool.max_output_bytes as i32,
            effect: tool.effect.into(),
            no_effect_statuses: tool.no_effect_statuses.clone(),
            applied_by_operator: Some(tool.applied_by_operator),
            has_token: tool.oauth.is_some(),
            ..order
        };
        let mut is_second_try = false;
        loop {
            let filling = Filling { arguments: &attached, values: &bound.values, files: &files };
            order.target =
                secrets.target(action, filling).map_err(|problem| invalid(tool, &problem))?;
            // An `HttpRequest` has the attachments in its body, so they are not sent twice.
            order.arguments.clone_from(if let Some(Target::Request(_)) = order.target {
                written
            } else {
                &attached
            });
            let start = Instant::now();
            let time_left = Duration::from_millis((deadline - time::now()).max(0) as u64);
            let response = self.pools.execute(pool, &order, time_left).await;
            DURATION.observe_duration([&tool.name], start.elapsed());
            if let (Some(Outcome::Unauthorized(challenge)), Some(client)) =
                (&response.outcome, &tool.oauth)
                && let Some(token) = Box::pin(self.tokens.replace(
                    client,
                    caller,
                    secrets.token(),
                    challenge,
                    is_second_try,
                ))
                .await?
            {
                secrets.set_token(token);
                is_second_try = true;
                continue;
            }
            return Ok(interpret(
                tool,
                &secrets,
                response,
                order.takes_attachments,
                start.elapsed() >= time_left,
            ));
        }
    }
}

fn interpret(
    tool: &Tool,
    secrets: &Disclosed,
    response: ExecuteToolResponse,
    takes_attachments: bool,
    is_late: bool,
) -> Result<Answer, Doubt> {
    let ExecuteToolResponse { outcome, truncated, attachments, notes, has_more } = response;
    let hidden = |status, text| {
        let text = if truncated { secrets.hide_in_cut(text) } else { secrets.hide(text) };
        Answer {
            truncated,
            notes: secrets.hide(notes.clone()),
            has_more,
            ..Answer::whole(status, text)
        }
    };
    let doubt = |started, text| Err(Doubt { started, reason: hidden(CallStatus::Unknown, text) });
    let (label, outcome) = match outcome {
        Some(Outcome::Output(text)) => {
            let attachments = if takes_attachments { attachments } else { Vec::new() };
            ("ok", Ok(Answer { attachments, ..hidden(CallStatus::Succeeded, text) }))
        }
        Some(Outcome::Error(text)) => ("error", Ok(hidden(CallStatus::Failed, text))),
        Some(Outcome::Unauthorized(challenge)) => {
            ("error", Ok(hidden(CallStatus::Failed, challenge.text)))
        }
        Some(Outcome::NotStarted(why) | Outcome::Busy(why)) => ("not_started", doubt(false, why)),
        Some(Outcome::Unknown(why)) if is_late => {
            ("timeout", doubt(true, format!("{why}; its `timeout` is {:?}", tool.timeout)))
        }
        Some(Outcome::Unknown(why)) => ("unknown", doubt(true, why)),
        None => ("unknown", doubt(true, "the executor gave no outcome".into())),
    };
    CALLS.inc([&tool.name, label]);
    outcome
}
