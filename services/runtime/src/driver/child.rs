//! Child runs. Each has a journal and a driver of its own, under its top-level run's fence.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures::future::Either;
use futures::{FutureExt, TryFutureExt};
use reins_mesh::retry::retry_while_unavailable;
use reins_proto::v1::run_event::Kind;
use reins_proto::v1::{CallFinished, CallStatus, Ending, RunAccepted, RunState};
use reins_proto::{time, word};
use reins_telemetry::trace;
use tokio::sync::watch;
use tonic::{Code, Status};

use super::{Driver, Exit, Tree};
use crate::definitions;
use crate::effects::Task;
use crate::machine::effect::RunChild;
use crate::machine::{Failure, Input, Machine, Outcome, plan};
use crate::metadata::RunMetadata;
use crate::runtime::Runtime;
use crate::state::State;

/// The most runs in one tree. Each agent's own limits would multiply with every level.
const MAX_TREE: usize = 1000;

/// What a run that is stopping tells its children.
#[derive(Clone, Copy, PartialEq)]
pub enum Halt {
    /// Begin nothing, but see each write to its end, and to a person if its outcome is lost.
    WindDown,
    Cancel,
}

/// How a child hears that. A top-level run has no parent, and never does.
#[derive(Default)]
pub struct Parent {
    halts: Option<watch::Receiver<Option<Halt>>>,
    obeyed: Option<Halt>,
}

impl Parent {
    /// Waits for a halt that has not been read.
    pub(super) async fn halted(&mut self) -> Option<()> {
        self.halts.as_mut()?.changed().await.ok()
    }

    /// The parent's halt, unless it has been taken before.
    pub(super) fn take_new_halt(&mut self) -> Option<Halt> {
        let halt = *self.halts.as_mut()?.borrow_and_update();
        if halt == self.obeyed {
            return None;
        }
        self.obeyed = halt;
        halt
    }
}

impl From<Halt> for Input {
    fn from(halt: Halt) -> Self {
        match halt {
            Halt::WindDown => Self::Failed(Failure::new(Ending::Cancelled, "its parent stopped")),
            Halt::Cancel => Self::ParentCancelled,
        }
    }
}

impl Driver {
    pub(super) fn halt_children(&self) {
        let is_cancelled = self.machine.state.lifecycle.is_cancelled();
        let halt = Some(if is_cancelled { Halt::Cancel } else { Halt::WindDown });
        if *self.children.borrow() != halt {
            self.children.send_replace(halt);
        }
    }

    pub(super) fn run_child(&self, mut effect: RunChild) -> Task {
        effect.metadata.traceparent = trace::of(&self.span).to_string();
        let (runtime, tree, at) = (self.runtime.clone(), self.tree.clone(), effect.at);
        let mut halts = self.children.subscribe();
        if halts.borrow().is_some() {
            halts.mark_changed();
        }
        let own_slot = self.own_slot.clone();
        async move {
            let root_id = effect.metadata.root_id().to_owned();
            let start = async {
                let stored = find_or_count(&runtime, &tree, &effect.metadata).await?;
                let extra_slot = async {
                    (
                        tree.width.acquire().await,
                        runtime.admission.wait_for_slot(&effect.metadata.caller).await,
                    )
                };
                let slot = tokio::select! {
                    biased;
                    lent = own_slot.acquire() => Either::Left(lent),
                    slot = extra_slot => Either::Right(slot),
                };
                // A child that waits for a slot keeps only a small future.
                let opened = Box::pin(open(runtime.clone(), tree.clone(), effect, stored)).await?;
                Ok((opened, slot))
            };
            let ((mut child, first), _slot) = match start.await {
                Ok(started) => started,
                Err(status) if runtime.unreadable.note(&root_id, &status) => {
                    tree.lost.cancel();
                    return None;
                }
                Err(status) => {
                    let is_refused = status.code() == Code::ResourceExhausted;
                    let outcome = if is_refused { CallStatus::Denied } else { CallStatus::Failed };
                    let error = format!("Error: {}", status.message());
                    return Some(Input::Call(at, Outcome::finished(outcome, error)));
                }
            };
            child.parent.halts = Some(halts);
            let exit = Box::pin(child.drive(first)).await;
            let state = &child.machine.state;
            let outcome = match exit {
                Exit::Ended => Outcome::Finished(result(state)),
                Exit::Paused => Outcome::ChildPaused(state.calls.pending().cloned().collect()),
                Exit::HandedOver => return None,
                Exit::Lost => std::future::pending().await,
            };
            Some(Input::Call(at, outcome))
        }
        .boxed()
    }
}

/// The stored metadata of a child that exists. One that does not is counted in its tree.
async fn find_or_count(
    runtime: &Runtime,
    tree: &Tree,
    child: &RunMetadata,
) -> Result<Option<Arc<RunMetadata>>, Status> {
    let journal = &runtime.journal;
    let count =
        || retry_while_unavailable(|| journal.tree_size(child.root_id())).map_ok(AtomicUsize::new);
    let size = tree.size.get_or_try_init(count).await?;
    if let Some(stored) =
        retry_while_unavailable(|| journal.record(&child.caller.tenant, &child.id)).await?
    {
        return Ok(Some(stored.metadata));
    }
    if size.fetch_add(1, Ordering::Relaxed) >= MAX_TREE {
        let message = format!(
            "this run and those above and below it have started {MAX_TREE} agents, which is the limit"
        );
        return Err(Status::resource_exhausted(message));
    }
    Ok(None)
}

/// The child's driver and its first input. A child that does not exist yet is committed first.
async fn open(
    runtime: Arc<Runtime>,
    tree: Arc<Tree>,
    effect: RunChild,
    stored: Option<Arc<RunMetadata>>,
) -> Result<(Box<Driver>, Input), Status> {
    let RunChild { mut metadata, mut spec, plans_for, taken_over, .. } = effect;
    if let Some(stored) = stored {
        return Ok((Driver::load(runtime, tree, stored).await?.into(), Input::Woke { taken_over }));
    }

    let all = &tree.definitions;
    let (agent, version) = definitions::agent(all, &spec.agent)?;
    spec.agent_version = version;
    if let Some(plan) = plans_for {
        let mut planner = agent.spec.clone();
        planner.output_schema = plan::schema(&plan);
        planner.instructions += "\n\nSplit the request into subtasks for these agents:";
        for name in &plan.executors {
            let (executor, _) = definitions::agent(all, name)?;
            let _ = write!(planner.instructions, "\n- {name}: {}", executor.spec.description);
        }
        metadata.agent = Some(planner);
    }
    let agent = definitions::agent_for(all, &metadata, &spec.agent)?;
    agent.brief(&metadata).map_err(|problem| {
        Status::invalid_argument(format!(
            "the agent `{}` cannot take these variables: {problem}",
            spec.agent
        ))
    })?;
    let mut state = State::new(&metadata);
    let accepted =
        RunAccepted { run_id: metadata.id.clone(), spec: Some(spec), ..Default::default() };
    let accepted = state.record(Kind::RunAccepted(accepted), time::now());

    let mut child = Driver::new(runtime, tree, Machine::new(Arc::new(metadata), agent, state))?;
    child.append(&[accepted]).await?;
    Ok((child.into(), Input::Tick))
}

fn result(child: &State) -> CallFinished {
    let ended = child.lifecycle.ended().cloned().unwrap_or_default();
    let (status, output) = match ended.state() {
        RunState::Succeeded => (CallStatus::Succeeded, ended.output),
        state => {
            let (agent, ending) = (&child.spec.agent, word(ended.ending()));
            let error = ended.ending().public_error().unwrap_or(&ended.error);
            let writes = earlier_writes(child);
            let output = format!("Error: the agent `{agent}` ended with {ending}: {error}{writes}");
            match state {
                RunState::Cancelled => (CallStatus::Cancelled, output),
                _ => (CallStatus::Failed, output),
            }
        }
    };
    CallFinished {
        status: status.into(),
        output,
        untrusted: child.untrusted,
        usage: Some(child.usage),
        warnings: child.warnings.clone(),
        sources: child.sources.clone(),
        ..CallFinished::default()
    }
}

/// Says what a child had changed before it failed, so that its parent's model does not simply ask
/// for all of it again.
fn earlier_writes(child: &State) -> String {
    let writes: BTreeSet<_> = (child.calls.all.iter())
        .filter(|call| call.dispatches > 0 || call.child_id.is_some())
        .filter_map(|call| Some(format!("`{}` ({})", call.tool, word(call.result()?.status))))
        .collect();
    if writes.is_empty() {
        return String::new();
    }
    format!(
        "\nIt had already called {}, and nothing was undone.",
        Vec::from_iter(writes).join(", ")
    )
}
