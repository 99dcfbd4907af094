//! A run's state as the API shows it.

use std::time::Duration;

use reins_proto::time;
use reins_proto::v1::{CallState, CallSummary, Run, RunState};

use super::{Call, State, Status};
use crate::metadata::RunMetadata;

/// The bytes of input and output that a list of runs shows.
const EXCERPT: usize = 1000;

impl State {
    pub fn run_state(&self) -> RunState {
        match &self.lifecycle.status {
            Status::Queued => RunState::Queued,
            Status::Running => RunState::Running,
            Status::Paused => RunState::Waiting,
            Status::Ended(ended) => ended.state(),
        }
    }

    /// The name of the run's agent or, for a single call, of its tool.
    pub fn subject(&self) -> &str {
        if self.spec.tool.is_empty() { &self.agents.current } else { &self.spec.tool }
    }

    /// The conversation that the run is a turn of, or whose deferred call it is.
    pub fn conversation_id<'a>(&'a self, metadata: &'a RunMetadata) -> &'a str {
        metadata.deferral.as_ref().map_or(&self.spec.conversation_id, |it| &it.conversation_id)
    }

    /// Everything but the feedback, which is not in the journal.
    pub fn run(&self, metadata: &RunMetadata) -> Run {
        let calls = self.calls.all.iter().map(|call| self.summarize(call, metadata)).collect();
        Run {
            calls,
            sources: self.sources.clone(),
            variables: self.spec.variables.clone(),
            attachments: self.spec.attachments.clone(),
            ..self.describe(metadata, usize::MAX)
        }
    }

    pub fn summarize(&self, call: &Call, metadata: &RunMetadata) -> CallSummary {
        let mut summary = call.summary();
        // To cancel a deferred call's run is how its user withdraws it.
        if metadata.deferral.is_some() && summary.state() == CallState::Unanswered {
            summary.set_state(CallState::Withdrawn);
        }
        summary
    }

    /// The run as a list shows it.
    pub fn listing(&self, metadata: &RunMetadata) -> Run {
        self.describe(metadata, EXCERPT)
    }

    fn describe(&self, metadata: &RunMetadata, text_bytes: usize) -> Run {
        let excerpt = |text: &str| text[..text.floor_char_boundary(text_bytes)].to_owned();
        let ended = self.lifecycle.ended();
        let source = metadata
            .fork
            .as_ref()
            .map(|it| &it.run_id)
            .filter(|id| !id.is_empty())
            .or(metadata.deferral.as_ref().map(|it| &it.run_id));
        Run {
            id: metadata.id.clone(),
            state: self.run_state().into(),
            output: ended.map(|ended| excerpt(&ended.output)).unwrap_or_default(),
            ending: ended.map(|ended| ended.ending).unwrap_or_default(),
            error: ended.map(|ended| excerpt(&ended.error)).unwrap_or_default(),
            agent: self.agents.current.clone(),
            agent_version: self.agents.version,
            earlier_agents: self.agents.earlier.clone(),
            release: metadata.release.clone(),
            branch: self.spec.branch.clone(),
            source_run_id: match source {
                Some(id) if metadata.parent_id().is_none() => id.clone(),
                _ => String::new(),
            },
            aside: metadata.fork.as_ref().is_some_and(|fork| fork.is_aside),
            tool: self.spec.tool.clone(),
            input: excerpt(&self.spec.input),
            conversation_id: self.conversation_id(metadata).to_owned(),
            labels: self.spec.labels.clone(),
            user: metadata.caller.user.clone(),
            origin: metadata.origin().into(),
            parent_id: metadata.parent_id().unwrap_or_default().to_owned(),
            trace_id: metadata.trace_id().to_owned(),
            usage: Some(self.usage),
            turns: self.history.steps as i32,
            pending_calls: self.calls.pending().cloned().collect(),
            warnings: self.warnings.clone(),
            last_sequence: self.sequence,
            create_time: Some(time::timestamp(self.lifecycle.accepted_at)),
            end_time: ended.map(|_| time::timestamp(self.lifecycle.last_event_at)),
            running_time: time::duration_field(Duration::from_millis(
                self.lifecycle.elapsed as u64,
            )),
            ..Run::default()
        }
    }
}
