//! Chooses the versions for one run or one experiment.

use reins_mesh::error;
use reins_proto::v1::resource::Spec;
use reins_proto::v1::{
    self, PinAgentResponse, Pins, Release, ReleaseState, ResourceKind, RunRelease,
};
use tonic::{Code, Status};

use super::graph::Graph;
use super::rollout::number;
use super::{Definitions, Releases, version_in};

/// What a request asks for.
#[derive(Clone, Copy)]
pub struct Wish<'a> {
    /// Zero means the version that its user gets.
    pub version: i64,
    /// Whether that is only the version that a fork's original had.
    pub is_inherited: bool,
    /// Whether it asks for the newest of everything.
    pub draft: bool,
    pub may_run_drafts: bool,
    /// The agent whose releases count. A fork may begin with one that this handed over to.
    pub addressed: &'a str,
}

/// The versions of one run.
pub struct Choice {
    pub definitions: Definitions,
    /// The pinned revision of the tools, or zero for the current one.
    pub tools: i64,
    /// An earlier version of the agent, which `definitions` does not have, and its number.
    pub earlier: Option<(v1::Agent, i64)>,
    pub release: Option<RunRelease>,
}

impl Releases<'_> {
    /// What is applied.
    pub fn unpinned(&self) -> Choice {
        Choice { definitions: self.applied.clone(), tools: 0, earlier: None, release: None }
    }

    pub async fn pinned(&self, pins: Pins) -> Result<Choice, Status> {
        let definitions = self.catalog.at(self.tenant(), pins.agents).await?;
        Ok(Choice { definitions, tools: pins.tools, earlier: None, release: None })
    }

    pub async fn choose(&self, wish: Wish<'_>) -> Result<Choice, Status> {
        if wish.draft {
            return match wish.may_run_drafts {
                true => self.pinned(self.newest_graph().await?.pins).await,
                false => Err(only_for_admins()),
            };
        }
        let served = Releases { agent: wish.addressed, ..*self }.served(wish.version == 0).await?;
        if [0, version_in(&served.definitions, self.agent)].contains(&wish.version) {
            return Ok(served);
        }
        let agent = self.stored_version(wish.version).await?;
        if wish.is_inherited && agent.draft {
            // The original's release has ended, so its fork gets what the user gets now.
            let has_agent = version_in(&served.definitions, self.agent) != 0;
            return if has_agent { Ok(served) } else { self.served(false).await };
        }
        if !wish.is_inherited
            && let Some(choice) = self.named_release(wish).await?
        {
            return Ok(choice);
        }
        match agent.draft {
            true if wish.may_run_drafts => {
                self.pinned(self.unreleased_graph(agent).await?.pins).await
            }
            true => Err(only_for_admins()),
            false => self.applied_version(agent).await,
        }
    }

    /// The versions that the caller's user is served. `is_drawn` says that the request named no
    /// version. Only such runs count when a candidate is compared with the live release.
    async fn served(&self, is_drawn: bool) -> Result<Choice, Status> {
        let rollout = self.rollout().await?;
        if rollout.is_empty() {
            return Ok(self.unpinned());
        }
        let release = rollout.release_for(self.tenant(), &self.caller.user);
        let pins = release.and_then(|release| release.pins);
        let choice = match pins {
            Some(pins) => self.pinned(pins).await?,
            None => self.unpinned(),
        };
        let release = RunRelease {
            agent: self.agent.into(),
            agent_version: version_in(&choice.definitions, self.agent),
            number: release.map_or(0, |release| release.number),
            candidate: if is_drawn { number(&rollout.candidate) } else { 0 },
            pins,
        };
        Ok(Choice { release: Some(release), ..choice })
    }

    /// The release of a version that the caller has named, if they may have it. An end user may
    /// not, or they could choose the tools of the past, or the other side of a share.
    async fn named_release(&self, wish: Wish<'_>) -> Result<Option<Choice>, Status> {
        if !wish.may_run_drafts && !self.caller.is_application() {
            return Ok(None);
        }
        let rollout = self.rollout().await?;
        if rollout.live.is_none() && wish.version == rollout.applied_version {
            return Ok(None);
        }
        let release = match rollout.releases().find(|it| it.agent_version == wish.version) {
            Some(served) => Release::clone(served),
            None => {
                let is_allowed = |it: &Release| {
                    wish.may_run_drafts || it.was_live && it.state() != ReleaseState::RolledBack
                };
                let past = self.find("agent_version = $3", wish.version).await?;
                let Some(past) = past.filter(is_allowed) else { return Ok(None) };
                self.check_intact(&Graph::from(&past)).await?;
                past
            }
        };
        let Release { agent, agent_version, number, pins, .. } = release;
        let release = Some(RunRelease { agent, agent_version, number, candidate: 0, pins });
        Ok(Some(Choice { release, ..self.pinned(pins.unwrap_or_default()).await? }))
    }

    /// A version that is, or once was, applied. It needs pins only to keep its earlier agents.
    async fn applied_version(&self, stored: v1::Resource) -> Result<Choice, Status> {
        let current = self.applied.require(ResourceKind::Agent, self.agent)?.resource.version;
        let (Some(Spec::Agent(agent)), version) = (stored.spec.clone(), stored.version) else {
            return Err(Status::internal("the stored agent has no spec"));
        };
        if version == current {
            return Ok(self.unpinned());
        }
        let then = self.catalog.when_last_current(self.tenant(), &stored).await?;
        let mut others = then.iter().flat_map(|then| then.of_kind(ResourceKind::Agent));
        if others.any(|it| {
            it.name() != self.agent && it.resource.version != version_in(self.applied, it.name())
        }) {
            match self.unreleased_graph(stored).await {
                Ok(graph) if self.has_earlier_agents(&graph) => {
                    return self.pinned(graph.pins).await;
                }
                Err(status) if status.code() != Code::Unimplemented => return Err(status),
                _ => {}
            }
        }
        Ok(Choice { earlier: Some((agent, version)), ..self.unpinned() })
    }

    /// Adds a Model that a run uses in place of its agent's own, if `choice` lacks it. A run whose
    /// agent is not stored needs nothing else, and so can have a draft.
    pub async fn with_model(
        &self,
        choice: Choice,
        model: &str,
        is_agent_stored: bool,
        may_run_drafts: bool,
    ) -> Result<Choice, Status> {
        let (kind, had) = (ResourceKind::Model, &choice.definitions);
        if had.get(kind, model).is_some() || (is_agent_stored && !had.is_pinned()) {
            return Ok(choice);
        }
        let mut all = self.applied.clone();
        if may_run_drafts && all.get(kind, model).is_none() {
            all = self.catalog.with_drafts(self.tenant(), all).await?;
        }
        let mut entries = if had.is_pinned() { had.entries().to_vec() } else { Vec::new() };
        entries.push(all.require(kind, model)?.clone());
        Ok(Choice { definitions: self.catalog.pin(self.tenant(), entries).await?, ..choice })
    }

    /// Pins the versions of an experiment, just as a release with the same arguments would.
    pub async fn pin_experiment(
        &self,
        version: i64,
        draft: bool,
    ) -> Result<PinAgentResponse, Status> {
        let rollout = self.rollout().await?;
        let graph = match (draft, version, &rollout.live) {
            (true, ..) => self.newest_graph().await?,
            (_, 0, Some(live)) => Graph::from(&**live),
            // An agent that has only drafts has no other version to try.
            (_, 0, None) => match self.applied_graph().await? {
                Some(applied) => applied,
                None => self.newest_graph().await?,
            },
            _ => self.graph_of(&rollout, version).await?,
        };
        self.check_pinned(&graph).await?;
        Ok(PinAgentResponse { agent_version: graph.agent_version, pins: Some(graph.pins) })
    }
}

fn only_for_admins() -> Status {
    error::status(Code::PermissionDenied, "ROLE_REQUIRED", "running a draft needs the role admin")
}
