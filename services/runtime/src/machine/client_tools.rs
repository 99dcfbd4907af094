//! The tools that a run's caller has brought. A valid call to one waits for the caller's result.

use std::time::Duration;

use reins_proto::time;
use reins_proto::v1::{CallStatus, ClientTool, Effect, PendingCall, PendingKind, ToolOffer};
use reins_schema::Schema;

use super::Machine;
use super::route::{NOT_RECORDED, result};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);

impl Machine {
    /// Those that the agent allows. A tool of its own goes before one of the same name.
    pub(super) fn client_tools(&self) -> impl Iterator<Item = &ClientTool> {
        let is_taken = |name: &String| {
            self.offered_tools()
                .any(|it| it.name == *name || it.offer.as_ref().is_some_and(|it| it.name == *name))
                || self.handoff(name).is_some()
        };
        let brought = self.state.spec.client_tools.iter();
        brought.filter(move |tool| self.agent.spec.client_tools && !is_taken(&tool.name))
    }

    pub(super) fn client_offers(&self) -> impl Iterator<Item = ToolOffer> {
        self.client_tools().cloned().map(|ClientTool { name, description, parameters, .. }| {
            ToolOffer { name, description, parameters }
        })
    }

    /// Passes a call that the model has just made on to the caller, if the tool is theirs.
    pub(super) fn ask_caller(&mut self, index: usize) {
        let call = &self.state.calls.all[index];
        let Some(tool) = self.client_tools().find(|tool| tool.name == call.tool) else { return };
        if let Err(problem) = check(&tool.parameters, &call.arguments) {
            let output = format!("invalid arguments for `{}`: {problem:.4000}", tool.name);
            return self.close(index, CallStatus::Invalid, output);
        }
        // An experiment has no caller to wait for.
        if let Some(rehearsal) = &self.metadata.rehearsal {
            let canned =
                self.canned.choose(&rehearsal.canned_results, &self.state.calls.all[..=index]);
            let result = canned.unwrap_or_else(|| result(false, NOT_RECORDED));
            return self.close(index, result.status(), result.output);
        }
        let pending = PendingCall {
            needs_claim: tool.effect() != Effect::Read,
            ..self.pending(index, PendingKind::Result, "the caller runs this tool".into())
        };
        self.wait_for(pending, time::duration(tool.timeout).unwrap_or(DEFAULT_TIMEOUT));
    }
}

fn check(parameters: &str, arguments: &str) -> Result<(), String> {
    let written = if arguments.trim().is_empty() { "{}" } else { arguments };
    let value =
        serde_json::from_str(written).map_err(|it| format!("they are not valid JSON: {it}"))?;
    Schema::compile(parameters)?.check(&value)
}
