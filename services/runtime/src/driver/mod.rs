//! The I/O around the [machine](crate::machine): commit its events, then perform its effects.

mod archive;
mod builtin;
mod child;
mod commit;
mod context;
mod model;
mod rehearsal;
mod run;
mod start;
mod tool;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use reins_proto::time;
use reins_proto::v1::{Ending, Usage};
use tokio::sync::watch;
use tokio::task::{AbortHandle, JoinError, JoinSet};
use tonic::Status;
use tracing::Instrument;

use self::child::{Halt, Parent};
pub use self::model::keys_for;
pub use self::run::{Run, Tree};
use crate::machine::{Effect, Failure, Input, Machine};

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

/// An effect under way. It has no answer if it was handed over.
type Task = BoxFuture<'static, Option<Input>>;

pub struct Driver {
    pub run: Arc<Run>,
    pub machine: Machine,
    signals: watch::Receiver<i64>,
    parent: Parent,
    /// Why its agent or a model no longer loads, which ends the run.
    unfit: Option<Status>,
    tasks: JoinSet<Option<Input>>,
    running: HashMap<Effect, AbortHandle>,
}

impl Driver {
    /// Drives the run until it has nothing left to do here.
    pub async fn drive(&mut self, first: Input) -> Exit {
        let span = self.run.span.clone();
        let exit = self.work(first).instrument(span).await.unwrap_or_else(|status| {
            // The scheduler notices a run that nobody drives, and has it taken over.
            tracing::warn!(run_id = self.run.charter.id, cause = status.message(), "gave a run up");
            self.run.tree.lost.cancel();
            Exit::Lost
        });
        self.tasks.abort_all();
        exit
    }

    async fn work(&mut self, first: Input) -> Result<Exit, Status> {
        let runtime = self.run.tree.runtime.clone();
        let Some((first, mut probation)) = self.await_start(&runtime, first).await? else {
            return Ok(Exit::HandedOver);
        };
        let (mut inputs, mut obeyed) = (vec![first], None);
        if self.run.tree.rewinds > self.machine.state.rewinds {
            inputs.push(Input::Rewound(self.run.tree.rewinds));
        }
        if let Some(cause) = self.unfit.take() {
            inputs.insert(0, Input::Failed(cause.into()));
        }
        loop {
            let halt = self.parent.as_mut().and_then(|parent| *parent.borrow_and_update());
            if let Some(halt) = halt.filter(|halt| obeyed.replace(*halt) != Some(*halt)) {
                inputs.insert(0, halt.into());
            }
            self.commit(inputs).await?;

            let (state, mut effects) = (&self.machine.state, self.machine.effects());
            if effects.is_empty() {
                return Ok(if state.ended.is_some() { Exit::Ended } else { Exit::Paused });
            }
            drop(probation.take_if(|_| state.crashes == 0 || state.has_working_child()));
            if self.machine.stop().is_some() {
                let halt = if state.cancelled_at.is_some() { Halt::Cancel } else { Halt::WindDown };
                self.run.halt_children.send_if_modified(|told| told.replace(halt) != Some(halt));
            }
            let draining = runtime.shutdown.is_cancelled();
            if draining {
                // All else is safe to repeat elsewhere, but a write must be seen to its end.
                effects.retain(|effect| match effect {
                    Effect::RunChild(_) => self.running.contains_key(effect),
                    _ => matches!(effect, Effect::Send(_)),
                });
                if effects.is_empty() {
                    return Ok(Exit::HandedOver);
                }
            }
            self.reconcile(&effects);
            inputs = self.wait(draining).await?;
        }
    }

    /// Makes the effects under way those that should be.
    fn reconcile(&mut self, effects: &[Effect]) {
        let unwanted = self.running.extract_if(|effect, _| !effects.contains(effect));
        unwanted.for_each(|(_, task)| task.abort());
        for effect in effects {
            if !self.running.contains_key(effect) {
                let task = self.perform(*effect).in_current_span();
                self.running.insert(*effect, self.tasks.spawn(task));
            }
        }
    }

    fn perform(&self, effect: Effect) -> Task {
        let (run, machine) = (self.run.clone(), &self.machine);
        match effect {
            Effect::ResolveTools => tool::resolve(run, machine).map(or_failure).boxed(),
            Effect::AssembleContext => context::assemble(run, machine).map(or_failure).boxed(),
            Effect::CallModel => model::reply(run, machine).map(or_failure).boxed(),
            Effect::Attempt(call) => {
                tool::attempt(run, machine, call).map(move |it| Some(Input::Call(call, it))).boxed()
            }
            Effect::Send(call) => {
                tool::send(run, machine, call).map(move |it| Some(Input::Call(call, it))).boxed()
            }
            Effect::RunChild(index) => child::drive(run, machine, index),
        }
    }

    /// Waits until something happens, and returns all that has.
    async fn wait(&mut self, draining: bool) -> Result<Vec<Input>, Status> {
        let until_tick = self.machine.next_tick().map(|at| (at - time::now()).max(0) as u64);
        let tick = tokio::time::sleep(Duration::from_millis(until_tick.unwrap_or(u32::MAX.into())));
        let mut done = tokio::select! {
            biased;
            done = self.tasks.join_next_with_id() => done,
            Ok(()) = self.signals.changed() => return self.catch_up().await,
            Some(()) = child::halted(&mut self.parent) => None,
            () = self.run.tree.runtime.shutdown.cancelled(), if !draining => None,
            () = tick => None,
        };

        let mut inputs = Vec::new();
        while let Some(joined) = done {
            match joined.map_err(JoinError::try_into_panic) {
                // An effect that was aborted too late is no longer in `running`, and is ignored.
                Ok((id, input)) => {
                    let wanted = self.running.extract_if(|_, task| task.id() == id).count() > 0;
                    inputs.extend(input.filter(|_| wanted));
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

fn or_failure(result: Result<Input, Failure>) -> Option<Input> {
    Some(result.unwrap_or_else(Input::Failed))
}

impl Failure {
    fn new(ending: Ending, error: impl Into<String>) -> Self {
        Self { ending, error: error.into(), usage: Usage::default() }
    }
}

/// A refusal that waiting will not cure.
impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        Self::new(Ending::ServiceError, status.message())
    }
}
