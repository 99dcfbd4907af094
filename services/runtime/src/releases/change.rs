//! Releasing and rolling back. Each is one commit, or none.

use std::sync::Arc;

use reins_mesh::error::{self, invalid};
use reins_proto::time;
use reins_proto::v1::{
    CreateReleaseRequest, CreateReleaseResponse, Release, ReleaseGate, ReleaseState, ResourceKind,
    RollBackRequest, RollBackResponse,
};
use reins_store::Batch;
use tonic::{Code, Status};

use super::Releases;
use super::graph::{Graph, changes};
use super::rollout::{Rollout, number};
use crate::{definitions, journal};

const MAX_REASON_BYTES: usize = 1000;

/// Where a rollback leads.
enum Destination {
    Release(Release),
    Applied,
    /// The caller is to apply this version again.
    Copy(i64),
}

impl Releases<'_> {
    pub async fn create(
        &self,
        request: &CreateReleaseRequest,
    ) -> Result<CreateReleaseResponse, Status> {
        let percent = match request.percent {
            0 => 100,
            percent @ 1..=100 => percent,
            _ => return Err(invalid("percent", "must be from 1 to 100")),
        };
        let rollout = self.rollout().await?;
        let graph = match request.agent_version {
            0 => self.newest_graph().await?,
            version => self.graph_of(&rollout, version).await?,
        };
        self.check_intact(&graph).await?;
        let live = self.live_graph(&rollout).await?;
        let is_live = live.as_ref().is_some_and(|live| live.pins == graph.pins);
        if is_live && percent < 100 {
            let message = format!(
                "all users of `{}` get these versions already, so there is nothing to share",
                self.agent
            );
            return Err(error::status(Code::FailedPrecondition, "NOTHING_TO_SHARE", message));
        }
        let (mut release, gates) = match rollout.releases().find(|it| it.pins == Some(graph.pins)) {
            // It passed its gates when it was released.
            Some(served) => (Release::clone(served), Vec::new()),
            None => {
                let gates = self.gates([Some(&graph), live.as_ref()]).await?;
                let mut release = self.new_release(&graph, &rollout).await?;
                release.experiment_ids = passes(request, &gates, &graph)?;
                if is_live {
                    // Undoing it would change nothing, so that goes on to what users had before.
                    let before = self.find("was_live AND number < $3", release.number).await?;
                    let before = before.filter(|it| it.state() != ReleaseState::RolledBack);
                    release.previous = before.map_or(0, |it| it.number);
                }
                (release, gates)
            }
        };
        release.was_live |= percent == 100;
        let served = Some(Arc::new(release.clone()));
        let next = match percent {
            100 => Rollout { live: served, candidate: None, percent: 0, ..rollout },
            _ => Rollout { candidate: served, percent, ..rollout },
        };
        if request.validate_only {
            release = Release { state: ReleaseState::Unspecified.into(), percent, ..release };
        } else {
            self.commit(Batch::new(), &next, release.number, Some(percent)).await?;
            release = next.show(release);
        }
        Ok(CreateReleaseResponse {
            release: Some(release),
            changes: changes(live.as_ref(), Some(&graph)),
            gates,
        })
    }

    /// The live version's gate counts too, or a draft could free itself by leaving the gate out.
    async fn gates(&self, graphs: [Option<&Graph>; 2]) -> Result<Vec<ReleaseGate>, Status> {
        let mut gates = Vec::new();
        for graph in graphs.into_iter().flatten() {
            let pinned = self.catalog.remains_at(self.tenant(), graph.pins.agents).await?;
            gates.extend(definitions::agent(&pinned, self.agent)?.0.spec.gate.clone());
        }
        gates.dedup();
        Ok(gates)
    }

    async fn new_release(&self, graph: &Graph, rollout: &Rollout) -> Result<Release, Status> {
        let last = self.find("number < $3", i64::MAX).await?;
        Ok(Release {
            agent: self.agent.into(),
            number: last.map_or(0, |last| last.number) + 1,
            agent_version: graph.agent_version,
            // It is shown as live, or as the candidate, for as long as a rollout names it.
            state: ReleaseState::Replaced.into(),
            versions: graph.versions.clone(),
            pins: Some(graph.pins),
            user: self.caller.user.clone(),
            create_time: Some(time::timestamp(time::now())),
            previous: number(&rollout.live),
            ..Release::default()
        })
    }

    pub async fn roll_back(&self, request: &RollBackRequest) -> Result<RollBackResponse, Status> {
        let rollout = self.rollout().await?;
        if request.candidate != 0 && request.candidate != number(&rollout.candidate) {
            let message = format!("release {} of `{}` has no share", request.candidate, self.agent);
            return Err(error::status(Code::FailedPrecondition, "SHARE_ENDED", message));
        }
        let destination = match (request.agent_version, &rollout.candidate, &rollout.live) {
            (0, Some(_), Some(live)) => Destination::Release(Release::clone(live)),
            (0, Some(_), None) => Destination::Applied,
            (0, None, Some(live)) => self.before_release(live, &rollout).await?,
            (0, None, None) => self.before_apply(&rollout).await?,
            (version, ..) => self.back_to(version, &rollout).await?,
        };
        let live = match destination {
            Destination::Copy(agent_version) => {
                return Ok(RollBackResponse {
                    agent_version,
                    needs_apply: true,
                    ..Default::default()
                });
            }
            Destination::Applied => None,
            Destination::Release(release) => {
                if release.number != number(&rollout.live) {
                    self.check_intact(&Graph::from(&release)).await?;
                }
                let state = ReleaseState::Replaced.into();
                Some(Arc::new(Release {
                    state,
                    was_live: true,
                    rollback_reason: String::new(),
                    ..release
                }))
            }
        };
        let next = Rollout { live, candidate: None, percent: 0, ..rollout };
        let mut batch = Batch::new();
        let reason = &request.reason[..request.reason.floor_char_boundary(MAX_REASON_BYTES)];
        for undone in rollout.releases().filter(|it| it.number != number(&next.live)) {
            let state = ReleaseState::RolledBack.into();
            self.save(
                &mut batch,
                &Release { state, rollback_reason: reason.into(), ..Release::clone(undone) },
            );
        }
        let undone = rollout.releases().next();
        self.commit(batch, &next, undone.map_or(0, |it| it.number), None).await?;

        // The rollback is done, so it must not fail now because its report needs the registry.
        let before = match undone {
            Some(undone) => Ok(Some(Graph::from(&**undone))),
            None => self.applied_graph().await,
        };
        let both = before.ok().zip(self.live_graph(&next).await.ok());
        Ok(RollBackResponse {
            agent_version: next.live.as_ref().map_or(next.applied_version, |it| it.agent_version),
            live: next.live.as_deref().map(|live| next.show(live.clone())),
            changes: both
                .map(|(before, after)| changes(before.as_ref(), after.as_ref()))
                .unwrap_or_default(),
            needs_apply: false,
        })
    }

    /// What users had before the live release.
    async fn before_release(
        &self,
        live: &Release,
        rollout: &Rollout,
    ) -> Result<Destination, Status> {
        if let Some(previous) = self.find("number = $3", live.previous).await? {
            return Ok(Destination::Release(previous));
        }
        // A release that only pinned what is applied is undone by going back a version.
        let applied = self.applied_graph().await.ok().flatten();
        match self.applied_before(rollout).await? {
            Some(earlier) if applied.is_some_and(|it| Some(it.pins) == live.pins) => {
                self.back_to(earlier, rollout).await
            }
            _ => Ok(Destination::Applied),
        }
    }

    /// What users had before the agent's current version was applied.
    async fn before_apply(&self, rollout: &Rollout) -> Result<Destination, Status> {
        self.applied.require(ResourceKind::Agent, self.agent)?;
        let (ended, earlier) = (self.last_rollout().await?, self.applied_before(rollout).await?);
        match (ended.live, earlier) {
            (Some(live), _) if ended.applied_version == earlier.unwrap_or(0) => {
                Ok(Destination::Release(Release::clone(&live)))
            }
            (_, Some(earlier)) => self.back_to(earlier, rollout).await,
            (_, None) => {
                let message =
                    format!("Agent {} has only one version that users have had", self.agent);
                Err(error::status(Code::InvalidArgument, "NOTHING_TO_UNDO", message))
            }
        }
    }

    async fn applied_before(&self, rollout: &Rollout) -> Result<Option<i64>, Status> {
        self.catalog
            .applied_before(self.tenant(), ResourceKind::Agent, self.agent, rollout.applied_version)
            .await
    }

    /// A rollback passes no gate, so it leads only to a version that all users once had.
    async fn back_to(&self, version: i64, rollout: &Rollout) -> Result<Destination, Status> {
        let agent = self.stored_version(version).await?;
        let is_applied = version == rollout.applied_version;
        if is_applied && rollout.is_empty() {
            return Ok(Destination::Copy(version));
        }
        // A release that was rolled back is returned to only if its version has nothing else.
        let released = self.find("was_live AND agent_version = $3", version).await?;
        match released {
            Some(it) if agent.draft || it.state() != ReleaseState::RolledBack => {
                return Ok(Destination::Release(it));
            }
            _ if is_applied => return Ok(Destination::Applied),
            _ if agent.draft => {
                let message = format!(
                    "version {version} of `{}` is a draft that never had all users; see `reins release`",
                    self.agent
                );
                return Err(error::status(Code::FailedPrecondition, "NEVER_LIVE", message));
            }
            _ => {}
        }
        let graph = match self.unreleased_graph(agent).await {
            // Applying the version again needs no pins, and also brings a deleted agent back.
            Err(status) if matches!(status.code(), Code::Unimplemented | Code::NotFound) => {
                return Ok(Destination::Copy(version));
            }
            graph => graph?,
        };
        if rollout.is_empty() && !self.has_earlier_agents(&graph) {
            return Ok(Destination::Copy(version));
        }
        self.check_intact(&graph).await?;
        Ok(Destination::Release(self.new_release(&graph, rollout).await?))
    }

    /// Commits a rollout together with what the audit log and the webhooks are told.
    async fn commit(
        &self,
        mut batch: Batch,
        next: &Rollout,
        release: i64,
        percent: Option<i32>,
    ) -> Result<(), Status> {
        self.save_rollout(&mut batch, next);
        journal::release_changed(&mut batch, self.caller, self.agent, release, percent);
        self.catalog.amend(self.tenant(), self.applied.revision(), batch).await
    }
}

/// The experiment with which a graph has passed each gate. A dry run may come without any, since
/// that is how the gateway learns the gates.
fn passes(
    request: &CreateReleaseRequest,
    gates: &[ReleaseGate],
    graph: &Graph,
) -> Result<Vec<String>, Status> {
    let mut ids = Vec::new();
    for gate in gates {
        let mut given = request.gate_passes.iter();
        match given.find(|pass| pass.gate.as_ref() == Some(gate) && pass.pins == Some(graph.pins)) {
            Some(pass) => ids.push(pass.experiment_id.clone()),
            None if request.validate_only => {}
            None => {
                let message = format!(
                    "the versions changed while the gate on `{}` was checked; release again",
                    gate.dataset
                );
                return Err(error::status(Code::FailedPrecondition, "GATE_NOT_PASSED", message));
            }
        }
    }
    Ok(ids)
}
