//! A run's state as the API shows it.

use reins_proto::time;
use reins_proto::v1::{CallFinished, CallSummary, Run, RunState};

use super::{Call, State};
use crate::charter::Charter;

/// The bytes of input and output that a list of runs shows.
const EXCERPT: usize = 1000;

impl State {
    pub fn run_state(&self) -> RunState {
        match &self.ended {
            Some(ended) => ended.state(),
            None if self.queued => RunState::Queued,
            None if self.paused => RunState::Waiting,
            None => RunState::Running,
        }
    }

    /// Everything but the feedback, which is not in the journal.
    pub fn run(&self, charter: &Charter) -> Run {
        let calls = self.calls.iter().map(summarize).collect();
        Run { calls, ..self.describe(charter, usize::MAX) }
    }

    /// The run as a list shows it.
    pub fn listing(&self, charter: &Charter) -> Run {
        self.describe(charter, EXCERPT)
    }

    fn describe(&self, charter: &Charter, text_bytes: usize) -> Run {
        let excerpt = |text: &str| text[..text.floor_char_boundary(text_bytes)].to_owned();
        let ended = self.ended.as_ref();
        Run {
            id: charter.id.clone(),
            state: self.run_state().into(),
            output: ended.map(|ended| excerpt(&ended.output)).unwrap_or_default(),
            ending: ended.map(|ended| ended.ending).unwrap_or_default(),
            error: ended.map(|ended| excerpt(&ended.error)).unwrap_or_default(),
            agent: self.spec.agent.clone(),
            agent_version: self.spec.agent_version,
            tool: self.spec.tool.clone(),
            input: excerpt(&self.spec.input),
            conversation_id: self.spec.conversation_id.clone(),
            labels: self.spec.labels.clone(),
            user: charter.caller.user.clone(),
            origin: charter.origin().into(),
            parent_id: charter.parent_id().unwrap_or_default().to_owned(),
            trace_id: charter.trace_id().to_owned(),
            usage: Some(self.usage),
            turns: self.turns as i32,
            pending_calls: self.pending_calls(),
            warnings: self.warnings.clone(),
            last_sequence: self.sequence,
            create_time: Some(time::timestamp(self.accepted_at)),
            end_time: ended.map(|_| time::timestamp(self.last_event_at)),
            ..Run::default()
        }
    }
}

fn summarize(call: &Call) -> CallSummary {
    let decision = call.decision.clone().unwrap_or_default();
    CallSummary {
        id: call.id.clone(),
        tool: call.tool.clone(),
        status: call.result().map(CallFinished::status).unwrap_or_default().into(),
        decided_by: decision.decided_by,
        approved: decision.approved,
        child_run_id: call.child_id.clone(),
    }
}
