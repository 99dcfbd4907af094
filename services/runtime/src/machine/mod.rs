//! The agent loop, with no I/O and no clock.
//!
//! A [`Machine`] turns an [`Input`] into events, and its [`State`] is nothing but those events
//! folded together. [`Machine::effects`] says what should be under way in that state. The driver
//! commits the events first and starts the effects afterwards, so recovery needs no code of its
//! own: fold the journal, and ask again what should be under way.

mod call;
mod canned;
mod client_tools;
mod context;
pub mod effect;
mod ending;
mod handover;
pub mod plan;
mod prompt;
mod reply;
mod request;
pub mod route;
mod settle;
#[cfg(test)]
mod tests;
mod turn;

use std::collections::HashSet;
use std::sync::Arc;

use reins_proto::v1::run_event::Kind;
use reins_proto::v1::{
    CancelRequested, Context, ContextOverflowed, Ending, JournalRewound, MessagesDelivered,
    ModelReplied, ResolveToolsResponse, RunEvent, RunPaused, RunResumed, SummaryWritten, Usage,
};

pub use self::call::Outcome;
use self::canned::Canned;
pub use self::effect::{Effect, EffectId};
use self::prompt::Prompt;
use crate::agent::{Agent, Briefing, Plan, Team};
use crate::metadata::RunMetadata;
use crate::state::{CallRef, State, Status};

/// What the world tells a run.
#[derive(Clone, Debug)]
pub enum Input {
    /// A replica has loaded the run from its journal.
    Woke {
        taken_over: bool,
    },
    /// Time has passed, or someone else has written to the journal.
    Tick,
    ParentCancelled,
    /// How often the database has gone back in time since the run's tree was accepted.
    Rewound(i64),
    /// The earlier turns of the conversation are over.
    TurnCame,
    /// The agent that took the conversation over in an earlier turn, if one did.
    Holder(Option<String>),
    Tools(Arc<ResolveToolsResponse>),
    Context(Context),
    Summary(SummaryWritten),
    Replied(ModelReplied),
    Overflowed(ContextOverflowed),
    /// The run is stopping, and a model call that it gave up had consumed this much.
    Abandoned(Usage),
    /// The loop cannot go on, so the run ends once its writes and children are accounted for.
    Failed(Failure),
    Call(CallRef, Outcome),
}

#[derive(Clone, Debug)]
pub struct Failure {
    pub ending: Ending,
    pub error: String,
    /// What was consumed in vain.
    pub usage: Usage,
}

/// Who chooses a run's calls.
#[derive(Clone)]
enum RunKind {
    /// A model does, step by step.
    Loop,
    /// A planner's answer does, and each call is a child run.
    Plan(Arc<Plan>),
    /// The caller has named one tool.
    SingleCall,
    /// Nobody does: the run only adds a person's reply to its conversation.
    Reply,
}

pub struct Machine {
    pub metadata: Arc<RunMetadata>,
    pub agent: Arc<Agent>,
    pub state: State,
    kind: RunKind,
    briefing: Briefing,
    team: Team,
    knows_holder: bool,
    /// Whether memory or the model is at work on the history, which must not grow meanwhile.
    is_asking: bool,
    /// The journal only refers to the tools and the context, so a new owner fetches them again.
    tools: Option<Arc<ResolveToolsResponse>>,
    prompt: Prompt,
    canned: Canned,
    /// The dispatches, by call and deadline, that this machine made. It sends no other.
    dispatched: HashSet<(CallRef, i64)>,
    /// The last event of the owner before this one, if that died.
    taken_over_at: Option<i64>,
    /// Why the run is stopping, if the journal does not say. A new owner finds that out anew.
    failure: Option<Failure>,
    /// What the last model call consumed, if it failed or was given up. The ending includes it.
    wasted: Usage,
    now: i64,
    recorded: Vec<RunEvent>,
}

impl Machine {
    pub fn new(metadata: Arc<RunMetadata>, agent: Arc<Agent>, state: State) -> Self {
        let kind = match &agent.plan {
            _ if !state.spec.tool.is_empty() => RunKind::SingleCall,
            _ if !state.author.is_empty() => RunKind::Reply,
            Some(plan) => RunKind::Plan(plan.clone()),
            None => RunKind::Loop,
        };
        Self {
            prompt: Prompt::new(&state, agent.limits.result_bytes, &metadata),
            briefing: agent.brief(&metadata).unwrap_or_default().with_request(&state.spec),
            team: Team::new(),
            knows_holder: false,
            is_asking: false,
            canned: canned_results(&metadata),
            metadata,
            agent,
            state,
            kind,
            tools: None,
            dispatched: HashSet::new(),
            taken_over_at: None,
            failure: None,
            wasted: Usage::default(),
            now: 0,
            recorded: Vec::new(),
        }
    }

    /// Takes an input, and returns the events to commit before any effect is started.
    pub fn step(&mut self, input: Input, now: i64) -> Vec<RunEvent> {
        self.now = now;
        self.prompt.follow(&self.state);
        if self.state.lifecycle.ended().is_none() {
            self.take(input);
            self.advance();
            self.canned.follow(&self.state.calls.all);
        }
        std::mem::take(&mut self.recorded)
    }

    /// Replaces a state that ran ahead of the journal with the journal's own.
    pub fn reset(&mut self, state: State) {
        self.prompt = Prompt::new(&state, self.agent.limits.result_bytes, &self.metadata);
        self.canned = canned_results(&self.metadata);
        self.state = state;
        self.follow_agent();
    }

    /// Takes the tools or the context of a past step, and goes no further.
    pub fn restore(&mut self, input: Input) {
        self.take(input);
    }

    fn take(&mut self, input: Input) {
        let is_reply =
            matches!(input, Input::Context(_) | Input::Replied(_) | Input::Overflowed(_));
        self.is_asking &= !is_reply && !self.state.calls.any_open();
        let lifecycle = &self.state.lifecycle;
        match input {
            Input::Woke { taken_over } if lifecycle.status == Status::Running => {
                self.taken_over_at = taken_over.then_some(self.state.sequence);
                self.record(Kind::RunResumed(RunResumed { taken_over }));
            }
            Input::TurnCame if lifecycle.status == Status::Queued => self.resume(),
            Input::ParentCancelled if !lifecycle.is_cancelled() => {
                self.record(Kind::CancelRequested(CancelRequested::default()));
            }
            Input::Rewound(count) => self.record(Kind::JournalRewound(JournalRewound { count })),
            Input::Holder(holder) => self.take_holder(holder),
            Input::Tools(tools) => self.tools = Some(tools),
            Input::Context(context) => self.take_context(context),
            Input::Summary(summary) => self.record(Kind::SummaryWritten(summary)),
            Input::Replied(reply) => self.take_reply(reply),
            Input::Overflowed(overflow) => self.take_overflow(overflow),
            Input::Abandoned(usage) => self.wasted = usage,
            Input::Failed(failure) => {
                if failure.usage.tokens() > 0 {
                    self.wasted = failure.usage;
                }
                self.failure.get_or_insert(failure);
            }
            Input::Call(call, outcome) => self.take_outcome(call, outcome),
            Input::Woke { .. } | Input::Tick | Input::TurnCame | Input::ParentCancelled => {}
        }
    }

    /// Records whatever follows from the state and the time alone.
    fn advance(&mut self) {
        if self.state.lifecycle.ended().is_some() {
            return;
        }
        self.review_calls();
        if let Some(ending) = self.stop() {
            self.stop_when_quiet(ending);
        } else if self.state.lifecycle.is_active() {
            match self.kind.clone() {
                RunKind::Loop => self.proceed_with_loop(),
                RunKind::Reply => self.end(Ending::Answered, self.state.spec.input.clone()),
                RunKind::Plan(plan) => self.proceed_with_plan(&plan),
                RunKind::SingleCall => self.proceed_with_single_call(),
            }
        }

        let effects = self.effects();
        self.is_asking = matches!(effects[..], [EffectId::AssembleContext | EffectId::CallModel]);
        match (&self.state.lifecycle.status, effects.is_empty()) {
            (Status::Running, true) => {
                let pending_calls = self.state.calls.pending().cloned().collect();
                self.record(Kind::RunPaused(RunPaused { pending_calls }));
            }
            (Status::Paused, false) => self.resume(),
            _ => {}
        }
    }

    fn proceed_with_loop(&mut self) {
        self.proceed_with_handover();
        if !self.state.calls.any_open() {
            if !self.is_asking && self.state.context.summary.is_none() {
                self.deliver_messages();
            }
            self.check_limits_before_model();
        }
    }

    fn deliver_messages(&mut self) {
        if !self.state.history.inbox.is_empty() {
            self.record(Kind::MessagesDelivered(MessagesDelivered {}));
        }
    }

    /// What should be under way. If nothing should, the run is queued, paused or over.
    pub fn effects(&self) -> Vec<EffectId> {
        if !self.state.lifecycle.is_active() {
            return Vec::new();
        }
        if self.stop().is_some() {
            return self.calls_to_finish();
        }
        if self.state.calls.any_open() {
            let calls = self.call_effects();
            let lacks_tools = matches!(self.kind, RunKind::Loop) && self.tools.is_none();
            return if lacks_tools && !calls.is_empty() {
                vec![EffectId::ResolveTools]
            } else {
                calls
            };
        }
        if self.needs_holder() {
            vec![EffectId::FindHolder]
        } else if self.tools.is_none() {
            vec![EffectId::ResolveTools]
        } else if self.needs_context() {
            vec![EffectId::AssembleContext]
        } else {
            vec![EffectId::CallModel]
        }
    }

    fn resume(&mut self) {
        self.record(Kind::RunResumed(RunResumed { taken_over: false }));
    }

    fn record(&mut self, kind: Kind) {
        self.recorded.push(self.state.record(kind, self.now));
        self.prompt.follow(&self.state);
    }
}

fn canned_results(metadata: &RunMetadata) -> Canned {
    Canned::new(metadata.rehearsal.as_ref().map_or(&[], |rehearsal| &rehearsal.canned_results))
}

impl Failure {
    pub fn new(ending: Ending, error: impl Into<String>) -> Self {
        Self { ending, error: error.into(), usage: Usage::default() }
    }
}

/// A refusal that waiting will not cure.
impl From<tonic::Status> for Failure {
    fn from(status: tonic::Status) -> Self {
        Self::new(Ending::ServiceError, status.message())
    }
}
