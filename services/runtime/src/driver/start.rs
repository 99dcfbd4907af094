//! What a run may have to wait for before a driver starts on it. Its clock does not run meanwhile.

use std::pin::pin;
use std::time::Duration;

use tokio::sync::SemaphorePermit;
use tokio::time::timeout;
use tonic::Status;

use super::{Driver, child};
use crate::Runtime;
use crate::machine::Input;
use crate::retry::persist;

/// How long a queued run keeps its task. Mostly the turn before is only being handed to memory.
const TURN_PATIENCE: Duration = Duration::from_millis(250);

/// A run's first input and, if it is on probation, its place.
type Start<'a> = (Input, Option<SemaphorePermit<'a>>);

impl Driver {
    /// Gives nothing if the run is to be let go, for whichever replica next finds it due.
    pub(super) async fn await_start<'a>(
        &mut self,
        runtime: &'a Runtime,
        first: Input,
    ) -> Result<Option<Start<'a>>, Status> {
        let state = &self.machine.state;
        if state.cancelled_at.is_some() {
            return Ok(Some((first, None)));
        }
        if state.queued {
            return Ok(self.turn_comes().await?.then_some((Input::TurnCame, None)));
        }

        let is_suspect = state.is_running() && !state.has_working_child();
        let died = matches!(first, Input::Woke { taken_over: true });
        let deaths = if is_suspect { state.crashes + usize::from(died) } else { 0 };
        let mut admission = pin!(runtime.probation.admit(deaths));
        while self.machine.state.cancelled_at.is_none() {
            tokio::select! {
                biased;
                place = &mut admission => return Ok(Some((first, place))),
                Ok(()) = self.signals.changed() => drop(self.catch_up().await?),
                Some(()) = child::halted(&mut self.parent) => break,
                () = runtime.shutdown.cancelled() => return Ok(None),
            }
        }
        Ok(Some((first, None)))
    }

    /// Whether the earlier turns of the conversation are over, or are within a moment.
    async fn turn_comes(&self) -> Result<bool, Status> {
        let (run, runtime) = (&self.run, &self.run.tree.runtime);
        let previous = runtime.hub.topic(&run.charter.previous_id);
        let mut news = previous.subscribe();
        let is_behind = || runtime.journal.is_behind(&run.charter, &run.turn.conversation_id);
        if !persist(is_behind).await? {
            return Ok(true);
        }
        let _ = timeout(TURN_PATIENCE, news.wait_for(|news| news.retired)).await;
        Ok(!persist(is_behind).await?)
    }
}
