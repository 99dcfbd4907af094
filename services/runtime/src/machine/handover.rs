//! Handover: another agent goes on with the run, and keeps the conversation on later turns.
//!
//! Only the instructions, models, tools and limits change. The caller stays, and so does whatever
//! the run has consumed or has read that is not trusted.

use std::sync::Arc;

use reins_proto::v1::run_event::Kind;
use reins_proto::v1::{CallStatus, Ending, HandedOver, ToolOffer};

use super::prompt::Prompt;
use super::{Failure, Machine};
use crate::agent::Team;
use crate::text::{digest, is_plain_name};

const TOOL_PREFIX: &str = "transfer_to_";

impl Machine {
    /// Gives a top-level run the agents that it can be handed over to.
    pub fn with_team(mut self, mut team: Team) -> Self {
        if !team.is_empty() && self.metadata.parent_id().is_none() {
            // The run may be pinned to an earlier version of its first agent.
            let spec = &self.state.spec;
            team.insert(spec.agent.clone(), (self.agent.clone(), spec.agent_version));
            self.team = team;
            self.follow_agent();
        }
        self
    }

    /// Takes on the agent that the state names.
    pub(super) fn follow_agent(&mut self) {
        if let Some((agent, _)) = self.team.get(&self.state.agents.current)
            && !Arc::ptr_eq(agent, &self.agent)
        {
            self.agent = agent.clone();
            self.briefing =
                agent.brief(&self.metadata).unwrap_or_default().with_request(&self.state.spec);
            self.prompt = Prompt::new(&self.state, agent.limits.result_bytes, &self.metadata);
            self.tools = None;
        }
    }

    /// Whether memory has yet to say which agent has the conversation.
    pub(super) fn needs_holder(&self) -> bool {
        let id = &self.state.spec.conversation_id;
        let may_have_one = !self.team.is_empty() && !id.is_empty() && *id != self.metadata.id;
        may_have_one && !self.knows_holder && !self.state.agents.is_settled
    }

    /// A holder that can no longer be reached from the addressed agent has lost the conversation.
    pub(super) fn take_holder(&mut self, holder: Option<String>) {
        self.knows_holder = true;
        let agents = &self.state.agents;
        let is_other = |name: &String| *name != agents.current && self.team.contains_key(name);
        if let Some(name) = holder.filter(|name| !agents.is_settled && is_other(name)) {
            match self.check_variables_of(&name) {
                Ok(()) => self.hand_over(name, true),
                Err(problem) => self.failure = Some(Failure::new(Ending::CallFailed, problem)),
            }
        }
    }

    /// The agent that a tool hands the conversation over to, if it is such a tool.
    pub(super) fn handoff(&self, tool: &str) -> Option<&String> {
        let handoffs = tool.starts_with(TOOL_PREFIX).then(|| self.handoffs());
        handoffs?.find(|name| tool_name(name) == tool)
    }

    fn handoffs(&self) -> impl Iterator<Item = &String> {
        let is_open =
            |name: &&String| self.team.contains_key(*name) && !self.state.spec.without_tools;
        self.agent.spec.handoffs.iter().filter(is_open)
    }

    /// An agent that has handed this run over is not offered again, so handovers cannot loop.
    pub(super) fn handoff_offers(&self) -> impl Iterator<Item = ToolOffer> {
        let open = self.handoffs().filter(|name| !self.state.agents.finished.contains(name));
        open.map(|name| {
            let about = &self.team[name].0.spec.description;
            let description = format!("Hand this conversation over to the agent `{name}`, who goes on in your place. {about}");
            let parameters = r#"{"type":"object","properties":{}}"#.into();
            ToolOffer { name: tool_name(name), description: description.trim_end().into(), parameters }
        })
    }

    /// Performs the step's first handover, once its other calls are done with the present agent.
    pub(super) fn proceed_with_handover(&mut self) {
        if self.team.is_empty() {
            return;
        }
        let calls = self
            .state
            .calls
            .open()
            .map(|(at, call)| Some((at.index, self.handoff(&call.tool)?.clone())));
        let Some(handoffs) = calls.collect::<Option<Vec<_>>>() else { return };
        let mut chosen = None;
        for (index, name) in handoffs {
            let verdict = match &chosen {
                Some(first) => Err(format!("the conversation goes to `{first}` already")),
                None if self.state.agents.finished.contains(&name) => Err(format!(
                    "`{name}` has had the conversation in this turn; answer the user yourself"
                )),
                None => self.check_variables_of(&name),
            };
            match verdict {
                Ok(()) => {
                    let output = format!(
                        "The agent `{name}` has the conversation now, and goes on from here."
                    );
                    self.close(index, CallStatus::Succeeded, output);
                    chosen = Some(name);
                }
                Err(problem) => {
                    self.close(index, CallStatus::Denied, format!("Not handed over: {problem}."))
                }
            }
        }
        if let Some(name) = chosen {
            self.hand_over(name, false);
        }
    }

    fn check_variables_of(&self, name: &str) -> Result<(), String> {
        let briefing = self.team[name].0.brief(&self.metadata);
        briefing
            .map(drop)
            .map_err(|problem| format!("the agent `{name}` cannot take these variables: {problem}"))
    }

    fn hand_over(&mut self, agent: String, resumed: bool) {
        let agent_version = self.team[&agent].1;
        self.record(Kind::HandedOver(HandedOver { agent, agent_version, resumed }));
        self.follow_agent();
    }
}

/// A name that every model API accepts. An agent's own name may be in any script.
fn tool_name(agent: &str) -> String {
    let name = format!("{TOOL_PREFIX}{agent}");
    match is_plain_name(&name) {
        true => name,
        false => format!("{TOOL_PREFIX}{}", hex::encode(&digest(agent)[..6])),
    }
}
