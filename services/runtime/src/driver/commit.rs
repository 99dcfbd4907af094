//! Keeping the machine and the journal in step, with other writers and failing commits in mind.

use reins_mesh::retry::retry_while_unavailable;
use reins_proto::v1::{RunEvent, RunState};
use reins_proto::{time, word};
use reins_telemetry::{genai, trace};
use tonic::{Code, Status};

use super::Driver;
use crate::journal::Commit;
use crate::machine::{EffectId, Input};
use crate::metrics;
use crate::state::State;

impl Driver {
    /// Steps the machine through `inputs`, and returns once the journal has its events.
    pub(super) async fn commit(&mut self, mut inputs: Vec<Input>) -> Result<(), Status> {
        loop {
            let now = time::now();
            if self.machine.is_stopped_by(&inputs, now) {
                let last_input = self.abandon_model_call().await;
                inputs.splice(..0, last_input);
            }
            let step = |input: &Input| self.machine.step(input.clone(), now);
            let events: Vec<_> = inputs.iter().flat_map(step).collect();
            if events.is_empty() || self.append(&events).await? {
                self.announce(events);
                return Ok(());
            }
        }
    }

    /// Stops the model call under way, if there is one, so that the run's ending includes what it
    /// has consumed. It gives the call's own input instead if that has just arrived.
    async fn abandon_model_call(&mut self) -> Option<Input> {
        // These effects run alone.
        let task = (self.running.remove(&EffectId::CallModel))
            .or_else(|| self.running.remove(&EffectId::AssembleContext))?;
        task.abort();
        let mut arrived = None;
        while let Some(joined) = self.tasks.join_next_with_id().await {
            arrived = arrived.or(joined.ok().filter(|(id, _)| *id == task.id()));
        }
        match arrived {
            Some((_, input)) => input,
            None => Some(Input::Abandoned(self.effects.models.abandoned())),
        }
    }

    /// Appends events that the machine has applied. If someone else's came first, it returns false
    /// with the machine set back to the journal.
    pub(super) async fn append(&mut self, events: &[RunEvent]) -> Result<bool, Status> {
        let (tree, metadata) = (&self.tree, &*self.machine.metadata);
        let journal = &self.runtime.journal;
        let commit = Commit { metadata, state: &self.machine.state, events };
        let appended = retry_while_unavailable(|| async {
            match journal.append(commit, &tree.fence).await {
                Err(reins_store::Error::Conflict) => Ok(false),
                other => other.map(|()| true),
            }
        });
        if appended.await? {
            return Ok(true);
        }

        if !retry_while_unavailable(|| journal.holds(metadata.root_id(), &tree.fence)).await? {
            return Err(Status::new(Code::FailedPrecondition, "another replica owns the run now"));
        }
        let stored = retry_while_unavailable(|| journal.events(&metadata.id, 0)).await?;
        // An attempt that seemed to fail may have been committed after all.
        let start = events.first().map_or(0, |event| event.sequence as usize - 1);
        if stored.get(start..start + events.len()) == Some(events) {
            return Ok(true);
        }
        self.machine.reset(State::fold(metadata, &stored));
        self.publisher.advance(self.machine.state.sequence);
        Ok(false)
    }

    /// Reads what someone else has appended.
    pub(super) async fn catch_up(&mut self) -> Result<Vec<Input>, Status> {
        let (journal, state) = (&self.runtime.journal, &mut self.machine.state);
        let events =
            retry_while_unavailable(|| journal.events(&self.machine.metadata.id, state.sequence))
                .await?;
        events.iter().for_each(|event| state.apply(event));
        self.publisher.publish(events);
        Ok(vec![Input::Tick])
    }

    fn announce(&self, events: Vec<RunEvent>) {
        let state = &self.machine.state;
        if let Some(ended) = state.lifecycle.ended()
            && !events.is_empty()
        {
            let (agent, ending) = (state.agents.current.as_str(), word(ended.ending()));
            metrics::RUNS.inc([agent, &word(ended.state()), &ending]);
            metrics::RUN_DURATION.observe([agent], state.lifecycle.elapsed as f64 / 1000.0);
            genai::end_run(&self.span, &ending);
            if ended.state() == RunState::Failed {
                trace::fail(&self.span, &ending, &ended.error);
                tracing::info!(agent, ending, "a run failed");
            }
        }
        self.publisher.publish(events);
    }
}
