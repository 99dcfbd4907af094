//! Where an authorised call goes.

use std::time::Duration;

use reins_proto::time;
use reins_proto::v1::resolved_tool::Performer;
use reins_proto::v1::{Builtin, CallStatus, Effect, Rehearsal, ResolvedTool, ToolResult};

use crate::state::Write;

pub(super) const NOT_RECORDED: &str = "Error: there is no recorded result for this call.";

#[derive(Debug)]
pub enum Route {
    /// An executor runs it at once, since it is safe to repeat.
    Read { timeout: Duration },
    /// An executor runs it once its dispatch is in the journal.
    Write(Write),
    /// The runtime performs it.
    Builtin(Builtin),
    /// A child run of this agent performs it.
    Child(String),
    /// An experiment supplies the result. The registry still filters it.
    Canned { timeout: Duration, result: ToolResult },
}

/// The route of a call to `tool`. In an experiment, the call may have a `canned` result.
pub fn route(
    tool: &ResolvedTool,
    rehearsal: Option<&Rehearsal>,
    canned: Option<ToolResult>,
) -> Route {
    let timeout = time::duration(tool.timeout).unwrap_or(Duration::from_secs(30));
    if let Some(result) = canned.or_else(|| stand_in(rehearsal?, tool)) {
        return Route::Canned { timeout, result };
    }
    match (&tool.performer, tool.effect()) {
        (Some(Performer::Agent(agent)), _) => Route::Child(agent.clone()),
        (Some(Performer::Builtin(which)), _) => {
            Route::Builtin((*which).try_into().unwrap_or_default())
        }
        (None, Effect::Read) => Route::Read { timeout },
        (None, effect) => Route::Write(Write {
            timeout,
            repeatable: effect == Effect::IdempotentWrite,
            approver_role: tool.approver_role.clone(),
            settle_grace: time::duration(tool.settle_grace),
            ..Write::default()
        }),
    }
}

/// The result of a call that has no canned one, if an experiment must not let it run.
fn stand_in(rehearsal: &Rehearsal, tool: &ResolvedTool) -> Option<ToolResult> {
    // Children rehearse too, built-in tools use the scratch memory, and a search stays inside.
    if tool.performer.is_some() || tool.name == "search_tools" {
        return None;
    }
    match tool.effect() {
        Effect::Read => rehearsal.offline.then(|| result(false, NOT_RECORDED)),
        _ => (!rehearsal.live_writes).then(|| result(true, "Done.")),
    }
}

pub fn never_ran(status: CallStatus) -> bool {
    matches!(status, CallStatus::Invalid | CallStatus::Denied)
}

pub(super) fn result(succeeded: bool, output: &str) -> ToolResult {
    let status = if succeeded { CallStatus::Succeeded } else { CallStatus::Failed };
    ToolResult { status: status.into(), output: output.to_owned(), ..ToolResult::default() }
}
