//! Which agent has the run, and which had it before.

use reins_proto::v1::run_event::Kind;

#[derive(Clone, Debug, Default)]
pub struct Agents {
    pub current: String,
    pub version: i64,
    /// The agent that the turn was addressed to.
    pub addressed: String,
    /// The agents that had the run before, oldest first.
    pub earlier: Vec<String>,
    /// Those of them that had it for a step, and so may not have it again.
    pub finished: Vec<String>,
    /// Whether it is too late for the conversation's holder to take the turn at its start.
    pub is_settled: bool,
}

impl Agents {
    pub(super) fn apply(&mut self, kind: &Kind) {
        match kind {
            Kind::RunAccepted(accepted) => {
                let Some(spec) = &accepted.spec else { return };
                self.current.clone_from(&spec.agent);
                self.addressed.clone_from(&spec.agent);
                self.version = spec.agent_version;
            }
            Kind::Forked(forked) => {
                self.addressed.clone_from(&forked.addressed_agent);
                self.is_settled = true;
            }
            Kind::HandedOver(handover) => {
                let former = std::mem::replace(&mut self.current, handover.agent.clone());
                self.finished.extend((!handover.resumed).then(|| former.clone()));
                self.earlier.push(former);
                self.version = handover.agent_version;
                self.is_settled = true;
            }
            Kind::ToolsResolved(_) => self.is_settled = true,
            _ => {}
        }
    }
}
