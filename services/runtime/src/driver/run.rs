//! What the effects of a run, and of a tree of runs, have in common.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use reins_catalog::Snapshot;
use reins_models::Model;
use reins_proto::time;
use reins_proto::v1::{Budget, Turn, Usage};
use reins_telemetry::genai;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tonic::{Request, Status};
use tracing::Span;

use super::Driver;
use super::child::{Halt, Parent};
use crate::Runtime;
use crate::agent::Agent;
use crate::charter::Charter;
use crate::definitions::{self, Definition};
use crate::hub::Publisher;
use crate::journal::Fence;
use crate::ledger::Ledger;
use crate::machine::{Machine, State};
use crate::retry::persist;

/// How long another service may take over a call that does no outside work.
const RPC_TIMEOUT: Duration = Duration::from_secs(30);

/// A top-level run and its descendants, which are owned as one.
pub struct Tree {
    pub runtime: Arc<Runtime>,
    pub fence: Fence,
    /// How often the database has gone back in time since the top-level run was accepted.
    pub rewinds: i64,
    /// The resources that the runs are pinned to.
    pub definitions: Arc<Snapshot<Definition>>,
    pub budgets: Vec<Budget>,
    pub ledger: Ledger,
    /// Changes when someone else has written to one of the tree's journals.
    pub signals: watch::Receiver<i64>,
    /// Cancelled when the tree is no longer this replica's.
    pub lost: CancellationToken,
}

pub struct Run {
    pub tree: Arc<Tree>,
    pub charter: Arc<Charter>,
    pub agent: Arc<Agent>,
    pub models: Vec<Arc<Model>>,
    pub topic: Publisher,
    pub span: Span,
    pub halt_children: watch::Sender<Option<Halt>>,
    /// What the model calls that were given up had consumed. No event records those.
    pub abandoned: Mutex<Usage>,
    /// How memory knows this run.
    pub turn: Turn,
}

impl Run {
    /// A request to the registry.
    pub fn request<T>(&self, message: T) -> Request<T> {
        let mut request = reins_mesh::request(&self.charter.caller, message);
        request.set_timeout(RPC_TIMEOUT);
        request
    }

    pub fn memory_request<T>(&self, message: T) -> Request<T> {
        let mut request = reins_mesh::request(&self.charter.memory_caller(), message);
        request.set_timeout(RPC_TIMEOUT);
        request
    }

    pub fn turn(&self, untrusted: bool) -> Option<Turn> {
        Some(Turn { untrusted, ..self.turn.clone() })
    }
}

impl Driver {
    /// A driver for a run in the given state.
    pub fn new(
        tree: Arc<Tree>,
        charter: Arc<Charter>,
        agent: Arc<Agent>,
        state: State,
        parent: Parent,
    ) -> Result<Self, Status> {
        tree.ledger.open(&charter.id, state.usage.into());
        tree.ledger.limit(&charter.id, agent.limits.tokens, agent.limits.cost);
        let spec = &state.spec;
        let run = Run {
            models: definitions::models_of(&tree.definitions, &agent)?,
            topic: tree.runtime.hub.publisher(&charter.id),
            span: genai::invoke_agent(&genai::Run {
                id: &charter.id,
                tenant: &charter.caller.tenant,
                agent: if spec.tool.is_empty() { &spec.agent } else { &spec.tool },
                conversation: &spec.conversation_id,
                traceparent: &charter.traceparent,
                create_time: state.accepted_at,
            }),
            halt_children: watch::Sender::new(None),
            abandoned: Mutex::default(),
            turn: Turn {
                run_id: charter.id.clone(),
                conversation_id: spec.conversation_id.clone(),
                agent: spec.agent.clone(),
                policy: agent.spec.memory,
                start_time: Some(time::timestamp(state.accepted_at)),
                ..Turn::default()
            },
            charter: charter.clone(),
            agent: agent.clone(),
            tree: tree.clone(),
        };
        run.topic.advance(state.sequence);
        let (tasks, running) = Default::default();
        let (run, machine) = (Arc::new(run), Machine::new(charter, agent, state));
        Ok(Self {
            run,
            machine,
            signals: tree.signals.clone(),
            parent,
            unfit: None,
            tasks,
            running,
        })
    }

    /// A driver for a run as its journal has it.
    pub async fn load(
        tree: Arc<Tree>,
        charter: Arc<Charter>,
        parent: Parent,
    ) -> Result<Self, Status> {
        let journal = &tree.runtime.journal;
        let events = persist(|| journal.events(&charter.id, 0)).await?;
        let name = State::fold(&charter, 0, events.get(..1).unwrap_or_default()).spec.agent;
        let pinned = definitions::agent_for(&tree.definitions, &charter, &name)
            .and_then(|agent| definitions::models_of(&tree.definitions, &agent).and(Ok(agent)));
        let (agent, unfit) = match pinned {
            Ok(agent) => (agent, None),
            // All that is left to do is to end, and any agent does that in the same way.
            Err(cause) => (Arc::new(Agent::stored(Default::default())), Some(cause)),
        };
        let state = State::fold(&charter, agent.limits.result_bytes, &events);

        // Children that are paused are not driven, and yet what they have spent counts.
        let is_limited = agent.limits.tokens.is_some() || agent.limits.cost.is_some();
        let mut unfinished: Vec<_> = open_children(&state).filter(|_| is_limited).collect();
        while let Some(id) = unfinished.pop() {
            let child = State::fold(&charter, 0, &persist(|| journal.events(&id, 0)).await?);
            tree.ledger.open(&id, child.usage.into());
            unfinished.extend(open_children(&child));
        }
        Ok(Self { unfit, ..Self::new(tree, charter, agent, state, parent)? })
    }
}

fn open_children(state: &State) -> impl Iterator<Item = String> {
    state.open_calls().map(|(_, call)| call.child_id.clone()).filter(|id| !id.is_empty())
}
