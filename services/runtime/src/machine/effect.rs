//! The work that a run asks for. Each effect carries all that is needed to perform it, and answers
//! with an [`Input`](super::Input).

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use reins_models::{Content, Message};
use reins_proto::v1::{
    AppendTurnRequest, AssembleContextRequest, CallFinished, Invocation, ResolveToolsRequest,
    RunSpec, Sampling, ToolOffer, ToolResult, Turn,
};

use super::route::Route;
use crate::agent::Plan;
use crate::metadata::RunMetadata;
use crate::state::CallRef;

/// Names an effect, so that the driver can tell which ones it has started.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum EffectId {
    FindHolder,
    ResolveTools,
    AssembleContext,
    CallModel,
    Attempt(CallRef),
    Send(CallRef),
    Settle(CallRef),
    /// For the call at this index.
    RunChild(usize),
}

#[expect(clippy::large_enum_variant, reason = "an effect is performed as soon as it is made")]
pub enum Effect {
    /// Ask memory which agent has the turn's conversation.
    FindHolder(Turn),
    ResolveTools(ResolveTools),
    AssembleContext(AssembleContext),
    CallModel(CallModel),
    Attempt(Attempt),
    Send(SendWrite),
    Settle(SettleWrite),
    RunChild(RunChild),
}

/// Ask the registry which tools the model is offered.
pub struct ResolveTools {
    pub request: ResolveToolsRequest,
    /// Whether discovery is to start from the tools that it chose in the turn before.
    pub follows_last_turn: bool,
}

/// Ask memory for the context. The request lacks only the size of the models' window.
pub struct AssembleContext {
    pub request: AssembleContextRequest,
    /// The facts that an experiment's scratch memory must be given first.
    pub seed: Vec<String>,
    /// The state that its conversation must be given first.
    pub state: HashMap<String, String>,
    /// The messages that the caller has brought, which join the conversation first.
    pub history: Option<AppendTurnRequest>,
}

/// Ask the model for its next reply.
pub struct CallModel {
    pub instructions: Content,
    pub messages: Arc<Vec<Message>>,
    pub tools: Vec<ToolOffer>,
    pub conversation_id: String,
    pub streams_reasoning: bool,
    pub sampling: Sampling,
    /// What to reserve of the budget for the prompt.
    pub prompt_tokens: i64,
    /// When the run's time is up.
    pub deadline: i64,
    pub step: i32,
    /// The event that the reply's text follows in a stream, and the number of its first attempt.
    pub after: i64,
    pub first_attempt: i32,
}

/// A call, as the registry is told of it.
pub struct CallRequest {
    pub at: CallRef,
    pub invocation: Invocation,
    pub idempotency_key: String,
}

/// Have a call authorised, and perform it if that is safe to repeat.
pub struct Attempt {
    pub call: CallRequest,
    /// Its route if it is authorised, where that is known in advance.
    pub expected_route: Option<Route>,
    pub canned: Option<ToolResult>,
    /// Whether the call may wait for its approval as a run of its own.
    pub may_defer: bool,
    pub for_builtins: BuiltinInputs,
}

/// What the built-in tools need to know of the run.
pub struct BuiltinInputs {
    /// The answer, if the call reads on in a result that was cut.
    pub next_piece: Option<CallFinished>,
    /// How much of a result the model is shown at once.
    pub result_bytes: usize,
    /// The ids of the passages that the current context has recalled.
    pub shown_passages: Vec<String>,
}

/// Send the write whose dispatch has just been committed.
pub struct SendWrite {
    pub call: CallRequest,
    pub deadline: i64,
    pub timeout: Duration,
    pub earlier_sends: u32,
}

/// Wait until a read can say what became of a write in doubt, and make that read.
pub struct SettleWrite {
    pub call: CallRequest,
    /// Those of the write's last dispatch.
    pub deadline: i64,
    pub timeout: Duration,
    pub grace: Duration,
    pub earlier_reads: u32,
}

/// Drive the child run that performs a call, and start it first if it does not exist.
pub struct RunChild {
    pub at: CallRef,
    pub metadata: RunMetadata,
    pub spec: RunSpec,
    /// Set if the child's answer is to be the subtasks of this plan.
    pub plans_for: Option<Arc<Plan>>,
    /// Whether the child is still as an owner that died left it.
    pub taken_over: bool,
}
