//! What stands in for tools when an experiment, and not a user, runs the agent.

use reins_proto::v1::{CallStatus, CannedResult, Effect, ResolvedTool, ToolResult};
use serde_json::Value;

use crate::charter::Charter;
use crate::machine::{Call, Machine};

/// The canned result for the call at `index`. It depends only on the calls before it, so it is
/// the same after a crash.
pub(super) fn canned(machine: &Machine, index: usize) -> Option<ToolResult> {
    let results = &machine.charter.rehearsal.as_ref()?.canned_results;
    let mut used = vec![false; results.len()];
    let mut take = |call: &Call| {
        let matching = || (0..results.len()).filter(|at| answers(&results[*at], call));
        let at = matching().find(|at| !used[*at]).or(matching().next_back())?;
        used[at] = true;
        Some(&results[at])
    };
    let was_refused = |call: &&Call| {
        call.result()
            .is_some_and(|it| matches!(it.status(), CallStatus::Invalid | CallStatus::Denied))
    };
    for earlier in machine.state.calls[..index].iter().filter(|call| !was_refused(call)) {
        take(earlier);
    }
    let canned = take(&machine.state.calls[index])?;
    Some(result(!canned.is_error, &canned.output))
}

/// The result of a call that has no canned one and must not really run.
pub(super) fn stand_in(charter: &Charter, tool: &ResolvedTool) -> Option<ToolResult> {
    // Children rehearse too, built-in tools use the scratch memory, and a search stays inside.
    let stays_inside = tool.performer.is_some() || tool.name == "search_tools";
    let rehearsal = charter.rehearsal.as_ref().filter(|_| !stays_inside)?;
    match tool.effect() {
        Effect::Read => rehearsal
            .offline
            .then(|| result(false, "Error: there is no recorded result for this call.")),
        _ => (!rehearsal.live_writes).then(|| result(true, "Done.")),
    }
}

fn answers(canned: &CannedResult, call: &Call) -> bool {
    let parse = |text| serde_json::from_str::<Value>(text).ok();
    canned.tool == call.tool
        && (canned.arguments.is_empty() || parse(&canned.arguments) == parse(&call.arguments))
}

fn result(succeeded: bool, output: &str) -> ToolResult {
    let status = if succeeded { CallStatus::Succeeded } else { CallStatus::Failed };
    ToolResult { status: status.into(), output: output.to_owned(), ..ToolResult::default() }
}
