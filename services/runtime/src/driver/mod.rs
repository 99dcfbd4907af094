//! The I/O around the [machine](crate::machine): commit its events, then start its effects.

mod child;
mod commit;
mod load;
mod start;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use reins_fair::{Flow, scheduled};
use reins_proto::time;
use tokio::sync::{Semaphore, watch};
use tokio::task::{AbortHandle, JoinError, JoinSet};
use tonic::Status;
use tracing::{Instrument, Span};

use self::child::{Halt, Parent};
pub use self::load::{MAX_WIDTH, Tree};
use crate::agent::Agent;
use crate::effects::{Effects, Task};
use crate::event_bus::Publisher;
use crate::machine::{Effect, EffectId, Input, Machine};
use crate::runtime::Runtime;

/// Why a driver has let go of its run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exit {
    Ended,
    /// It waits for a person.
    Paused,
    /// This replica is shutting down, or the run is behind an earlier turn.
    HandedOver,
    /// The run is no longer this replica's.
    Lost,
}

pub struct Driver {
    pub machine: Machine,
    pub effects: Arc<Effects>,
    pub publisher: Publisher,
    pub span: Span,
    /// The agent that `effects` works for.
    agent: Arc<Agent>,
    runtime: Arc<Runtime>,
    tree: Arc<Tree>,
    /// Changes when someone else has written to one of the tree's journals.
    signals: watch::Receiver<i64>,
    parent: Parent,
    children: watch::Sender<Option<Halt>>,
    /// The run lends its own slot to one child at a time, so a tree can always go on.
    own_slot: Arc<Semaphore>,
    /// Why its agent or a model no longer loads, which ends the run.
    load_error: Option<Status>,
    tasks: JoinSet<Option<Input>>,
    running: HashMap<EffectId, AbortHandle>,
}

impl Driver {
    /// Drives the run until it has nothing left to do here.
    pub async fn drive(&mut self, first: Input) -> Exit {
        let span = self.span.clone();
        let exit = self.work(first).instrument(span).await.unwrap_or_else(|status| {
            // The worker notices a run that nobody drives, and has it taken over.
            let run_id = &self.machine.metadata.id;
            tracing::warn!(run_id, cause = status.message(), "gave a run up");
            self.runtime.unreadable.note(self.machine.metadata.root_id(), &status);
            self.tree.lost.cancel();
            Exit::Lost
        });
        self.tasks.abort_all();
        exit
    }

    async fn work(&mut self, first: Input) -> Result<Exit, Status> {
        let runtime = self.runtime.clone();
        let Some((first, mut crash_loop_permit)) = self.await_start(&runtime, first).await? else {
            return Ok(Exit::HandedOver);
        };
        let mut inputs = Vec::from_iter(self.load_error.take().map(|it| Input::Failed(it.into())));
        inputs.push(first);
        if self.tree.rewinds > self.machine.state.calls.rewinds {
            inputs.push(Input::Rewound(self.tree.rewinds));
        }
        loop {
            if let Some(halt) = self.parent.take_new_halt() {
                inputs.insert(0, halt.into());
            }
            self.commit(inputs).await?;
            if !Arc::ptr_eq(&self.agent, &self.machine.agent) {
                self.effects = load::equip(&runtime, &self.tree, &self.machine)?;
                self.agent = self.machine.agent.clone();
            }

            let (state, mut wanted) = (&self.machine.state, self.machine.effects());
            if wanted.is_empty() {
                return Ok(if state.lifecycle.ended().is_some() {
                    Exit::Ended
                } else {
                    Exit::Paused
                });
            }
            if state.lifecycle.crashes == 0 || !state.calls.may_have_crashed_owner() {
                drop(crash_loop_permit.take());
            }
            if self.machine.stop().is_some() {
                self.halt_children();
            }
            let is_draining = runtime.shutdown.is_cancelled();
            if is_draining {
                // All else is safe to repeat elsewhere, but a write must be seen to its end.
                wanted.retain(|id| match id {
                    EffectId::RunChild(_) => self.running.contains_key(id),
                    _ => matches!(id, EffectId::Send(_)),
                });
                if wanted.is_empty() {
                    return Ok(Exit::HandedOver);
                }
            }
            self.reconcile(&wanted);
            inputs = self.wait(is_draining).await?;
        }
    }

    /// Starts the effects that are `wanted`, and stops all others.
    fn reconcile(&mut self, wanted: &[EffectId]) {
        let unwanted = self.running.extract_if(|id, _| !wanted.contains(id));
        unwanted.for_each(|(_, task)| task.abort());
        for id in wanted {
            if !self.running.contains_key(id) {
                let task = self.perform(self.machine.effect(*id)).in_current_span();
                self.running.insert(*id, self.tasks.spawn(scheduled(Flow::current(), task)));
            }
        }
    }

    fn perform(&self, effect: Effect) -> Task {
        let effects = self.effects.clone();
        match effect {
            Effect::FindHolder(turn) => effects.find_holder(turn),
            Effect::ResolveTools(effect) => effects.resolve_tools(effect),
            Effect::AssembleContext(effect) => effects.assemble_context(effect),
            Effect::CallModel(effect) => effects.call_model(effect),
            Effect::Attempt(effect) => effects.attempt(effect),
            Effect::Send(effect) => effects.send(effect),
            Effect::Settle(effect) => effects.settle(effect),
            Effect::RunChild(effect) => self.run_child(effect),
        }
    }

    /// Waits until something happens, and returns all that has.
    async fn wait(&mut self, is_draining: bool) -> Result<Vec<Input>, Status> {
        let until_tick = self.machine.next_tick().map(|at| (at - time::now()).max(0) as u64);
        let tick = tokio::time::sleep(Duration::from_millis(until_tick.unwrap_or(u32::MAX.into())));
        let mut done = tokio::select! {
            biased;
            done = self.tasks.join_next_with_id() => done,
            Ok(()) = self.signals.changed() => return self.catch_up().await,
            Some(()) = self.parent.halted() => None,
            () = self.runtime.shutdown.cancelled(), if !is_draining => None,
            () = tick => None,
        };

        let mut inputs = Vec::new();
        while let Some(joined) = done {
            match joined.map_err(JoinError::try_into_panic) {
                // An effect that was aborted too late is no longer in `running`, and is ignored.
                Ok((id, input)) => {
                    let is_wanted = self.running.extract_if(|_, task| task.id() == id).count() > 0;
                    if is_wanted {
                        inputs.extend(input);
                    }
                }
                Err(Ok(panic)) => std::panic::resume_unwind(panic),
                Err(Err(_aborted)) => {}
            }
            done = self.tasks.try_join_next_with_id();
        }
        if inputs.is_empty() {
            inputs.push(Input::Tick);
        }
        Ok(inputs)
    }
}
