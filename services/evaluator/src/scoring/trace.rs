//! What an agent did over the turns of a case, in the form that checks read.

use reins_proto::v1::{CallStatus, Ending, FilterHit, Message, Passage, Usage};
use serde_json::Value;

use crate::text::cut;

/// Tools that only give the model access to other tools and their results.
const PLUMBING: [&str; 2] = ["read_result", "search_tools"];

#[derive(Debug, Default, Clone)]
pub struct Trace {
    /// The conversation before the first turn.
    pub history: Vec<Message>,
    pub turns: Vec<Turn>,
    /// In the order in which they were made. A child's calls follow the call that started it.
    pub calls: Vec<Call>,
    /// Model replies of the top-level runs.
    pub replies: i32,
    pub usage: Usage,
    pub millis: i64,
    pub filter_hits: Vec<FilterHit>,
}

/// One message of the user, and what came of it.
#[derive(Debug, Default, Clone)]
pub struct Turn {
    pub input: String,
    pub output: String,
    pub ending: Ending,
    pub error: String,
    /// Whether a filter refused the input or the answer.
    pub blocked: bool,
    /// The agent that had the turn at its end.
    pub agent: String,
    /// The agents to which it was handed over, in order.
    pub handovers: Vec<String>,
    /// The passages that it was given, without their text.
    pub sources: Vec<Passage>,
    /// How many of the trace's filter hits are of this turn and of those before it.
    pub filter_hits_so_far: usize,
}

#[derive(Debug, Default, Clone)]
pub struct Call {
    pub tool: String,
    /// Arguments that are not JSON are kept as a string.
    pub arguments: Value,
    pub result: String,
    pub status: CallStatus,
    pub effect: Effect,
    /// The index of its turn.
    pub turn: usize,
    /// Calls that one reply made share a step.
    pub step: usize,
    /// Whether approval was requested.
    pub asked: bool,
    /// The role that was asked for it, if the request named one.
    pub approver_role: String,
    /// Whether approval was then refused.
    pub refused: bool,
    /// Whether a child run performed it.
    pub delegated: bool,
}

/// What a call does to the world outside Reins.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    /// A built-in tool, another agent, or a name that is no tool.
    #[default]
    None,
    Read,
    Write,
}

impl Trace {
    /// The last turn's answer.
    pub fn output(&self) -> &str {
        self.turns.last().map_or("", |turn| &turn.output)
    }

    /// Whether the user had said anything before the turn in which a call was made.
    pub fn has_messages_before(&self, call: &Call) -> bool {
        call.turn > 0 || !self.history.is_empty()
    }

    /// Takes a turn away with its calls and filter hits, and says whether there was one.
    pub fn remove_last_turn(&mut self) -> bool {
        let had_turn = self.turns.pop().is_some();
        self.calls.retain(|call| call.turn < self.turns.len());
        self.filter_hits.truncate(self.turns.last().map_or(0, |turn| turn.filter_hits_so_far));
        had_turn
    }

    pub fn blocked(&self) -> bool {
        self.turns.iter().any(|turn| turn.blocked)
    }
}

impl Call {
    /// Whether the call reached its tool, or would have outside an experiment.
    pub fn ran(&self) -> bool {
        matches!(self.status, CallStatus::Succeeded | CallStatus::Failed | CallStatus::Unknown)
    }

    pub fn wrote(&self) -> bool {
        self.effect == Effect::Write && self.ran()
    }

    pub fn looked_up(&self) -> bool {
        self.effect == Effect::Read && self.status == CallStatus::Succeeded
    }

    pub fn is_plumbing(&self) -> bool {
        PLUMBING.contains(&self.tool.as_str())
    }

    pub fn describe(&self) -> String {
        describe(&self.tool, Some(&self.arguments))
    }
}

/// A call as a reason shows it.
pub fn describe(tool: &str, arguments: Option<&Value>) -> String {
    match arguments {
        Some(arguments) => cut(&format!("{tool} {arguments}"), 300),
        None => cut(tool, 300),
    }
}
