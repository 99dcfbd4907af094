//! What a run may have to wait for before a driver starts on it. Its clock does not run meanwhile.

use std::pin::pin;
use std::time::Duration;

use reins_mesh::retry::retry_while_unavailable;
use tokio::sync::SemaphorePermit;
use tokio::time::timeout;
use tonic::Status;

use super::Driver;
use crate::machine::Input;
use crate::runtime::Runtime;
use crate::state::Status as RunStatus;

/// How long a queued run keeps its task. Often the turn before has ended, and is only being stored.
const QUEUE_WAIT: Duration = Duration::from_millis(250);

/// A run's first input and, if it may have crashed a replica, its permit to work.
type Start<'a> = (Input, Option<SemaphorePermit<'a>>);

impl Driver {
    /// Returns `None` if the run is to be let go, for whichever replica next finds it due.
    pub(super) async fn await_start<'a>(
        &mut self,
        runtime: &'a Runtime,
        first: Input,
    ) -> Result<Option<Start<'a>>, Status> {
        let state = &self.machine.state;
        if state.lifecycle.is_cancelled() {
            return Ok(Some((first, None)));
        }
        if state.lifecycle.status == RunStatus::Queued {
            return Ok(self.turn_comes().await?.then_some((Input::TurnCame, None)));
        }

        let is_suspect =
            state.lifecycle.status == RunStatus::Running && state.calls.may_have_crashed_owner();
        let died = matches!(first, Input::Woke { taken_over: true });
        let deaths = if is_suspect { state.lifecycle.crashes + usize::from(died) } else { 0 };
        let mut admission = pin!(runtime.crash_loops.admit(deaths));
        while !self.machine.state.lifecycle.is_cancelled() {
            tokio::select! {
                biased;
                permit = &mut admission => return Ok(Some((first, permit))),
                Ok(()) = self.signals.changed() => drop(self.catch_up().await?),
                Some(()) = self.parent.halted() => break,
                () = runtime.shutdown.cancelled() => return Ok(None),
            }
        }
        Ok(Some((first, None)))
    }

    /// Whether the earlier turns of the conversation are over, or are within a moment.
    async fn turn_comes(&self) -> Result<bool, Status> {
        let (run, runtime) = (&self.machine, &self.runtime);
        let previous = runtime.bus.topic(&run.metadata.previous_id);
        let mut progress = previous.subscribe();
        let is_behind = || runtime.journal.is_behind(&run.metadata.id);
        if !retry_while_unavailable(is_behind).await? {
            return Ok(true);
        }
        let _ = timeout(QUEUE_WAIT, progress.wait_for(|progress| progress.retired)).await;
        Ok(!retry_while_unavailable(is_behind).await?)
    }
}
