//! The resources that the runtime owns: models, agents and budgets.

mod checker;

use std::sync::Arc;

use reins_catalog::{Entry, Snapshot};
use reins_models::Model;
use reins_proto::v1::{self, Budget, ResourceKind};
use tonic::Status;

pub use self::checker::Checker;
use crate::agent::{Agent, Team};
use crate::metadata::RunMetadata;

pub type Catalog = reins_catalog::Catalog<Checker>;

pub enum Definition {
    Model(Arc<Model>),
    Agent(Arc<Agent>),
    Budget(Budget),
}

/// An agent and its version, or NOT_FOUND.
pub fn agent(all: &Snapshot<Definition>, name: &str) -> Result<(Arc<Agent>, i64), Status> {
    let entry = all.require(ResourceKind::Agent, name)?;
    match &entry.compiled {
        Definition::Agent(agent) => Ok((agent.clone(), entry.resource.version)),
        _ => unreachable!("an Agent compiles to an agent"),
    }
}

/// A model, or NOT_FOUND.
pub fn model(all: &Snapshot<Definition>, name: &str) -> Result<Arc<Model>, Status> {
    match &all.require(ResourceKind::Model, name)?.compiled {
        Definition::Model(model) => Ok(model.clone()),
        _ => unreachable!("a Model compiles to a model"),
    }
}

/// The models that work for an agent. One with a plan borrows its planner's, for summaries.
pub fn models_of(all: &Snapshot<Definition>, of: &Agent) -> Result<Vec<Arc<Model>>, Status> {
    let planner = of.plan.as_ref().map(|plan| agent(all, &plan.planner)).transpose()?;
    let of = planner.as_ref().map_or(of, |(planner, _)| planner);
    of.models().map(|name| model(all, name)).collect()
}

/// The agents to which `first` can hand a conversation over, directly or through others.
pub fn team_of(all: &Snapshot<Definition>, first: &Agent) -> Team {
    let (mut team, mut unvisited) = (Team::new(), first.spec.handoffs.clone());
    while let Some(name) = unvisited.pop() {
        if !team.contains_key(&name)
            && let Ok((member, version)) = agent(all, &name)
            && member.plan.is_none()
        {
            unvisited.extend(member.spec.handoffs.iter().cloned());
            team.insert(name, (member, version));
        }
    }
    team
}

/// The agents whose names come after `after`, in order.
pub fn summaries(
    all: &Snapshot<Definition>,
    after: &str,
) -> impl Iterator<Item = v1::AgentSummary> {
    const DESCRIPTION_BYTES: usize = 1000;
    let entries = all.of_kind(ResourceKind::Agent).iter().filter(move |entry| entry.name() > after);
    entries.filter_map(|entry| {
        let Definition::Agent(agent) = &entry.compiled else { return None };
        let about = &agent.spec.description;
        Some(v1::AgentSummary {
            name: entry.name().into(),
            description: about[..about.floor_char_boundary(DESCRIPTION_BYTES)].into(),
            create_time: entry.resource.create_time,
            client_tools: agent.spec.client_tools,
            variables: agent.spec.variables.clone(),
        })
    })
}

pub fn budgets(all: &Snapshot<Definition>) -> Vec<Budget> {
    let budget = |entry: &Arc<Entry<Definition>>| match entry.compiled {
        Definition::Budget(budget) => Some(budget),
        _ => None,
    };
    all.of_kind(ResourceKind::Budget).iter().filter_map(budget).collect()
}

/// The agent of a run whose spec names `name`.
pub fn agent_for(
    all: &Snapshot<Definition>,
    run: &RunMetadata,
    name: &str,
) -> Result<Arc<Agent>, Status> {
    match &run.agent {
        Some(own) => Ok(Arc::new(Agent::stored(own.clone()))),
        None => Ok(agent(all, name)?.0),
    }
}
