//! The path of one call: decide, perform, review.

use std::time::Duration;

use reins_mesh::error;
use reins_proto::time;
use reins_proto::v1::call_tool_response::Outcome;
use reins_proto::v1::{
    CallStatus, CallToolRequest, Caller, Effect, ExecuteToolRequest, FilterStage, ToolResult,
    ToolScope,
};

use crate::Registry;
use crate::decision::{Held, ValidCall};
use crate::execution::Doubt;
use crate::inventory::ToolSet;
use crate::lookup;
use crate::result::{self, Answer};
use crate::tool::Performer;

/// How much of what a tool said is shown to the person who must settle its call.
const MAX_REASON_BYTES: usize = 2048;
/// How long a lease lasts beyond its call's deadline, in milliseconds.
const LEASE_GRACE: i64 = 1000;
const ACCESS_GIVEN: &str = "The user has given access, and the server's tools can be used now.";

impl Registry {
    /// Decides on a call and performs it. An error means that nothing has happened.
    pub async fn call(
        &self,
        caller: &Caller,
        mut request: CallToolRequest,
    ) -> Result<Outcome, Held> {
        let deadline = request
            .deadline
            .as_ref()
            .map(time::millis)
            .ok_or_else(|| error::invalid("deadline", "is required"))?;
        let call = request.invocation.get_or_insert_default();
        let scope = call.scope.take().unwrap_or_default();
        let tool_set = self.inventory.tool_set(caller, scope.revision).await?;
        let valid = self.admit(&tool_set, &scope, call).await?;
        if valid.tool.lookups.is_empty() || !request.dispatched {
            return self.decide_and_perform(&tool_set, &scope, &valid, request).await;
        }
        // No other write can change what the lookups see until this one has landed.
        let subjects = lookup::subjects(caller, &call.conversation_id, &valid);
        let patience = Duration::from_millis((deadline - time::now()).max(0) as u64)
            .saturating_sub(valid.tool.timeout / 2);
        let lease = self.leases.take(
            &caller.tenant,
            subjects,
            &request.idempotency_key,
            deadline + LEASE_GRACE,
            patience,
        );
        let Some(lease) = lease.await? else {
            return Ok(Outcome::NotStarted(
                "another write that its lookups must see is still under way".into(),
            ));
        };
        let outcome = self.decide_and_perform(&tool_set, &scope, &valid, request).await;
        if !matches!(outcome, Ok(Outcome::Unknown(_))) {
            lease.release().await;
        }
        outcome
    }

    async fn decide_and_perform(
        &self,
        tool_set: &ToolSet<'_>,
        scope: &ToolScope,
        valid: &ValidCall,
        request: CallToolRequest,
    ) -> Result<Outcome, Held> {
        let CallToolRequest {
            invocation,
            idempotency_key,
            deadline,
            dispatched,
            canned,
            takes_attachments,
        } = request;
        let (call, caller, tool) = (invocation.unwrap_or_default(), tool_set.caller, &*valid.tool);
        let lookups = self.decide(tool_set, scope, &call, valid).await?;
        let rules = self.filters.of(caller).await?;
        let filter = rules.select(FilterStage::ToolResult, Some(&scope.agent));
        let answer = match (canned, &tool.performer) {
            (Some(canned), _) => match canned.status() {
                CallStatus::Unspecified => Answer::whole(CallStatus::Succeeded, canned.output),
                status => Answer::whole(status, canned.output),
            },
            (None, Performer::Search) => {
                let found =
                    self.search_for_model(caller, tool_set, &scope.patterns, &valid.arguments);
                Answer::whole(CallStatus::Succeeded, found.await?)
            }
            (None, Performer::Access) => Answer::whole(CallStatus::Succeeded, ACCESS_GIVEN.into()),
            (None, Performer::Agent(_) | Performer::Builtin(_)) => {
                return Err(error::invalid("invocation.tool", "is performed by the runtime").into());
            }
            (None, Performer::Pool { .. }) if tool.effect != Effect::Read && !dispatched => {
                return Ok(Outcome::NotStarted("a write must be journalled first".into()));
            }
            (None, Performer::Pool { .. }) => {
                let order = ExecuteToolRequest {
                    takes_attachments,
                    idempotency_key,
                    deadline,
                    run_id: call.run_id,
                    ..Default::default()
                };
                match self.execute(caller, valid, &call.attachments, order).await? {
                    Ok(answer) => answer,
                    Err(Doubt { started, reason }) => {
                        let mut reason = result::filtered(filter, reason).await.output;
                        reason.truncate(reason.floor_char_boundary(MAX_REASON_BYTES));
                        return Ok(if started {
                            Outcome::Unknown(reason)
                        } else {
                            Outcome::NotStarted(reason)
                        });
                    }
                }
            }
        };
        // The journal recorded a write's lookups when it was dispatched.
        let lookups = if dispatched { Vec::new() } else { lookups };
        Ok(Outcome::Result(ToolResult { lookups, ..result::review(tool, filter, answer).await }))
    }
}
