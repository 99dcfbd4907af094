//! The rows of releases and rollouts.

use std::collections::BTreeMap;
use std::sync::Arc;

use moka::sync::Cache;
use reins_mesh::page;
use reins_proto::v1::{ListReleasesRequest, ListReleasesResponse, Release};
use reins_store::{Batch, Db, Error, Migrations, Value, params};
use tonic::Status;

use super::rollout::{Rollout, number};
use super::{Releases, version_in};

pub const MIGRATIONS: Migrations =
    Migrations { component: "releases", steps: &[include_str!("schema.sql")] };

const MAX_CACHED: u64 = 2048;

/// A tenant's rollouts by agent, those that an apply has ended included.
type Rollouts = Arc<BTreeMap<String, Rollout>>;

pub struct Store {
    db: Db,
    /// By tenant and revision of the catalogue.
    rollouts: Cache<(String, i64), Rollouts>,
}

impl Store {
    pub fn new(db: Db) -> Self {
        let policy = moka::policy::EvictionPolicy::lru();
        Self {
            db,
            rollouts: Cache::builder().eviction_policy(policy).max_capacity(MAX_CACHED).build(),
        }
    }

    async fn rollouts(&self, tenant: &str, revision: i64) -> Result<Rollouts, Error> {
        let key = (tenant.to_owned(), revision);
        if let Some(cached) = self.rollouts.get(&key) {
            return Ok(cached);
        }
        let sql = "SELECT body, applied_version, number = live, percent FROM rollouts JOIN releases
            USING (tenant, agent) WHERE tenant = $1 AND number IN (live, candidate)";
        let mut rollouts = BTreeMap::<String, Rollout>::new();
        for row in self.db.query(sql, params![tenant]).await? {
            let release: Release = row.sealed(0)?;
            let rollout = rollouts.entry(release.agent.clone()).or_default();
            rollout.applied_version = row.get(1)?;
            rollout.percent = row.get(3)?;
            let side = if row.get(2)? { &mut rollout.live } else { &mut rollout.candidate };
            *side = Some(Arc::new(release));
        }
        let rollouts = Arc::new(rollouts);
        self.rollouts.insert(key, rollouts.clone());
        Ok(rollouts)
    }
}

/// Ends an agent's rollout, in the commit that deletes the agent.
pub fn end_rollout(batch: &mut Batch, tenant: &str, agent: &str) {
    batch.execute("DELETE FROM rollouts WHERE tenant = $1 AND agent = $2", params![tenant, agent]);
}

impl Releases<'_> {
    /// The rollout that was set last, even if an apply has ended it since.
    pub(super) async fn last_rollout(&self) -> Result<Rollout, Error> {
        let all = self.store.rollouts(self.tenant(), self.applied.revision()).await?;
        Ok(all.get(self.agent).cloned().unwrap_or_default())
    }

    /// The rollout that is in force.
    pub(super) async fn rollout(&self) -> Result<Rollout, Error> {
        let last = self.last_rollout().await?;
        let applied_version = version_in(self.applied, self.agent);
        let is_in_force = last.applied_version == applied_version;
        Ok(if is_in_force { last } else { Rollout { applied_version, ..Rollout::default() } })
    }

    /// The newest of the agent's releases that meets a condition on the parameter `$3`.
    pub(super) async fn find(&self, condition: &str, value: i64) -> Result<Option<Release>, Error> {
        let sql = format!(
            "SELECT body FROM releases WHERE tenant = $1 AND agent = $2 AND {condition}
             ORDER BY number DESC LIMIT 1"
        );
        let row = self.store.db.first(sql, params![self.tenant(), self.agent, value]).await?;
        row.map(|row| row.sealed(0)).transpose()
    }

    pub(super) fn save(&self, batch: &mut Batch, release: &Release) {
        let Release { number, agent_version, was_live, .. } = *release;
        batch.execute(
            "INSERT INTO releases VALUES ($1, $2, $3, $4, $5, $6)
             ON CONFLICT (tenant, agent, number) DO UPDATE SET was_live = $5, body = $6",
            params![
                self.tenant(),
                self.agent,
                number,
                agent_version,
                was_live,
                Value::sealed(release)
            ],
        );
    }

    /// Saves a rollout together with its releases.
    pub(super) fn save_rollout(&self, batch: &mut Batch, rollout: &Rollout) {
        rollout.releases().for_each(|release| self.save(batch, release));
        let (live, candidate) = (number(&rollout.live), number(&rollout.candidate));
        batch.execute(
            "INSERT INTO rollouts VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT (tenant, agent)
             DO UPDATE SET applied_version = $3, live = $4, candidate = $5, percent = $6",
            params![
                self.tenant(),
                self.agent,
                rollout.applied_version,
                live,
                candidate,
                rollout.percent
            ],
        );
    }

    pub async fn list(
        &self,
        request: &ListReleasesRequest,
    ) -> Result<ListReleasesResponse, Status> {
        let size = page::size(request.page_size)?;
        if self.agent.is_empty() {
            return self.list_in_force(size, page::after(&request.page_token)?.unwrap_or(0)).await;
        }
        let rollout = self.rollout().await?;
        let before = page::after(&request.page_token)?.unwrap_or(i64::MAX);
        let sql = "SELECT body FROM releases WHERE tenant = $1 AND agent = $2 AND number < $3
            ORDER BY number DESC LIMIT $4";
        let rows = self
            .store
            .db
            .query(sql, params![self.tenant(), self.agent, before, size as i64 + 1])
            .await?;
        let shown = rows.iter().map(|row| Ok(rollout.show(row.sealed(0)?)));
        let mut releases = shown.collect::<Result<Vec<_>, Error>>()?;
        let size = page::fitting(&releases, size);
        Ok(ListReleasesResponse {
            next_page_token: page::finish(&mut releases, size, |last| last.number),
            releases,
            live_version: rollout
                .live
                .as_ref()
                .map_or(rollout.applied_version, |it| it.agent_version),
            candidate: number(&rollout.candidate),
        })
    }

    async fn list_in_force(
        &self,
        size: usize,
        skipped: usize,
    ) -> Result<ListReleasesResponse, Status> {
        let all = self.store.rollouts(self.tenant(), self.applied.revision()).await?;
        let in_force =
            all.iter().filter(|(agent, it)| it.applied_version == version_in(self.applied, agent));
        let served =
            in_force.flat_map(|(_, rollout)| rollout.releases().map(move |it| (rollout, it)));
        let shown = served
            .skip(skipped)
            .take(size + 1)
            .map(|(rollout, it)| rollout.show(Release::clone(it)));
        let mut releases = Vec::from_iter(shown);
        let size = page::fitting(&releases, size);
        let next_page_token = page::finish(&mut releases, size, |_| skipped + size);
        Ok(ListReleasesResponse { releases, next_page_token, ..Default::default() })
    }
}
