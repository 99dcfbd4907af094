//! Child runs. Each has a journal and a driver of its own, under its top-level run's fence.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::sync::Arc;

use futures::FutureExt;
use reins_proto::time;
use reins_proto::v1::run_event::Kind;
use reins_proto::v1::{
    CallFinished, CallStatus, Ending, Rehearsal, RunAccepted, RunSpec, RunState,
};
use reins_telemetry::trace;
use serde::Deserialize;
use tokio::sync::watch;
use tonic::Status;

use super::{Driver, Exit, Run, Task};
use crate::charter::Charter;
use crate::machine::{CallRef, Failure, Input, Machine, Outcome, Phase, State, plan};
use crate::retry::persist;
use crate::{definitions, word};

/// What a run that is stopping tells its children.
#[derive(Clone, Copy, PartialEq)]
pub enum Halt {
    /// Begin nothing, but see each write to its end, and to a person if its outcome is lost.
    WindDown,
    Cancel,
}

/// How a child hears that. A top-level run has none.
pub type Parent = Option<watch::Receiver<Option<Halt>>>;

/// Waits for a halt that has not been read.
pub(super) async fn halted(parent: &mut Parent) -> Option<()> {
    parent.as_mut()?.changed().await.ok()
}

impl From<Halt> for Input {
    fn from(halt: Halt) -> Self {
        match halt {
            Halt::WindDown => Self::Failed(Failure::new(Ending::Cancelled, "its parent stopped")),
            Halt::Cancel => Self::ParentCancelled,
        }
    }
}

/// Drives the child that performs the call at `index`, and starts it first if it does not exist.
pub(super) fn drive(parent: Arc<Run>, machine: &Machine, index: usize) -> Task {
    let call = &machine.state.calls[index];
    let Phase::Child { agent, .. } = &call.phase else { unreachable!("the call has a child") };
    let at = CallRef { index, since: call.since };
    let is_plan = parent.agent.plan.is_some();
    let spec = RunSpec {
        agent: agent.clone(),
        input: if is_plan { call.arguments.clone() } else { task(&call.arguments) },
        time_zone: machine.state.spec.time_zone.clone(),
        ..RunSpec::default()
    };
    let charter = Charter {
        id: call.child_id.clone(),
        caller: parent.charter.caller.clone(),
        revision: parent.charter.revision,
        rehearsal: parent
            .charter
            .rehearsal
            .clone()
            .map(|it| Rehearsal { memories: Vec::new(), ..it }),
        note: parent.charter.note.clone(),
        traceparent: trace::of(&parent.span).to_string(),
        depth_left: Some(machine.depth_left() - 1),
        untrusted: call.after_untrusted,
        plans: is_plan && call.id == plan::PLAN,
        ..Charter::default()
    };
    let taken_over = machine.inherited(call);

    async move {
        let outcome = match open(&parent, charter, spec, taken_over).await {
            Ok((mut child, first)) => match child.drive(first).await {
                Exit::Ended => Outcome::Finished(result(&child.machine.state)),
                Exit::Paused => Outcome::ChildPaused(child.machine.state.pending_calls()),
                Exit::HandedOver => return None,
                Exit::Lost => std::future::pending().await,
            },
            Err(status) => {
                Outcome::finished(CallStatus::Failed, format!("Error: {}", status.message()))
            }
        };
        Some(Input::Call(at, outcome))
    }
    .boxed()
}

async fn open(
    parent: &Run,
    mut charter: Charter,
    mut spec: RunSpec,
    taken_over: bool,
) -> Result<(Driver, Input), Status> {
    let (tree, mut halts) = (parent.tree.clone(), parent.halt_children.subscribe());
    if halts.borrow().is_some() {
        halts.mark_changed();
    }
    let stop = Some(halts);
    let stored = persist(|| tree.runtime.journal.record(&charter.caller.tenant, &charter.id));
    if let Some(stored) = stored.await? {
        return Ok((Driver::load(tree, stored.charter, stop).await?, Input::Woke { taken_over }));
    }

    let all = &tree.definitions;
    let (agent, version) = definitions::agent(all, &spec.agent)?;
    spec.agent_version = version;
    if let Some(plan) = parent.agent.plan.as_ref().filter(|_| charter.plans) {
        let mut planner = agent.spec.clone();
        planner.output_schema = plan::schema(plan);
        planner.instructions += "\n\nSplit the request into subtasks for these agents:";
        for name in &plan.executors {
            let (executor, _) = definitions::agent(all, name)?;
            let _ = write!(planner.instructions, "\n- {name}: {}", executor.spec.description);
        }
        charter.agent = Some(planner);
    }
    let agent = definitions::agent_for(all, &charter, &spec.agent)?;
    let mut state = State::new(&charter, agent.limits.result_bytes);
    let accepted = RunAccepted { run_id: charter.id.clone(), spec: Some(spec), queued: false };
    let accepted = state.record(Kind::RunAccepted(accepted), time::now());

    let mut child = Driver::new(tree, Arc::new(charter), agent, state, stop)?;
    child.append(&[accepted]).await?;
    Ok((child, Input::Tick))
}

/// A child's input: the argument `task` if that is the only one, and otherwise all of them.
fn task(arguments: &str) -> String {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Only {
        task: String,
    }
    serde_json::from_str(arguments).map_or_else(|_| arguments.to_owned(), |only: Only| only.task)
}

fn result(child: &State) -> CallFinished {
    let ended = child.ended.clone().unwrap_or_default();
    let (status, output) = match ended.state() {
        RunState::Succeeded => (CallStatus::Succeeded, ended.output),
        state => {
            let cancelled = state == RunState::Cancelled;
            let (agent, ending) = (&child.spec.agent, word(ended.ending()));
            let (error, deeds) =
                (ended.ending().public_error().unwrap_or(&ended.error), deeds(child));
            let output = format!("Error: the agent `{agent}` ended with {ending}: {error}{deeds}");
            (if cancelled { CallStatus::Cancelled } else { CallStatus::Failed }, output)
        }
    };
    CallFinished {
        status: status.into(),
        output,
        untrusted: child.untrusted,
        usage: Some(child.usage),
        warnings: child.warnings.clone(),
        ..CallFinished::default()
    }
}

/// What a child that failed had changed by then, lest its parent's model just ask for it again.
fn deeds(child: &State) -> String {
    let acts = child.calls.iter().filter(|call| call.dispatches > 0 || !call.child_id.is_empty());
    let deeds: BTreeSet<_> = acts
        .filter_map(|call| Some(format!("`{}` ({})", call.tool, word(call.result()?.status()))))
        .collect();
    if deeds.is_empty() {
        return String::new();
    }
    format!("\nIt had already called {}, and nothing was undone.", Vec::from_iter(deeds).join(", "))
}
