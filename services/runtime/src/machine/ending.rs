//! How a run stops, and when it next needs to look at the clock.

use reins_proto::v1::run_event::Kind;
use reins_proto::v1::{CallStatus, Ending, PendingKind, RunEnded, RunState};

use super::{EffectId, Input, Machine, RunKind};
use crate::state::wait::expiry;
use crate::state::{Call, MAX_CRASHES, Phase, Status};

/// Milliseconds that a cancelled run waits for its writes, to record what became of them.
const WRITE_GRACE: i64 = 2000;

impl Machine {
    /// Why the run must end without finishing its work, if it must.
    pub fn stop(&self) -> Option<Ending> {
        self.stop_at(self.now)
    }

    /// Whether the run will be stopping once it has taken `inputs` at the time `now`.
    pub fn is_stopped_by(&self, inputs: &[Input], now: i64) -> bool {
        let stops = |input: &Input| matches!(input, Input::ParentCancelled | Input::Failed(_));
        self.stop_at(now).is_some() || inputs.iter().any(stops)
    }

    fn stop_at(&self, now: i64) -> Option<Ending> {
        let state = &self.state;
        let is_out_of_time = self.time_limit().is_some_and(|limit| limit <= now)
            || state.lifecycle.elapsed >= self.agent.limits.time.as_millis() as i64;
        if state.lifecycle.is_cancelled() {
            Some(Ending::Cancelled)
        } else if state.lifecycle.crashes >= MAX_CRASHES {
            Some(Ending::CrashLoop)
        } else if let Some(failure) = &self.failure {
            Some(failure.ending)
        } else {
            is_out_of_time.then_some(Ending::TimeLimit)
        }
    }

    /// When the run should get a `Tick`, if nothing else happens.
    pub fn next_tick(&self) -> Option<i64> {
        let state = &self.state;
        let pending = state.calls.pending();
        let grace = state.lifecycle.cancelled_at.map(|at| at + WRITE_GRACE);
        let times = pending.filter_map(expiry).chain(self.time_limit()).chain(grace);
        times.filter(|at| *at > self.now).min()
    }

    pub(super) fn time_limit(&self) -> Option<i64> {
        let left = self.agent.limits.time.as_millis() as i64 - self.state.lifecycle.elapsed;
        let lifecycle = &self.state.lifecycle;
        (lifecycle.status == Status::Running && !self.state.calls.only_settles())
            .then_some(lifecycle.last_event_at + left)
    }

    /// What a stopping run still waits for: its children, and the outcomes of its writes.
    pub(super) fn calls_to_finish(&self) -> Vec<EffectId> {
        let awaits_writes =
            self.state.lifecycle.cancelled_at.is_none_or(|at| self.now < at + WRITE_GRACE);
        let effects = self.state.calls.open().filter_map(|(at, call)| match call.phase {
            Phase::Dispatched { .. } if awaits_writes => Some(EffectId::Send(at)),
            Phase::Settling { .. } if !self.state.lifecycle.is_cancelled() => {
                Some(EffectId::Settle(at))
            }
            Phase::Child { .. } if !self.is_held_by(call) => Some(EffectId::RunChild(at.index)),
            _ => None,
        });
        effects.collect()
    }

    /// Whether the call keeps the run from ending, because its write or a child's has an unknown
    /// outcome. Only a person changes that, by saying what happened or by cancelling.
    fn is_held_by(&self, call: &Call) -> bool {
        !self.state.lifecycle.is_cancelled()
            && call.pending().iter().any(|pending| pending.kind() == PendingKind::UnknownOutcome)
    }

    pub(super) fn stop_when_quiet(&mut self, ending: Ending) {
        let is_held = self.state.calls.open().any(|(_, call)| self.is_held_by(call));
        if is_held || !self.calls_to_finish().is_empty() {
            return;
        }
        let error = match ending {
            _ if let Some(failure) = &self.failure
                && failure.ending == ending =>
            {
                failure.error.clone()
            }
            Ending::Cancelled => "the run was cancelled".to_owned(),
            Ending::CrashLoop => format!(
                "{MAX_CRASHES} runtime replicas in a row died while they had this run; see their logs"
            ),
            _ => format!(
                "no answer after {}{}; raise `limits.timeout`",
                humantime::format_duration(self.agent.limits.time),
                self.waiting_for().map(|what| format!(", waiting for {what}")).unwrap_or_default(),
            ),
        };
        self.end(ending, error);
    }

    fn waiting_for(&self) -> Option<String> {
        match self.state.calls.open().next() {
            Some((_, call)) => Some(format!("`{}`", call.tool)),
            None if !matches!(self.kind, RunKind::Loop) => None,
            None if self.tools.is_none() => Some("the tool registry".into()),
            None if self.needs_context() => Some("the memory service".into()),
            // If a write or a child has only just finished, the time ran out on that.
            None => (self.state.lifecycle.last_event_at < self.now).then(|| "the model".into()),
        }
    }

    /// Ends the run with `text` as its answer or its error.
    pub(super) fn end(&mut self, ending: Ending, text: String) {
        for at in self.state.calls.open().map(|(at, _)| at).collect::<Vec<_>>() {
            let call = &self.state.calls.all[at.index];
            if call.is_in_flight() {
                self.close_as_unknown(at.index, "the run ended first");
            } else {
                let output = "The run ended before the call finished.";
                self.close(at.index, CallStatus::Cancelled, output.into());
            }
        }
        self.deliver_messages();
        let mut usage = self.wasted;
        usage += self.state.usage;
        let (state, output, error) = match ending {
            Ending::Answered => (RunState::Succeeded, text, String::new()),
            Ending::Cancelled => (RunState::Cancelled, String::new(), text),
            _ => (RunState::Failed, String::new(), text),
        };
        self.record(Kind::RunEnded(RunEnded {
            state: state.into(),
            ending: ending.into(),
            output,
            error,
            usage: Some(usage),
        }));
    }
}
