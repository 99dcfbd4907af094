//! An agent's graph: the agent, its models, its tools, and the agents that it reaches with theirs.

use std::collections::{BTreeMap, BTreeSet};

use reins_mesh::{MAX_MESSAGE, error};
use reins_proto::v1::tool_registry_service_client::ToolRegistryServiceClient;
use reins_proto::v1::{
    GetResourceRequest, PinToolsRequest, PinToolsResponse, Pins, Release, Resource, ResourceKind,
    ResourceVersion, VersionChange,
};
use tonic::{Code, Status};

use super::rollout::Rollout;
use super::{Definitions, Releases, version_in};
use crate::definitions::Definition;

/// One pinned version of everything in a graph.
pub struct Graph {
    pub agent_version: i64,
    pub pins: Pins,
    /// By kind and name.
    pub versions: Vec<ResourceVersion>,
    /// What it needs, and lacks.
    missing: Vec<String>,
}

impl From<&Release> for Graph {
    fn from(release: &Release) -> Self {
        Self {
            agent_version: release.agent_version,
            pins: release.pins.unwrap_or_default(),
            versions: release.versions.clone(),
            missing: Vec::new(),
        }
    }
}

impl Releases<'_> {
    /// The newest version of everything, drafts included.
    pub(super) async fn newest_graph(&self) -> Result<Graph, Status> {
        let all = self.catalog.with_drafts(self.tenant(), self.applied.clone()).await?;
        self.pin(&all, None, true).await
    }

    /// What users outside a share get, unless the agent has only drafts.
    pub(super) async fn live_graph(&self, rollout: &Rollout) -> Result<Option<Graph>, Status> {
        match &rollout.live {
            Some(live) => Ok(Some(Graph::from(&**live))),
            None => self.applied_graph().await,
        }
    }

    pub(super) async fn applied_graph(&self) -> Result<Option<Graph>, Status> {
        match version_in(self.applied, self.agent) {
            0 => Ok(None),
            _ => self.pin(self.applied, None, false).await.map(Some),
        }
    }

    /// What a version stands for: what users get under it, or else its latest release, or else
    /// the graph that it would have with no release.
    pub(super) async fn graph_of(&self, rollout: &Rollout, version: i64) -> Result<Graph, Status> {
        if let Some(served) = rollout.releases().find(|it| it.agent_version == version) {
            return Ok(Graph::from(&**served));
        }
        let is_served = rollout.live.is_none() && version == rollout.applied_version;
        match self.find("agent_version = $3", version).await? {
            Some(release) if !is_served => Ok(Graph::from(&release)),
            _ => self.unreleased_graph(self.stored_version(version).await?).await,
        }
    }

    /// A draft goes with the other drafts. An earlier version goes with the agents that it had when
    /// it was replaced, and with the applied models and tools.
    pub(super) async fn unreleased_graph(&self, agent: Resource) -> Result<Graph, Status> {
        let (catalog, tenant, is_draft) = (self.catalog, self.tenant(), agent.draft);
        let then = catalog.when_last_current(tenant, &agent).await?;
        let mut all = self.applied.clone();
        if is_draft {
            all = catalog.with_drafts(tenant, all).await?;
        }
        // An agent that has been deleted does not come back by one of its versions.
        all.require(ResourceKind::Agent, self.agent)?;
        self.pin(&catalog.overlaid(all, vec![agent]).await?, then.as_ref(), is_draft).await
    }

    pub(super) async fn stored_version(&self, version: i64) -> Result<Resource, Status> {
        let request = GetResourceRequest {
            kind: ResourceKind::Agent.into(),
            name: self.agent.into(),
            version,
        };
        Ok(self.catalog.get(self.tenant(), request).await?.resource.unwrap_or_default())
    }

    /// Whether a graph has another version than the applied one of an agent besides its own.
    pub(super) fn has_earlier_agents(&self, graph: &Graph) -> bool {
        let mut others = graph
            .versions
            .iter()
            .filter(|it| it.kind() == ResourceKind::Agent && it.name != self.agent);
        others.any(|it| it.version != version_in(self.applied, &it.name))
    }

    /// Walks the graph through `all`, and takes the other agents from `then` where it has them.
    async fn pin(
        &self,
        all: &Definitions,
        then: Option<&Definitions>,
        drafts: bool,
    ) -> Result<Graph, Status> {
        let agent_version = all.require(ResourceKind::Agent, self.agent)?.resource.version;
        let (mut found, mut missing, mut patterns) =
            (BTreeMap::new(), BTreeSet::new(), BTreeSet::new());
        let mut unvisited = vec![(ResourceKind::Agent, self.agent.to_owned())];
        // Agents have tools, and tools call agents, which only the registry knows.
        let tools = loop {
            while let Some((kind, name)) = unvisited.pop() {
                let Some(present) = all.get(kind, &name) else {
                    missing.insert((kind, name));
                    continue;
                };
                let is_other_agent = kind == ResourceKind::Agent && name != self.agent;
                let entry = match then {
                    Some(then) if is_other_agent => then.get(kind, &name).unwrap_or(present),
                    _ => present,
                };
                if found.insert((kind, name), entry.clone()).is_none() {
                    unvisited
                        .extend(entry.references().map(|(kind, name)| (kind, name.to_owned())));
                    if let Definition::Agent(agent) = &entry.compiled {
                        patterns.extend(agent.spec.tools.iter().cloned());
                    }
                }
            }
            let request = PinToolsRequest {
                patterns: patterns.iter().cloned().collect(),
                drafts,
                revision: 0,
            };
            let tools = self.pin_tools(request).await?;
            let called = tools.agents.iter().map(|name| (ResourceKind::Agent, name.clone()));
            unvisited
                .extend(called.filter(|key| !found.contains_key(key) && !missing.contains(key)));
            if unvisited.is_empty() {
                break tools;
            }
        };
        let agents = self.catalog.pin(self.tenant(), found.into_values().collect()).await?;
        let mut versions = [agents.versions(), tools.versions].concat();
        versions.sort_by(|a, b| (a.kind, &a.name).cmp(&(b.kind, &b.name)));
        missing.extend(tools.deleted.into_iter().map(|name| (ResourceKind::Tool, name)));
        Ok(Graph {
            agent_version,
            pins: Pins { agents: agents.revision(), tools: tools.revision },
            versions,
            missing: missing.iter().map(|(kind, name)| format!("{kind} `{name}`")).collect(),
        })
    }

    /// Refuses a graph that needs a resource or a secret that is gone.
    pub(super) async fn check_intact(&self, graph: &Graph) -> Result<(), Status> {
        match graph.missing.first() {
            None => self.check_pinned(graph).await,
            Some(first) => Err(self.unusable(
                graph,
                &format!("it needs {first}, which has been deleted or was never applied"),
            )),
        }
    }

    /// Refuses a graph if something that it has pinned is gone.
    pub(super) async fn check_pinned(&self, graph: &Graph) -> Result<(), Status> {
        let check = async {
            let agents = self.catalog.at(self.tenant(), graph.pins.agents).await?;
            self.catalog.check_intact(self.tenant(), &agents).await?;
            self.pin_tools(PinToolsRequest { revision: graph.pins.tools, ..Default::default() })
                .await
        };
        match check.await {
            Err(status) if status.code() == Code::FailedPrecondition => {
                Err(self.unusable(graph, status.message()))
            }
            outcome => outcome.map(drop),
        }
    }

    fn unusable(&self, graph: &Graph, cause: &str) -> Status {
        let message =
            format!("version {} of `{}` cannot be used: {cause}", graph.agent_version, self.agent);
        error::status(Code::FailedPrecondition, "NEEDS_DELETED", message)
    }

    async fn pin_tools(&self, message: PinToolsRequest) -> Result<PinToolsResponse, Status> {
        let client = ToolRegistryServiceClient::new(self.registry.clone());
        let request = crate::effects::request(self.caller, message);
        match client.max_decoding_message_size(MAX_MESSAGE).pin_tools(request).await {
            Err(status)
                if matches!(status.code(), Code::Unimplemented | Code::PermissionDenied) =>
            {
                let message =
                    "the tool registry does not serve PinTools, which drafts and releases need";
                Err(Status::unimplemented(message))
            }
            pinned => Ok(pinned?.into_inner()),
        }
    }
}

/// What differs between two graphs, by kind and name. An absent one has nothing.
pub fn changes(before: Option<&Graph>, after: Option<&Graph>) -> Vec<VersionChange> {
    let mut both = BTreeMap::<_, [i64; 2]>::new();
    for (side, graph) in [before, after].into_iter().enumerate() {
        for pinned in graph.iter().flat_map(|graph| &graph.versions) {
            both.entry((pinned.kind, &pinned.name)).or_default()[side] = pinned.version;
        }
    }
    let changed = both.into_iter().filter(|(_, [before, after])| before != after);
    changed
        .map(|((kind, name), [before, after])| VersionChange {
            kind,
            name: name.clone(),
            before,
            after,
        })
        .collect()
}
