//! Making a driver, for a new run or from a journal.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use reins_catalog::Snapshot;
use reins_mesh::retry::retry_while_unavailable;
use reins_telemetry::genai;
use tokio::sync::{OnceCell, Semaphore, watch};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tonic::Status;

use super::Driver;
use super::child::Parent;
use crate::agent::Agent;
use crate::definitions::{self, Definition};
use crate::effects::{Budgets, Effects};
use crate::journal::Fence;
use crate::machine::Machine;
use crate::metadata::RunMetadata;
use crate::runtime::Runtime;
use crate::state::State;

/// The most children of one tree that work beside a sibling.
pub const MAX_WIDTH: usize = 128;

/// A top-level run and its descendants, which are owned as one.
pub struct Tree {
    pub fence: Fence,
    /// How often the database has gone back in time since the top-level run was accepted.
    pub rewinds: i64,
    /// The resources that the runs are pinned to.
    pub definitions: Arc<Snapshot<Definition>>,
    pub budgets: Arc<Budgets>,
    /// How many runs it has. They are counted when the first new child is started.
    pub size: OnceCell<AtomicUsize>,
    /// Bounds the children that work beside a sibling.
    pub width: Semaphore,
    /// Changes when someone else has written to one of the tree's journals.
    pub signals: watch::Receiver<i64>,
    /// Cancelled when the tree is no longer this replica's.
    pub lost: CancellationToken,
}

impl Driver {
    pub fn new(runtime: Arc<Runtime>, tree: Arc<Tree>, machine: Machine) -> Result<Self, Status> {
        let team = definitions::team_of(&tree.definitions, &machine.agent);
        let machine = machine.with_team(team);
        let Machine { metadata, state, .. } = &machine;
        tree.budgets.ledger.open(&metadata.id, state.usage.into());
        let (effects, publisher) =
            (equip(&runtime, &tree, &machine)?, runtime.bus.publisher(&metadata.id));
        publisher.advance(state.sequence);
        let span = genai::invoke_agent(&genai::Run {
            id: &metadata.id,
            tenant: &metadata.caller.tenant,
            agent: state.subject(),
            conversation: &state.spec.conversation_id,
            traceparent: &metadata.traceparent,
            create_time: state.lifecycle.accepted_at,
        });
        Ok(Self {
            agent: machine.agent.clone(),
            machine,
            effects,
            publisher,
            span,
            signals: tree.signals.clone(),
            runtime,
            tree,
            parent: Parent::default(),
            children: watch::Sender::new(None),
            own_slot: Arc::new(Semaphore::new(1)),
            load_error: None,
            tasks: JoinSet::new(),
            running: HashMap::new(),
        })
    }

    /// A driver for a run as its journal has it.
    pub async fn load(
        runtime: Arc<Runtime>,
        tree: Arc<Tree>,
        metadata: Arc<RunMetadata>,
    ) -> Result<Self, Status> {
        let journal = &runtime.journal;
        let state = retry_while_unavailable(|| journal.state(&metadata)).await?;
        let pinned = definitions::agent_for(&tree.definitions, &metadata, &state.spec.agent)
            .and_then(|agent| definitions::models_of(&tree.definitions, &agent).and(Ok(agent)));
        let (agent, load_error) = match pinned {
            Ok(agent) => (agent, None),
            // All that is left to do is to end, and any agent does that in the same way.
            Err(cause) => (Arc::new(Agent::stored(Default::default())), Some(cause)),
        };

        // Children that are paused are not driven, and yet what they have spent counts.
        if agent.limits.tokens.is_some()
            || agent.limits.cost.is_some()
            || !state.agents.earlier.is_empty()
        {
            let mut unfinished: Vec<_> = open_children(&state).collect();
            while let Some(id) = unfinished.pop() {
                let skim = || async {
                    let mut child = State::new(&metadata);
                    journal.skim(&id, &mut child).await.map(|()| child)
                };
                let child = retry_while_unavailable(skim).await?;
                tree.budgets.ledger.open(&id, child.usage.into());
                unfinished.extend(open_children(&child));
            }
        }
        Ok(Self { load_error, ..Self::new(runtime, tree, Machine::new(metadata, agent, state))? })
    }
}

/// The effects and the limits of the agent that has the run now.
pub(super) fn equip(
    runtime: &Runtime,
    tree: &Tree,
    machine: &Machine,
) -> Result<Arc<Effects>, Status> {
    let limits = &machine.agent.limits;
    tree.budgets.ledger.limit(&machine.metadata.id, limits.tokens, limits.cost);
    let models = definitions::models_of(&tree.definitions, &machine.agent)?;
    Ok(Arc::new(Effects::new(runtime, machine, models, tree.budgets.clone())))
}

fn open_children(state: &State) -> impl Iterator<Item = String> {
    state.calls.open().filter_map(|(_, call)| call.child_id.clone())
}
