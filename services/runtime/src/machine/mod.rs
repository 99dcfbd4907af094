//! The agent loop, with no I/O and no clock.
//!
//! A [`Machine`] turns an [`Input`] into events, and its [`State`] is nothing but those events
//! folded together. [`Machine::effects`] says what should be under way in that state. The driver
//! commits the events first and starts the effects afterwards, so recovery needs no code of its
//! own: fold the journal, and ask again what should be under way.

mod call;
mod context;
pub mod decision;
mod ending;
pub mod plan;
mod reply;
pub mod result;
mod state;
#[cfg(test)]
mod tests;
mod view;

use std::collections::HashSet;
use std::sync::Arc;

use reins_proto::v1::run_event::Kind;
use reins_proto::v1::{
    CancelRequested, Context, ContextOverflowed, Ending, JournalRewound, ModelReplied,
    ResolveToolsResponse, RunEvent, RunPaused, RunResumed, SummaryWritten, Usage,
};

pub use self::call::{Outcome, Write};
pub use self::context::Window;
pub use self::state::{Call, MAX_CRASHES, Phase, State};
use crate::agent::Agent;
use crate::charter::Charter;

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
    /// The database has gone back in time so often since the run's tree was accepted.
    Rewound(i64),
    /// The earlier turns of the conversation are over.
    TurnCame,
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

/// Work that answers with an [`Input`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Effect {
    ResolveTools,
    AssembleContext,
    CallModel,
    /// Have a call authorised, and perform it if that is safe to repeat.
    Attempt(CallRef),
    /// Send the write whose dispatch has just been committed.
    Send(CallRef),
    /// Drive the child run of the call at this index.
    RunChild(usize),
}

/// A call in one particular phase, so that an answer to an earlier phase is seen to be stale.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CallRef {
    pub index: usize,
    pub since: i64,
}

pub struct Machine {
    pub charter: Arc<Charter>,
    pub agent: Arc<Agent>,
    pub state: State,
    /// The journal only refers to these two, so a new owner fetches them again.
    pub tools: Option<Arc<ResolveToolsResponse>>,
    pub window: Option<Window>,
    /// The dispatches, by call and deadline, that this machine made. It sends no other.
    dispatched: HashSet<(CallRef, i64)>,
    /// The last event before this machine took the run over from an owner that died.
    taken_over_at: i64,
    /// Why the run is stopping, if the journal does not say. A new owner finds that out anew.
    failure: Option<Failure>,
    /// What the last model call consumed, if it failed or was given up. The ending includes it.
    wasted: Usage,
    now: i64,
    recorded: Vec<RunEvent>,
}

impl Machine {
    pub fn new(charter: Arc<Charter>, agent: Arc<Agent>, state: State) -> Self {
        let (tools, window, dispatched, recorded) = Default::default();
        Self {
            charter,
            agent,
            state,
            tools,
            window,
            dispatched,
            taken_over_at: 0,
            failure: None,
            wasted: Usage::default(),
            now: 0,
            recorded,
        }
    }

    /// Takes an input, and returns the events to commit before any effect is started.
    pub fn step(&mut self, input: Input, now: i64) -> Vec<RunEvent> {
        self.now = now;
        if self.state.ended.is_none() {
            self.take(input);
            self.advance();
        }
        std::mem::take(&mut self.recorded)
    }

    /// Replaces a state that ran ahead of the journal with the journal's own.
    pub fn rewind(&mut self, state: State) {
        (self.state, self.window) = (state, None);
    }

    fn take(&mut self, input: Input) {
        match input {
            Input::Woke { taken_over } if self.state.is_running() => {
                self.taken_over_at = if taken_over { self.state.sequence } else { 0 };
                self.record(Kind::RunResumed(RunResumed { taken_over }));
            }
            Input::TurnCame if self.state.queued => self.resume(),
            Input::ParentCancelled if self.state.cancelled_at.is_none() => {
                self.record(Kind::CancelRequested(CancelRequested::default()));
            }
            Input::Rewound(count) => self.record(Kind::JournalRewound(JournalRewound { count })),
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
        if self.state.ended.is_some() {
            return;
        }
        self.review_calls();
        if let Some(stop) = self.stop() {
            self.stop_when_quiet(stop);
        } else if !self.state.queued {
            self.proceed();
        }
        if self.state.ended.is_some() || self.state.queued {
            return;
        }
        self.extend_window();

        match (self.effects().is_empty(), self.state.paused) {
            (true, false) => {
                let pending_calls = self.state.pending_calls();
                self.record(Kind::RunPaused(RunPaused { pending_calls }));
            }
            (false, true) => self.resume(),
            _ => {}
        }
    }

    fn proceed(&mut self) {
        if self.is_single_call() {
            self.proceed_with_single_call();
        } else if self.agent.plan.is_some() {
            self.proceed_with_plan();
        } else if self.state.open_calls().next().is_none() {
            self.check_limits_before_model();
        }
    }

    /// What should be under way. If nothing should, the run is queued, paused or over.
    pub fn effects(&self) -> Vec<Effect> {
        if self.state.ended.is_some() || self.state.queued {
            return Vec::new();
        }
        if self.stop().is_some() {
            return self.calls_to_see_out();
        }

        let calls = self.call_effects();
        let has_open_calls = self.state.open_calls().next().is_some();
        if has_open_calls && (calls.is_empty() || !self.is_model_loop()) {
            calls
        } else if self.tools.is_none() {
            vec![Effect::ResolveTools]
        } else if has_open_calls {
            calls
        } else if self.needs_context() {
            vec![Effect::AssembleContext]
        } else {
            vec![Effect::CallModel]
        }
    }

    /// Whether a call is still as an owner that died left it.
    pub fn inherited(&self, call: &Call) -> bool {
        call.since <= self.taken_over_at
    }

    fn is_single_call(&self) -> bool {
        !self.state.spec.tool.is_empty()
    }

    /// Whether a model chooses the calls, and not the caller or a plan.
    pub fn is_model_loop(&self) -> bool {
        !self.is_single_call() && self.agent.plan.is_none()
    }

    fn resume(&mut self) {
        self.record(Kind::RunResumed(RunResumed { taken_over: false }));
    }

    fn record(&mut self, kind: Kind) {
        self.recorded.push(self.state.record(kind, self.now));
    }
}
